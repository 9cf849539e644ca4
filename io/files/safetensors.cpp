// The format: a little-endian 64-bit length, a JSON header of that length, and then the tensors' bytes.

#include <algorithm>
#include <bit>
#include <utility>

#include <fcntl.h>
#include <nlohmann/json.hpp>

#include <lockstep/io/files.h>
#include <lockstep/io/files/safetensors_index.h>
#include <lockstep/io/files/tensor_types.h>
#include <lockstep/io/hollow_tensor.h>
#include <lockstep/io/safetensors.h>
#include <lockstep/runtime/error.h>

namespace lockstep {
namespace {

using nlohmann::json;
static_assert(std::endian::native == std::endian::little);

class UnsupportedType : public Error {
 public:
  using Error::Error;
};

// The format allows neither holes nor shared bytes, with which a small file could take any amount of memory.
void require_tiling(const detail::SafetensorsIndex& index, size_t begin, size_t end) {
  std::vector<std::pair<size_t, size_t>> spans{{end, end}};
  for (const auto& [name, entry] : index.entries) spans.emplace_back(entry.offset, entry.offset + entry.bytes);
  std::ranges::sort(spans);
  for (const auto& [from, to] : spans) {
    if (from != std::exchange(begin, to)) throw Error("its tensors overlap, or leave bytes over");
  }
}

detail::SafetensorsIndex::Entry read_entry(size_t data_begin, size_t data_bytes, const std::string& name,
                                           const json& entry) {
  const auto types = detail::tensor_types();
  const auto type =
      std::ranges::find(types, entry.at("dtype").get<std::string>(), &detail::TensorType::safetensors_name);
  if (type == types.end())
    throw UnsupportedType(quote(name), " has the unsupported type ", printable(entry["dtype"].dump()));
  const std::vector<int64_t> sizes = entry.at("shape");
  const std::array<size_t, 2> span = entry.at("data_offsets");

  size_t bytes = c10::elementSize(type->type);
  bool valid = span[0] <= span[1] && span[1] <= data_bytes;
  for (const int64_t size : sizes) valid = valid && size >= 0 && !__builtin_mul_overflow(bytes, size, &bytes);
  if (!valid || bytes != span[1] - span[0]) throw Error("the bytes of ", quote(name), " are not all there");
  return {.sizes = sizes, .type = type->type, .offset = data_begin + span[0], .bytes = bytes};
}

detail::SafetensorsIndex read_header(const detail::File& file) {
  constexpr uint64_t longest_header = 100'000'000;
  uint64_t length = 0;
  if (file.size() >= sizeof length) file.read_at(0, &length, sizeof length);
  if (length == 0 || length > std::min(longest_header, file.size() - sizeof length)) throw Error("it has no header");
  std::string text(length, '\0');
  file.read_at(sizeof length, text.data(), text.size());
  const json header = json::parse(text, [](int depth, json::parse_event_t /*event*/, json& /*value*/) {
    if (depth > 4) throw Error("its header is nested too deeply");
    return true;
  });

  detail::SafetensorsIndex index;
  const size_t data_begin = sizeof length + length;
  for (const auto& [name, entry] : header.get_ref<const json::object_t&>()) {
    if (name != "__metadata__") {
      index.entries[name] = read_entry(data_begin, file.size() - data_begin, name, entry);
    } else if (!entry.is_null()) {
      entry.get_to(index.metadata);
    }
  }
  require_tiling(index, data_begin, file.size());
  return index;
}

}  // namespace

void write_safetensors(const std::filesystem::path& path, const NamedTensorFile& content) {
  // Widest types first, so that every tensor is aligned with no gaps.
  std::vector<std::pair<std::string, at::Tensor>> ordered(content.tensors.begin(), content.tensors.end());
  std::ranges::stable_sort(ordered, std::greater{}, [](const auto& entry) { return entry.second.itemsize(); });

  json header{{"__metadata__", content.metadata}};
  header["__metadata__"]["format"] = "pt";
  size_t offset = 0;
  for (const auto& [name, values] : ordered) {
    header[name] = {{"dtype", detail::tensor_type(values.scalar_type()).safetensors_name},
                    {"shape", values.sizes().vec()},
                    {"data_offsets", {offset, offset + values.nbytes()}}};
    offset += values.nbytes();
  }
  std::string text = header.dump();
  text.resize((text.size() + 7) / 8 * 8, ' ');

  detail::replace_file(path, [&](const std::filesystem::path& temporary) {
    const detail::File file(temporary, O_WRONLY | O_CREAT | O_TRUNC);
    const uint64_t length = text.size();
    file.write_at(0, &length, sizeof length);
    file.append(text);
    for (const auto& [name, values] : ordered) {
      detail::read_in_pieces(values, [&](const at::Tensor& piece) {
        file.append({static_cast<const char*>(piece.const_data_ptr()), piece.nbytes()});
      });
    }
    file.close();
  });
}

detail::SafetensorsIndex detail::index_safetensors(const std::filesystem::path& path) {
  detail::require_readable(path);
  const auto refuse = [&](const std::string& reason) {
    return InputError(detail::quote_path(path), " is not a whole safetensors file: ", reason,
                      ". Copy it again, or write it with safetensors.torch.save_file.");
  };
  try {
    return read_header(detail::File(path, O_RDONLY));
  } catch (const json::exception&) {
    throw refuse("its header is malformed");
  } catch (const UnsupportedType& error) {
    throw InputError(detail::quote_path(path), ": ", error.what(), ". Convert it to float16 or float32.");
  } catch (const Error& error) {
    throw refuse(error.what());
  }
}

NamedTensorFile detail::open_safetensors(const std::filesystem::path& path) {
  SafetensorsIndex index = index_safetensors(path);
  const auto file = std::make_shared<File>(path, O_RDONLY);
  NamedTensorFile content{.metadata = std::move(index.metadata)};
  for (const auto& [name, entry] : index.entries) {
    const auto read = [file, offset = entry.offset, type = entry.type](int64_t begin, int64_t count) {
      at::Tensor values = at::empty({count}, type);
      file->read_at(offset + (static_cast<size_t>(begin) * values.itemsize()), values.data_ptr(), values.nbytes());
      return values;
    };
    content.tensors[name] = unread_tensor(entry.sizes, entry.type, read);
  }
  return content;
}

NamedTensorFile read_safetensors(const std::filesystem::path& path) {
  NamedTensorFile content = detail::open_safetensors(path);
  for (auto& [name, values] : content.tensors) values = detail::read_values(values);
  return content;
}

}  // namespace lockstep
