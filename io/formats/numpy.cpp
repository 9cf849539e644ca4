// NumPy's .npy: a signature, a version, the length of a header, the header as a Python dictionary, and the values.
// An .npz file is a zip archive of those.

#include <algorithm>
#include <cstring>
#include <numeric>

#include <fcntl.h>

#include <lockstep/io/fields/array_file.h>
#include <lockstep/io/files.h>
#include <lockstep/io/files/encoding.h>
#include <lockstep/io/formats/formats.h>
#include <lockstep/runtime/error.h>

namespace lockstep::detail {
namespace {

constexpr size_t longest_npy_header = size_t{1} << 16U;

struct NpyHeader {
  std::vector<int64_t> sizes;
  std::optional<at::ScalarType> type;  // Nothing for text.
  size_t element_bytes = 0;
  bool is_unicode = false;
  bool big_endian = false;
  bool fortran_order = false;
  size_t data_begin = 0;
};

// What follows `'key':` in the dictionary, up to and without `end`.
std::string_view entry_of(std::string_view dictionary, std::string_view key, char end) {
  const size_t at = dictionary.find(concat('\'', key, "':"));
  if (at == std::string_view::npos) return {};
  const std::string_view rest = trim(dictionary.substr(at + key.size() + 3));
  return rest.substr(0, rest.find(end, 1));
}

void read_element_type(std::string_view descr, const std::string& what, NpyHeader& header) {
  static const std::map<std::string_view, at::ScalarType> types{
      {"b1", at::kByte},   {"u1", at::kByte}, {"i1", at::kChar},   {"u2", at::kUInt16},
      {"i2", at::kShort},  {"i4", at::kInt},  {"u4", at::kUInt32}, {"i8", at::kLong},
      {"u8", at::kUInt64}, {"f2", at::kHalf}, {"f4", at::kFloat},  {"f8", at::kDouble}};
  const std::string_view code = descr.size() > 2 && descr.front() == '\'' ? descr.substr(2) : "?";
  if (code.front() == 'O') {
    throw InputError(what, " holds pickled objects, which Lockstep never opens. Save numbers or strings, and rows of ",
                     "different lengths as JSON Lines or HDF5.");
  }
  const int64_t width = parse_integer(code.substr(1)).value_or(0);
  const bool is_text = (code.front() == 'U' || code.front() == 'S') && width > 0 && width < (int64_t{1} << 30);
  if (!is_text && !types.contains(code)) {
    throw InputError(what, " has the element type ", quote(descr), ", which is neither plain numbers nor text. ",
                     "Save each field as an array of its own.");
  }
  if (!is_text) header.type = types.at(code);
  header.is_unicode = code.front() == 'U';
  header.element_bytes = static_cast<size_t>(width) * (header.is_unicode ? 4 : 1);
  header.big_endian = descr[1] == '>';
}

NpyHeader read_npy_header(std::string_view head, size_t file_bytes, const std::string& what) {
  const auto damaged = [&] { return InputError(what, " has a damaged NumPy header. Copy or write it again."); };
  if (head.size() < 12 || !head.starts_with("\x93NUMPY")) throw damaged();
  const size_t length_bytes = head[6] == 1 ? 2 : 4;
  uint32_t length = 0;
  std::memcpy(&length, head.data() + 8, length_bytes);
  NpyHeader header{.data_begin = 8 + length_bytes + length};
  if (header.data_begin > std::min(head.size(), longest_npy_header)) throw damaged();
  const std::string_view dictionary = head.substr(8 + length_bytes, length);

  std::string descr(entry_of(dictionary, "descr", '\''));
  const bool is_complex = descr.size() > 2 && (descr.substr(2) == "c8" || descr.substr(2) == "c16");
  if (is_complex) descr = descr.substr(0, 2) + (descr.ends_with('8') ? "f4" : "f8");
  read_element_type(descr, what, header);
  const std::string_view order = entry_of(dictionary, "fortran_order", 'e');
  const std::string_view shape = entry_of(dictionary, "shape", ')');
  if ((order != "Tru" && order != "Fals") || !shape.starts_with('(')) throw damaged();
  header.fortran_order = order == "Tru";
  for (const std::string& size : split(shape.substr(1))) {
    // Python 2 wrote sizes as 784L.
    if (!size.empty()) header.sizes.push_back(parse_integer(size.substr(0, size.find('L'))).value_or(-1));
  }
  if (header.sizes.size() > 16) throw damaged();
  if (is_complex && header.fortran_order)
    throw InputError(what, " has complex numbers in Fortran's order. Save numpy.ascontiguousarray of them.");
  if (is_complex && !header.sizes.empty()) header.sizes.push_back(2);
  if (static_cast<size_t>(checked_bytes(header.sizes, header.element_bytes, what)) != file_bytes - header.data_begin) {
    throw InputError(what, ": the header promises ", join(header.sizes, " x "), " values, which its ",
                     counted(static_cast<int64_t>(file_bytes), "byte"), " do not match. Copy or write it again.");
  }
  return header;
}

// The bytes of each element, in rows.
at::Tensor elements_of(const NpyHeader& header, std::string& bytes) {
  std::vector<int64_t> sizes = header.sizes;
  std::vector<int64_t> order(sizes.size());
  std::iota(order.begin(), order.end(), 0);
  if (header.fortran_order) {
    std::ranges::reverse(sizes);
    std::ranges::reverse(order);
  }
  order.push_back(std::ssize(sizes));
  sizes.push_back(static_cast<int64_t>(header.element_bytes));
  at::Tensor elements = at::from_blob(bytes.data() + header.data_begin, sizes, at::kByte)
                            .permute(order)
                            .clone(at::MemoryFormat::Contiguous);
  if (header.big_endian) swap_bytes(bytes_of(elements), elements.nbytes(), header.type ? header.element_bytes : 4);
  return elements;
}

StoredField parse_npy(std::string bytes, const std::string& what) {
  const NpyHeader header = read_npy_header(bytes, bytes.size(), what);
  const at::Tensor elements = elements_of(header, bytes);
  if (header.type) return {.numbers = array_of(elements.view(-1).view(*header.type).view(header.sizes))};

  const int64_t width = c10::multiply_integers(at::IntArrayRef(header.sizes).slice(1));
  StoredField field{.words_per_row = width > 1 ? width : 0, .is_unicode = header.is_unicode};
  const std::string_view all(static_cast<const char*>(elements.const_data_ptr()), elements.nbytes());
  const std::string decoded = header.is_unicode ? from_utf32(all, what) : std::string(all);
  // Each is padded with zeros to one count of characters.
  const size_t letters = header.element_bytes / (header.is_unicode ? 4 : 1);
  size_t seen = 0;
  for (const char byte : decoded) {
    const bool starts_letter = !header.is_unicode || (static_cast<unsigned char>(byte) & 0xC0U) != 0x80;
    if (starts_letter && seen++ % letters == 0) field.text.emplace_back();
    if (byte != '\0') field.text.back() += byte;
  }
  return field;
}

StoredField read_npy(const fs::path& path) {
  const std::string what = quote_path(path);
  const File file(path, O_RDONLY);
  std::string head(std::min(longest_npy_header, file.size()), '\0');
  file.read_at(0, head.data(), head.size());
  if (head.starts_with("\x93NUMPY")) {
    const NpyHeader header = read_npy_header(head, file.size(), what);
    if (header.type && !header.fortran_order) {
      return {.numbers = Array::make({.kind = Recipe::Kind::raw_file,
                                      .sizes = header.sizes,
                                      .type = *header.type,
                                      .file = path,
                                      .offset = static_cast<int64_t>(header.data_begin),
                                      .big_endian = header.big_endian})};
    }
  }
  return parse_npy(read_unpacked(path), what);
}

// What scipy.sparse.save_npz writes.
StoredField scipy_matrix(const FieldReaders& parts, const std::string& what, bool by_rows) {
  const auto numbers = [&](const char* part) {
    ArrayPointer found = parts.at(part)().numbers;
    if (!found) throw InputError(what, " is a sparse matrix whose parts do not fit each other. Write it again.");
    return found;
  };
  const at::Tensor shape = numbers("shape")->all().to(at::kLong).view(-1);
  const at::Tensor starts = numbers("indptr")->all().to(at::kLong).view(-1);
  if (shape.numel() != 2 || shape[by_rows ? 0 : 1].item<int64_t>() != starts.numel() - 1) {
    throw InputError(what, " is a sparse matrix whose shape does not fit its rows. Write it again.");
  }
  const ArrayPointer values = numbers("data");
  const ArrayPointer indices = numbers("indices");
  return {.numbers = by_rows ? sparse_array(values, indices, starts, shape[1].item<int64_t>(), what)
                             : sparse_array_by_columns(*values, *indices, starts, shape[0].item<int64_t>(), what)};
}

}  // namespace

DataFilePointer open_npy(const fs::path& path, const std::string& encoding) {
  return open_arrays(quote_path(path), {.name = "NumPy", .encoding = encoding},
                     {{"", [path] { return read_npy(path); }}});
}

DataFilePointer open_npz(const fs::path& path, const std::string& encoding) {
  const std::string name = quote_path(path);
  const auto archive = std::make_shared<const ZipFile>(path);
  FieldReaders readers;
  for (const std::string& entry : archive->names()) {
    if (!entry.ends_with(".npy")) continue;
    const std::string field = entry.substr(0, entry.size() - 4);
    readers[field] = [=] { return parse_npy(archive->read(entry), concat(name, ": ", quote(field))); };
  }
  if (readers.empty()) {
    throw InputError(name, " is a zip archive with no NumPy arrays. Unpack it, save a spreadsheet as CSV, or save ",
                     "tensors with safetensors.torch.save_file.");
  }
  const auto has = [&](const char* part) { return readers.contains(part); };
  if (has("format") && has("shape") && has("data")) {
    const std::string layout = archive->read("format.npy");
    const bool by_rows = layout.ends_with("csr");
    if (!has("indptr") || !has("indices") || (!by_rows && !layout.ends_with("csc"))) {
      throw InputError(name,
                       " is a sparse matrix that is stored neither by rows nor by columns. Convert it with tocsr().");
    }
    readers = {{"", [parts = readers, name, by_rows] { return scipy_matrix(parts, name, by_rows); }}};
  }
  return open_arrays(name, {.name = "NumPy archive", .encoding = encoding}, std::move(readers));
}

}  // namespace lockstep::detail
