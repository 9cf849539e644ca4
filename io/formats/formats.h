#pragma once

#include <lockstep/io/data_source.h>
#include <lockstep/io/fields/data_file.h>
#include <lockstep/io/files/cache.h>

// One reader for each format, and the choice among them.
namespace lockstep::detail {

/// The longest row of a table or of JSON.
inline constexpr size_t longest_record = size_t{64} << 20U;

struct OpenOptions {
  /// What text that is neither a table nor JSON is taken for.
  enum class Prose : uint8_t { never, lines, one_row };

  ReadOptions read;
  Prose prose = Prose::never;
  /// A first line that has one of these names is a table's header.
  Names expected_fields;
  /// Whether the last column of a table with no header is the label.
  bool labelled = true;
  /// A field that would take more memory than this once it is decoded goes to the cache.
  int64_t in_memory_bytes = INT64_MAX;
  Cache cache;
};

/// All files of a split as one. Their formats are recognised by content. With no files, the built-in digits.
DataFilePointer open_source(const DataSource& source, const OpenOptions& options);
DataFilePointer open_file(const std::filesystem::path& path, const OpenOptions& options);

DataFilePointer open_csv(std::string name, std::string text, const OpenOptions& options);
DataFilePointer open_json(std::string name, std::string_view text);
DataFilePointer open_prose(std::string name, std::string text, OpenOptions::Prose how);
DataFilePointer open_hdf5(const std::filesystem::path& path, const std::string& encoding);
DataFilePointer open_npy(const std::filesystem::path& path, const std::string& encoding);
DataFilePointer open_npz(const std::filesystem::path& path, const std::string& encoding);
DataFilePointer open_safetensors_data(const std::filesystem::path& path);
DataFilePointer open_idx(const std::filesystem::path& path);

/// With a subfolder for each class, if it is `labelled`.
DataFilePointer open_image_folder(const std::filesystem::path& folder, const OpenOptions& options);

/// The Parquet or Arrow files of a folder, in order; none if it has none, as a folder of images.
std::vector<std::filesystem::path> arrow_files_in(const std::filesystem::path& folder);
/// All that is in a folder at any depth, in order, but for what is hidden or is a tool's own.
std::vector<std::filesystem::path> files_in(const std::filesystem::path& folder);

bool is_idx(std::string_view head);
/// train-images-idx3-ubyte.gz has its labels in train-labels-idx1-ubyte.gz. Empty for another kind of name.
std::filesystem::path idx_labels_beside(const std::filesystem::path& images);
bool looks_like_json(std::string_view text);

DataFilePointer one_after_another(std::vector<DataFilePointer> files);
/// The fields of both. A file of labels with only one field gives it as `y`.
DataFilePointer with_labels(DataFilePointer inputs, DataFilePointer labels);

std::string_view digits_csv();

}  // namespace lockstep::detail
