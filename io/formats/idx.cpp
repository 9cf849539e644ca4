// IDX, the format of MNIST: two zero bytes, a type, a count of dimensions, their sizes, and the values. All numbers
// are big-endian. Images and labels are in separate files.

#include <algorithm>
#include <cstring>

#include <lockstep/io/detail/files.h>
#include <lockstep/io/formats/formats.h>
#include <lockstep/runtime/error.h>

namespace lockstep::detail {
namespace {

std::optional<at::ScalarType> type_of(char code) {
  const std::map<char, at::ScalarType> types{{0x08, at::kByte}, {0x09, at::kChar},  {0x0b, at::kShort},
                                             {0x0c, at::kInt},  {0x0d, at::kFloat}, {0x0e, at::kDouble}};
  const auto found = types.find(code);
  return found == types.end() ? std::nullopt : std::optional(found->second);
}

at::Tensor read_idx(const fs::path& path) {
  const std::string bytes = read_unpacked(path);
  if (!is_idx(bytes)) throw InputError(quote_path(path), " is not an IDX file.");
  const at::ScalarType type = type_of(bytes[2]).value_or(at::kByte);
  const size_t width = c10::elementSize(type);
  const size_t header = 4 + (4 * static_cast<size_t>(static_cast<unsigned char>(bytes[3])));

  std::vector<int64_t> sizes;
  size_t promised = width;
  bool overflows = false;
  for (size_t at = 4; at + 4 <= std::min(header, bytes.size()); at += 4) {
    uint32_t big_endian = 0;
    std::memcpy(&big_endian, bytes.data() + at, 4);
    sizes.push_back(__builtin_bswap32(big_endian));
    overflows = __builtin_mul_overflow(promised, sizes.back(), &promised) || overflows;
  }
  if (overflows || bytes.size() < header || bytes.size() - header != promised) {
    throw InputError(quote_path(path), ": the header promises ", join(sizes, " x "), " values, which the file's ",
                     bytes.size(), " bytes do not match. Copy or download it again.");
  }
  at::Tensor values = at::empty(sizes, type);
  char* data = static_cast<char*>(values.data_ptr());
  std::copy_n(bytes.data() + header, promised, data);
  for (size_t at = 0; width > 1 && at < promised; at += width) std::reverse(data + at, data + at + width);
  return values;
}

// train-images-idx3-ubyte.gz has its labels in train-labels-idx1-ubyte.gz.
fs::path labels_beside(const fs::path& images) {
  std::string name = images.filename().string();
  const size_t word = name.rfind("images");
  if (word == std::string::npos) return {};
  name.replace(word, 6, "labels");
  if (const size_t rank = name.rfind("idx"); rank != std::string::npos && rank + 3 < name.size() &&
                                             std::isdigit(static_cast<unsigned char>(name[rank + 3])) != 0) {
    name[rank + 3] = '1';
  }
  return images.parent_path() / name;
}

class IdxData final : public ArrayFile {
 public:
  IdxData(const fs::path& images, const ReadOptions& options)
      : ArrayFile(quote_path(images)),
        images_(images),
        labels_(options.idx_labels.empty() ? labels_beside(images) : options.idx_labels) {}

  std::string format() const override { return "IDX"; }
  std::vector<std::string> fields() const override { return {"x", "y"}; }
  bool is_text(const std::string& /*field*/) const override { return false; }
  std::vector<std::string> text(const std::string& field) const override { throw Error(quote(field), " is not text"); }

 private:
  at::Tensor array(const std::string& field) const override {
    if (field == "x") return read_idx(images_);
    if (labels_.empty() || !fs::exists(labels_)) {
      throw InputError(name(), " has no file of labels", labels_.empty() ? "" : concat(" at ", quote_path(labels_)),
                       ". Name it with --train-labels, --valid-labels or --test-labels.");
    }
    return read_idx(labels_);
  }

  fs::path images_;
  fs::path labels_;
};

}  // namespace

bool is_idx(std::string_view head) {
  return head.size() >= 4 && head[0] == 0 && head[1] == 0 && type_of(head[2]) && head[3] > 0;
}

std::unique_ptr<DataFile> open_idx(const fs::path& images, const ReadOptions& options) {
  return std::make_unique<IdxData>(images, options);
}

}  // namespace lockstep::detail
