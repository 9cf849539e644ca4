#include <algorithm>

#include <lockstep/models/exported/archive/stored_tensors.h>
#include <lockstep/runtime/error.h>

namespace lockstep::exported {
namespace {

struct View {
  at::ScalarType type = at::kFloat;
  int64_t offset = 0;
  std::vector<int64_t> sizes;
  std::vector<int64_t> strides;

  explicit View(const Json& meta)
      : type(scalar_type_of(meta.at("dtype"))), offset(meta.at("storage_offset").at("as_int")) {
    layout_of(meta.at("layout"));
    for (const Json& size : meta.at("sizes")) sizes.push_back(size.at("as_int"));
    for (const Json& stride : meta.at("strides")) strides.push_back(stride.at("as_int"));
  }

  auto operator<=>(const View&) const = default;
};

// LibTorch checks that the view lies within the storage.
at::Tensor copy_of(const View& view, std::string& storage, const std::string& name, const Retyping& retype) {
  constexpr int64_t most_repeated_values = int64_t{1} << 26;
  const auto elements = static_cast<int64_t>(storage.size() / c10::elementSize(view.type));
  const at::Tensor all =
      elements > 0 ? at::from_blob(storage.data(), {elements}, view.type) : at::empty({0}, view.type);
  try {
    const at::Tensor values = all.as_strided(view.sizes, view.strides, view.offset);
    if (values.numel() <= std::max(elements, most_repeated_values)) {
      return values.to(retype(view.type), /*non_blocking=*/false, /*copy=*/true, at::MemoryFormat::Contiguous);
    }
  } catch (const c10::Error&) {
    throw Error("the values of ", quote(name), " are not all there");
  }
  throw Error(quote(name), " claims far more values than it stores");
}

}  // namespace

TensorMap read_stored_tensors(const detail::ZipFile& archive, const std::string& listing, const Retyping& retype,
                              std::vector<std::string>& unsupported, detail::Checksum& digest) {
  const Json entries = Json::parse(archive.read(listing)).at("config");
  TensorMap tensors;
  std::map<std::string, std::vector<std::string>> names_by_file;
  for (const auto& [name, entry] : entries.items()) {
    if (entry.at("use_pickle").get<bool>()) {
      unsupported.push_back(concat("the weight ", quote(name),
                                   " is pickled, and Lockstep never unpickles. Make it a plain tensor, ",
                                   "as by removing quantisation, and export again."));
      tensors[name] = at::Tensor();
    } else {
      names_by_file[entry.at("path_name")].push_back(name);
    }
  }
  for (const auto& [file, names] : names_by_file) {
    std::string storage = archive.read(listing.substr(0, listing.rfind('/') + 1) + file);
    digest.add(storage);
    std::map<View, at::Tensor> copies;
    for (const std::string& name : names) {
      const Json& entry = entries[name];
      const View view(entry.at("tensor_meta"));
      at::Tensor& copy = copies[view];
      if (!copy.defined() || copy.numel() == 0) copy = copy_of(view, storage, name, retype);
      if (entry.at("is_param").get<bool>() && entry["tensor_meta"].at("requires_grad").get<bool>())
        copy.requires_grad_();
      tensors[name] = copy;
    }
  }
  return tensors;
}

at::ScalarType main_float_type(const Json& listing) {
  std::map<at::ScalarType, double> values{{at::kFloat, 0.5}};
  for (const Json& entry : listing.at("config")) {
    if (entry.at("use_pickle").get<bool>() || !entry.at("is_param").get<bool>()) continue;
    const View view(entry.at("tensor_meta"));
    double count = 1;
    for (const int64_t size : view.sizes) count *= static_cast<double>(size);
    if (at::isFloatingType(view.type)) values[view.type] += count;
  }
  return std::ranges::max_element(values, {}, [](const auto& entry) { return entry.second; })->first;
}

}  // namespace lockstep::exported
