#pragma once

#include <algorithm>
#include <map>
#include <memory>
#include <optional>
#include <set>

#include <lockstep/io/arrays/column.h>
#include <lockstep/io/fields/words.h>

namespace lockstep::detail {

enum class Format : uint8_t { csv, json, prose, idx, arrays, arrow, images };
using Formats = std::set<Format>;

enum class FieldKind : uint8_t { numbers, text, word_lists };

/// What a field of strings is when they spell numbers, or words such as `NA`.
enum class Strings : uint8_t { as_written, as_cells };

/// Whole numbers that may tell which row it is, and so give its label away, rather than describe it.
struct IdColumns {
  /// Named like an id, and all different.
  Names certain;
  /// Only one of the two.
  Names possible;
};

/// A file of samples, as named fields. Errors are InputErrors that name the file and the place.
class DataFile {
 public:
  explicit DataFile(std::string name) : name_(std::move(name)) {}
  virtual ~DataFile() = default;
  DataFile(const DataFile&) = delete;
  DataFile& operator=(const DataFile&) = delete;

  /// For messages.
  const std::string& name() const { return name_; }
  /// For people.
  virtual std::string format() const = 0;
  /// Of the files that hold `field`, or with no field of all.
  virtual Formats formats(const std::optional<std::string>& field) const = 0;
  bool is(Format only, const std::optional<std::string>& field = {}) const { return formats(field) == Formats{only}; }
  bool is_table(const std::optional<std::string>& field = {}) const {
    return std::ranges::all_of(formats(field), [](Format each) { return each == Format::csv || each == Format::json; });
  }
  virtual Names fields() const = 0;
  /// The field of a format that gives no names, which therefore answers to any.
  virtual std::optional<std::string> nameless_field() const { return std::nullopt; }
  /// The inputs to use when none are named, given the fields that have other jobs.
  virtual Names default_inputs(const Names& taken) const;
  virtual IdColumns id_columns(const Names& /*among*/) const { return {}; }
  /// The cells of a table's first column if that has no name, as pandas writes its index.
  virtual Names row_index() const { return {}; }
  /// The fields that come from a file of labels.
  virtual Names label_file_fields() const { return {}; }
  virtual bool is_prose() const { return false; }
  /// Those fields that hold a word in most rows, and no number.
  virtual Names word_columns(const Names& among) const;

  virtual int64_t rows(const std::string& field) const = 0;
  virtual FieldKind kind(const std::string& field) const = 0;
  /// Whether the format has types, and calls all of a field's values strings.
  virtual bool holds_strings(const std::string& /*field*/) const { return false; }
  /// A table has any field as text, also one that reads as numbers.
  virtual Names text(const std::string& field) const;
  virtual Words word_lists(const std::string& field) const;
  /// A single field keeps its shape; several are flattened and joined. Fractions that are parsed from text get
  /// `parsed_type`, or fp32 if that holds them exactly; stored numbers keep theirs. An empty cell is NaN.
  virtual Column numbers(const Names& fields, at::ScalarType parsed_type) const;
  /// What each value of a row stands for, where the file says so: the genes of a cell.
  virtual Names element_names(const std::string& /*field*/) const { return {}; }
  /// Whether a field has image files, or their names.
  virtual bool holds_images(const std::string& field) const;
  /// Each row's file, as bytes.
  virtual Column images(const std::string& field) const;
  /// What the names of images are relative to.
  void set_folder(std::filesystem::path folder) { folder_ = std::move(folder); }
  /// Where a row's field stands: "'a.csv', line 3, column 'x'".
  virtual std::string place(int64_t row, const std::string& field) const;

  /// The place of value `index` in a row of numbers(fields).
  std::string place_among(int64_t row, const Names& fields, int64_t index) const;
  /// Any field as words. Numbers take their shortest form, so that 1.0 is 1; a missing value is the empty word.
  Words words(const std::string& field, Strings strings = Strings::as_written) const;
  /// Any field as a text for each row, to be shown.
  Names as_written(const std::string& field) const;
  /// The field that users mean by `name`, whatever its letter case, its outer spaces and the group that it is in.
  std::optional<std::string> find(const std::string& name) const;
  /// The same, but not finding it is an error that names `flag`.
  std::string require(const std::string& name, const std::string& flag) const;

 protected:
  virtual Column column(const std::string& field, at::ScalarType parsed_type) const = 0;
  /// Whether a field's digits are a name, which reading them as a number would spoil: 007, or a long id.
  virtual bool has_digit_names(const std::string& /*field*/) const { return false; }
  /// A table's default inputs.
  Names all_other_columns(const Names& taken) const;
  /// "'a.h5': 'x'".
  std::string what(const std::string& field) const;

 private:
  std::string name_;
  std::filesystem::path folder_;
  mutable std::map<std::string, std::optional<std::string>> by_plain_name_;  // Nothing if several share it.
};

using DataFilePointer = std::unique_ptr<DataFile>;

/// By its ending. Formats that cannot be read count too, so that their files are reported and not passed over.
bool names_an_image(std::string_view name);

}  // namespace lockstep::detail
