#include <array>

#include <lockstep/io/arrow/arrow_table.h>
#include <lockstep/io/files.h>
#include <lockstep/io/files/encoding.h>
#include <lockstep/io/files/safetensors_index.h>
#include <lockstep/io/formats/csv_layout.h>
#include <lockstep/io/formats/formats.h>
#include <lockstep/io/hdf5/hdf5.h>
#include <lockstep/runtime/error.h>

namespace lockstep::detail {
namespace {

void refuse_foreign_format(const std::string& name, std::string_view head) {
  struct Foreign {
    std::string_view signature;
    const char* advice;
  };
  constexpr std::array<Foreign, 11> formats{{
      {"PAR1\x15", "is a gzipped Parquet file. Unpack it; Parquet has compression of its own."},
      {"FEA1", "is a Feather file of the first version. Save it as Parquet."},
      {"\xff\xd8\xff", "is one image. Name a folder of images, or a table of their paths."},
      {"\x89PNG", "is one image. Name a folder of images, or a table of their paths."},
      {"\x80\x04\x95", "is a pickle, which Lockstep never opens. Save it with numpy.savez."},
      {"\x80\x05\x95", "is a pickle, which Lockstep never opens. Save it with numpy.savez."},
      {"\xd0\xcf\x11\xe0", "is a spreadsheet. Save it as CSV."},
      {"\x28\xb5\x2f\xfd", "is packed with zstd. Unpack it, or use gzip."},
      {"\xfd\x37zXZ", "is packed with xz. Unpack it, or use gzip."},
      {"BZh91AY", "is packed with bzip2. Unpack it, or use gzip."},
      {"\x89HDF", "is a gzipped HDF5 file. Unpack it; HDF5 has compression of its own."},
  }};
  for (const auto& [signature, advice] : formats) {
    if (head.starts_with(signature)) throw InputError(name, ' ', advice);
  }
}

// Only a name can tell a table of one column from lines of prose.
TextFormat guess_format(const fs::path& path, std::string_view text, const OpenOptions& options) {
  const ReadOptions& read = options.read;
  // Below a comment or a fence it is still JSON, and that reader names the fault better.
  const bool json_below =
      text.substr(text.find_first_of("\r\n") + 1).starts_with("{\"") && text.find_first_of("#/`") == 0;
  if (looks_like_json(text) || json_below) return TextFormat::json;
  if (options.prose == OpenOptions::Prose::never || read.delimiter || read.decimal_mark || read.header ||
      read.quoting) {
    return TextFormat::csv;
  }
  const std::string ending = lowercase((path.extension() == ".gz" ? path.stem() : path).extension().string());
  return ending == ".csv" || ending == ".tsv" || looks_like_table(text, options.expected_fields) ? TextFormat::csv
                                                                                                 : TextFormat::plain;
}

DataFilePointer open_with_labels(const fs::path& path, fs::path labels, OpenOptions options) {
  const bool has_own_labels = labels.empty() && options.labelled;
  const bool wants_labels = std::exchange(options.labelled, has_own_labels);
  DataFilePointer file = open_file(path, options);
  if (labels.empty() && wants_labels && file->is(Format::idx) && fs::exists(idx_labels_beside(path))) {
    labels = idx_labels_beside(path);
  }
  return labels.empty() ? std::move(file) : with_labels(std::move(file), open_file(labels, {.read = options.read}));
}

DataFilePointer open_by_content(const fs::path& path, const OpenOptions& options) {
  const std::string name = quote_path(path);
  const std::string head = read_unpacked(path, 16);
  if (head.empty()) throw InputError(name, " is empty. Name a file that holds samples.");
  if (is_safetensors(head) && !is_idx(head)) return open_safetensors_data(path);
  if (is_idx(head)) return open_idx(path);
  if (head.starts_with("\x93NUMPY")) return open_npy(path, options.read.encoding);
  if (head.starts_with("PK\x03\x04")) return open_npz(path, options.read.encoding);
  if (Hdf5File::recognises(path)) return open_hdf5(path, options.read.encoding);
  refuse_foreign_format(name, head);

  std::string text = decode_text(read_unpacked(path), name, options.read.encoding);
  switch (options.read.format ? *options.read.format : guess_format(path, text, options)) {
    case TextFormat::json:
      return open_json(name, text);
    case TextFormat::plain:
      return open_prose(name, std::move(text), options.prose);
    default:
      return open_csv(name, std::move(text), options);
  }
}

// A folder stands for its files.
std::vector<fs::path> arrow_files_of(const fs::path& path) {
  if (std::error_code unreadable; fs::is_directory(path, unreadable)) return arrow_files_in(path);
  return is_arrow(path) ? std::vector{path} : std::vector<fs::path>();
}

DataFilePointer open_arrow(const std::vector<fs::path>& files, const OpenOptions& options) {
  return open_arrow_table(files, options.in_memory_bytes, options.cache);
}

}  // namespace

DataFilePointer open_file(const fs::path& path, const OpenOptions& options) {
  if (const std::vector<fs::path> files = arrow_files_of(path); !files.empty()) return open_arrow(files, options);
  if (std::error_code unreadable; fs::is_directory(path, unreadable)) return open_image_folder(path, options);
  DataFilePointer file = open_by_content(path, options);
  file->set_folder(path.parent_path());
  return file;
}

DataFilePointer open_source(const DataSource& source, const OpenOptions& options) {
  if (!source.label_files.empty() && source.label_files.size() != source.files.size()) {
    throw InputError("a split has ", counted(std::ssize(source.files), "file"), " of inputs, but ",
                     source.label_files.size(), " of labels. Give one for each, in the same order.");
  }
  if (source.files.empty()) return open_csv("the built-in digits", std::string(digits_csv()), {});
  // As one table they share one copy in the cache, and one limit on memory.
  if (source.label_files.empty() && std::ranges::all_of(source.files, is_arrow))
    return open_arrow(source.files, options);
  std::vector<DataFilePointer> files;
  for (size_t i = 0; i < source.files.size(); ++i) {
    files.push_back(
        open_with_labels(source.files[i], source.label_files.empty() ? "" : source.label_files[i], options));
  }
  return files.size() == 1 ? std::move(files.front()) : one_after_another(std::move(files));
}

}  // namespace lockstep::detail
