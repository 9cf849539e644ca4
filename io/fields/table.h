#pragma once

#include <functional>

#include <lockstep/io/fields/data_file.h>
#include <lockstep/io/fields/list_cell.h>

namespace lockstep::detail {

/// The formats whose rows are cells of text, which may turn out to be numbers or lists.
class Table : public DataFile {
 public:
  using DataFile::DataFile;

  Names fields() const final;
  Names default_inputs(const Names& taken) const final { return all_other_columns(taken); }
  IdColumns id_columns(const Names& among) const final;
  Names row_index() const final;
  Names word_columns(const Names& among) const final;
  int64_t rows(const std::string& /*field*/) const final { return row_count(); }
  FieldKind kind(const std::string& field) const final;
  Names text(const std::string& field) const final;
  Words word_lists(const std::string& field) const final;
  Column numbers(const Names& fields, at::ScalarType parsed_type) const final;
  std::string place(int64_t row, const std::string& field) const final;

 protected:
  using Cells = std::span<const std::string_view>;
  /// Returns whether to go on.
  using RowVisitor = std::function<bool(Cells)>;

  struct NumberStyle {
    char decimal_mark = '.';
    /// The user or a cell such as 7,110.20 has settled the mark, so the other one may separate thousands.
    bool settled = false;
  };

  /// A column with no name is empty.
  void name_columns(Names columns);
  virtual int64_t row_count() const = 0;
  virtual size_t line_of(int64_t row) const = 0;
  virtual void visit_rows(const RowVisitor& visit) const = 0;
  virtual NumberStyle number_style() const { return {}; }
  /// Whether a field holds lists, if the format can tell them from text that looks like one.
  virtual std::optional<bool> has_lists(const std::string& /*field*/) const { return std::nullopt; }

 private:
  enum class ListStyle : uint8_t { none, brackets, spaces };

  Column column(const std::string& field, at::ScalarType parsed_type) const final;
  bool has_digit_names(const std::string& field) const final;
  const Names& cells(const std::string& field) const;
  ListStyle list_style(const std::string& field) const;
  void visit_lists(const std::string& field, const std::function<void(int64_t, const ListCell&)>& visit) const;
  Column number_lists(const std::string& field, at::ScalarType parsed_type) const;
  /// With `exactly`, it gives up at a value that would be rounded, and returns false.
  template <class Number>
  bool parse_into(Number* out, const Names& fields, bool exactly = false) const;
  [[noreturn]] void refuse_number(int64_t row, const std::string& field, std::string_view cell) const;

  Names columns_;
  std::map<std::string, size_t> column_of_;
  mutable std::map<std::string, Names> cells_;
};

}  // namespace lockstep::detail
