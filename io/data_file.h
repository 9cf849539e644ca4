#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <lockstep/runtime/tensor.h>

namespace lockstep {

/// What settles a file that could be read in two ways. Unset means that the file itself must tell.
struct ReadOptions {
  std::optional<char> delimiter;
  std::optional<char> decimal_mark;
  /// Whether a CSV file's first row names the columns. Without one they are 1, 2, 3 and so on, and the last `label`.
  std::optional<bool> header;
  /// The label file that goes with an IDX file of images; by default its name with `labels-idx1` for `images-idx3`.
  std::filesystem::path idx_labels;
};

/// A file of samples, as named fields. Errors are InputErrors that name the file and the place.
class DataFile {
 public:
  explicit DataFile(std::string name) : name_(std::move(name)) {}
  virtual ~DataFile() = default;
  DataFile(const DataFile&) = delete;
  DataFile& operator=(const DataFile&) = delete;

  /// Recognises the format by the content.
  static std::unique_ptr<DataFile> open(const std::filesystem::path& path, const ReadOptions& options = {});
  /// The handwritten digits that are built in.
  static std::unique_ptr<DataFile> digits();

  /// For messages.
  const std::string& name() const { return name_; }
  virtual std::string format() const = 0;
  virtual std::vector<std::string> fields() const = 0;
  /// The inputs to use when none are named, given the fields that have other jobs.
  virtual std::vector<std::string> default_inputs(const std::vector<std::string>& taken) const;

  virtual bool is_text(const std::string& field) const = 0;
  virtual std::vector<std::string> text(const std::string& field) const = 0;
  /// One row for each sample. A single field keeps its shape; several are flattened and joined. Numbers that are
  /// parsed from text get `parsed_type`, and the others keep theirs. An empty cell is NaN.
  virtual at::Tensor numbers(const std::vector<std::string>& fields, at::ScalarType parsed_type) const = 0;
  /// Where element `index` of a row of numbers(fields) stands: "'a.csv', line 3, column 'x'".
  virtual std::string place(int64_t row, const std::vector<std::string>& fields, int64_t index) const;

  /// The field that users mean by `name`, whatever its letter case and outer spaces.
  std::optional<std::string> find(const std::string& name) const;
  /// The same, but not finding it is an error that names `flag`.
  std::string require(const std::string& name, const std::string& flag) const;

 private:
  std::string name_;
};

}  // namespace lockstep
