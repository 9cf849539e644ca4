#include <algorithm>

#include <c10/util/safe_numerics.h>

#include <lockstep/io/hollow_tensor.h>
#include <lockstep/io/safetensors.h>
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

  View as_real() const {
    View real = *this;
    if (!c10::isComplexType(type)) return real;
    real.type = c10::toRealValueType(type);
    real.offset = c10::mul_overflows(offset, int64_t{2}, &real.offset) ? -1 : real.offset;
    for (int64_t& stride : real.strides) stride = c10::mul_overflows(stride, int64_t{2}, &stride) ? -1 : stride;
    real.sizes.push_back(2);
    real.strides.push_back(1);
    return real;
  }

  auto operator<=>(const View&) const = default;
};

// LibTorch checks that the view lies within the storage.
at::Tensor within(std::string& storage, const View& view, const std::string& name) {
  constexpr int64_t most_repeated_values = int64_t{1} << 26;
  const auto elements = static_cast<int64_t>(storage.size() / c10::elementSize(view.type));
  const at::Tensor all =
      elements > 0 ? at::from_blob(storage.data(), {elements}, view.type) : at::empty({0}, view.type);
  try {
    at::Tensor values = all.as_strided(view.sizes, view.strides, view.offset);
    if (values.numel() <= std::max(elements, most_repeated_values)) return values;
  } catch (const c10::Error&) {
    throw Error("the values of ", quote(name), " are not all there");
  }
  throw Error(quote(name), " claims far more values than it stores");
}

at::Tensor copy_as(const at::Tensor& values, at::ScalarType type) {
  return values.to(type, /*non_blocking=*/false, /*copy=*/true, at::MemoryFormat::Contiguous);
}

at::Tensor leave_unread(const detail::ZipFile& archive, const std::string& entry, const View& view,
                        at::ScalarType type) {
  return detail::unread_tensor(view.sizes, type, [=](int64_t begin, int64_t count) {
    std::string storage = archive.read(entry);
    return within(storage, view, entry).reshape(-1).narrow(0, begin, count).clone(at::MemoryFormat::Contiguous);
  });
}

at::Tensor link_to(const at::Tensor& linked, const View& view, const std::string& name, at::ScalarType type) {
  if (linked.sizes() != view.sizes) {
    throw InputError("the weight ", quote(name), " is ", linked.sizes(), " in its file, and the model takes ",
                     at::IntArrayRef(view.sizes), ". Prepare the job again.");
  }
  return detail::unread_tensor(
      view.sizes, type, [linked](int64_t begin, int64_t count) { return detail::read_range(linked, begin, count); });
}

}  // namespace

TensorMap read_stored_tensors(const detail::ZipFile& archive, const std::string& listing, const Retyping& retype,
                              std::vector<std::string>& unsupported, detail::Checksum& digest,
                              const TensorMap& linked) {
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
    const std::string path = listing.substr(0, listing.rfind('/') + 1) + file;
    std::string storage = archive.read(path);
    digest.add(storage);
    std::map<View, at::Tensor> copies;
    for (const std::string& name : names) {
      const Json& entry = entries[name];
      const View view = View(entry.at("tensor_meta")).as_real();
      at::Tensor& copy = copies[view];
      const bool is_parameter = entry.at("is_param");
      const bool is_trained = is_parameter && entry["tensor_meta"].at("requires_grad").get<bool>();
      if (!copy.defined() && linked.contains(name)) {
        copy = link_to(linked.at(name), view, name, retype(view.type));
      } else if (!copy.defined() || copy.numel() == 0) {
        const at::Tensor values = within(storage, view, name);
        copy = is_parameter ? leave_unread(archive, path, view, retype(view.type)) : copy_as(values, retype(view.type));
      }
      if (is_trained) copy.requires_grad_();
      tensors[name] = copy;
    }
  }
  return tensors;
}

TensorMap open_linked_weights(const std::filesystem::path& folder, const std::string& listing) {
  const Json places = Json::parse(listing).at("weights");
  std::map<std::string, TensorMap> files;
  TensorMap linked;
  for (const auto& [name, place] : places.items()) {
    const std::string file = place.at("file");
    const std::string key = place.at("key");
    const std::filesystem::path path = folder / std::filesystem::path(file).filename();
    if (!files.contains(file) && std::filesystem::exists(path)) files[file] = detail::open_safetensors(path).tensors;
    if (!files[file].contains(key)) {
      throw InputError("the model's weight ", quote(key), " belongs in ", detail::quote_path(path),
                       ", and is not there. Copy the job's whole folder.");
    }
    linked[name] = files[file][key];
  }
  return linked;
}

at::ScalarType main_float_type(const Json& program) {
  std::map<at::ScalarType, double> values{{at::kFloat, 0.5}};
  const Json& module = program.at("graph_module");
  for (const Json& spec : module.at("signature").at("input_specs")) {
    if (!spec.contains("parameter")) continue;
    const std::string name = spec["parameter"].at("arg").at("name");
    const Json& meta = module.at("graph").at("tensor_values").at(name);
    double count = 1;
    for (const Json& size : meta.at("sizes")) count *= size.at("as_int").get<double>();
    if (const at::ScalarType type = c10::toRealValueType(scalar_type_of(meta.at("dtype"))); at::isFloatingType(type))
      values[type] += count;
  }
  return std::ranges::max_element(values, {}, [](const auto& entry) { return entry.second; })->first;
}

}  // namespace lockstep::exported
