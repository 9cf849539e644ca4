#pragma once

#include <deque>
#include <string>
#include <string_view>
#include <vector>

#include <lockstep/io/formats/formats.h>

// Finding the rows and cells of CSV text.
namespace lockstep::detail {

/// Reads records one after another, by RFC 4180, with any of the three line endings.
class CsvScanner {
 public:
  CsvScanner(std::string_view text, char delimiter, size_t offset = 0)
      : text_(text), delimiter_(delimiter), at_(offset) {}

  /// Moves to the next record that is not blank; false at the end.
  bool next();
  /// Trimmed and unquoted. They last until the next record.
  const std::vector<std::string_view>& cells() const { return cells_; }
  size_t offset() const { return record_; }
  size_t length() const { return at_ - record_; }
  /// Quotation marks are then text like any other.
  void keep_quotes() { quoting_ = false; }
  /// In a table of one column, "" is how writers mark an empty cell.
  void keep_quoted_blanks() { keeps_quoted_blank_ = true; }
  /// How many records of only empty cells it has passed over.
  int64_t empty_rows() const { return empty_rows_; }
  /// A quote in the record was never closed, or has text after it.
  bool malformed() const { return malformed_; }

 private:
  std::string_view quoted_cell();
  std::string_view plain_cell();

  std::string_view text_;
  char delimiter_;
  size_t at_;
  size_t record_ = 0;
  bool malformed_ = false;
  bool quoting_ = true;
  bool keeps_quoted_blank_ = false;
  int64_t empty_rows_ = 0;
  std::vector<std::string_view> cells_;
  std::deque<std::string> unescaped_;
};

struct CsvLayout {
  char delimiter = ',';
  bool quoting = true;
  std::vector<std::string> columns;  ///< An unnamed one is empty.
  std::vector<size_t> rows;          ///< Where each begins in the text.
};

/// Works out the delimiter and the header, and checks that every row has the header's width.
CsvLayout find_layout(std::string_view text, const std::string& name, const OpenOptions& options);

/// For text that might as well be prose: its first lines have a regular width, or the first has an expected name.
bool looks_like_table(std::string_view text, const Names& expected_fields);

/// Counted from 1.
size_t line_at(std::string_view text, size_t offset);

}  // namespace lockstep::detail
