#include <algorithm>
#include <set>

#include <lockstep/io/fields/numbers.h>
#include <lockstep/io/formats/csv_layout.h>
#include <lockstep/runtime/error.h>
#include <lockstep/runtime/log.h>
#include <lockstep/runtime/option_names.h>

namespace lockstep::detail {
namespace {

using Cells = std::vector<std::string_view>;

constexpr size_t sampled_records = 64;

bool ends_line(char letter) { return letter == '\n' || letter == '\r'; }

// The commonest width among the first records, and how many have it.
struct Regularity {
  size_t records = 0;
  size_t width = 1;
};

Regularity regularity(std::string_view text, char delimiter, size_t offset) {
  std::map<size_t, size_t> widths;
  CsvScanner scanner(text, delimiter, offset);
  for (size_t seen = 0; seen < sampled_records && scanner.next(); ++seen) {
    if (!scanner.malformed() && scanner.cells().size() > 1) ++widths[scanner.cells().size()];
  }
  Regularity best;
  for (const auto& [width, records] : widths) {
    if (records >= best.records) best = {.records = records, .width = width};
  }
  return best;
}

// Of equally regular ones the first wins, since commas also stand inside numbers and sentences.
char guess_delimiter(std::string_view text) {
  char best = ',';
  size_t lines = 0;
  for (CsvScanner scanner(text, best); lines < sampled_records && scanner.next();) ++lines;
  size_t most = lines / 3;  // A mark in fewer lines than that is part of some cell of a single column.
  for (const char candidate : {'\t', ';', ',', '|'}) {
    if (const size_t records = regularity(text, candidate, 0).records; records > most) {
      most = records;
      best = candidate;
    }
  }
  return best;
}

size_t filled(const Cells& cells) { return cells.size() - static_cast<size_t>(std::ranges::count(cells, "")); }

// pandas names columns 0, 1, 2; any other row that is mostly numbers is a sample.
bool looks_like_data(const Cells& cells) {
  std::vector<std::string_view> numbers;
  std::ranges::copy_if(cells, std::back_inserter(numbers),
                       [](std::string_view cell) { return !is_missing(cell) && could_be_number(cell); });
  bool counts_up = numbers.size() < filled(cells);
  for (size_t i = 0; i < numbers.size(); ++i) {
    counts_up =
        counts_up && parse_integer(numbers[i]) == parse_integer(numbers[0]).value_or(-2) + static_cast<int64_t>(i);
  }
  return !counts_up && 2 * numbers.size() >= filled(cells) && !numbers.empty();
}

// Leaves the scanner on the header. Above it may stand a title, notes and comments, which are narrower.
void skip_to_header(CsvScanner& scanner, size_t width) {
  const auto is_preamble = [&] {
    const Cells& cells = scanner.cells();
    const bool padded_title = width > 1 && filled(cells) == 1 && !cells[0].empty();
    return cells.size() < width || padded_title || 2 * filled(cells) < width || cells[0].starts_with("# ");
  };
  std::optional<CsvScanner> narrow_header;
  while (is_preamble() && !looks_like_data(scanner.cells())) {
    const bool could_be_header = filled(scanner.cells()) > 1;
    CsvScanner before = scanner;
    if (!scanner.next()) {
      scanner = std::move(before);
      return;
    }
    if (could_be_header) narrow_header = std::move(before);
  }
  // What was skipped last was the header after all, and the rows are too wide for it.
  if (narrow_header && looks_like_data(scanner.cells())) scanner = std::move(*narrow_header);
}

std::vector<std::string> name_columns(const Cells& cells, bool has_header, bool labelled) {
  std::vector<std::string> names(cells.begin(), cells.end());
  for (size_t i = 0; i < names.size(); ++i) {
    if (!has_header) names[i] = i + 1 == names.size() && labelled ? "label" : std::to_string(i + 1);
    if (names[i].starts_with("Unnamed: ")) names[i].clear();  // pandas' index, read and saved again.
  }
  if (names[0].starts_with("# ")) names[0].erase(0, 2);  // NumPy's savetxt.
  return names;
}

[[noreturn]] void refuse_long_row(const std::string& name, size_t line) {
  throw InputError(name, ", line ", line,
                   " starts a row that is longer than the limit of 64 MB. Store such rows in HDF5.");
}

// Before any is cut into cells.
void refuse_long_lines(std::string_view text, const std::string& name) {
  for (size_t begin = 0; text.size() - begin > longest_record;) {
    const size_t last_break = text.substr(begin, longest_record + 1).find_last_of("\r\n");
    if (last_break == std::string_view::npos) refuse_long_row(name, line_at(text, begin));
    begin += last_break + 1;
  }
}

// The scanner is on the header, or with none on the first row.
void find_rows(CsvScanner& scanner, bool has_header, std::string_view text, const std::string& name,
               CsvLayout& layout) {
  const auto here = [&] { return concat(name, ", line ", line_at(text, scanner.offset())); };
  const size_t named = layout.columns.size();
  if (named == 1) scanner.keep_quoted_blanks();
  const int64_t empty_rows_above = scanner.empty_rows();
  int64_t empty_rows = 0;
  for (bool more = !has_header || scanner.next(); more; more = scanner.next()) {
    const Cells& cells = scanner.cells();
    if (scanner.malformed()) {
      throw InputError(here(),
                       ": a quotation mark is not closed, or has text after it. Write one inside a cell as \"\", ",
                       "or if the file quotes no cells, pass ", option("quotes", "no"), ".");
    }
    if (scanner.length() > longest_record + 2) refuse_long_row(name, line_at(text, scanner.offset()));
    // Spreadsheets add empty cells at the ends of rows.
    if (cells.size() != named &&
        (cells.size() < named || filled({cells.begin() + static_cast<ptrdiff_t>(named), cells.end()}) > 0)) {
      throw InputError(here(), " has ", counted(std::ssize(cells), "field"), ", but the header has ", named,
                       ". Mend that line, and put quotes around cells that contain ", quote({&layout.delimiter, 1}),
                       ".");
    }
    if (named > 1 && std::equal(layout.columns.begin(), layout.columns.end(), cells.begin()) && has_header) {
      throw InputError(here(), " repeats the header. Remove that line, or give the files that were joined one by one.");
    }
    layout.rows.push_back(scanner.offset());
    empty_rows = scanner.empty_rows() - empty_rows_above;
  }
  if (empty_rows > 0)
    log(Level::info, concat(name, ": skipped ", counted(empty_rows, "row"), " with only empty cells."));
}

// Many writers of TSV quote nothing. A quotation that one row opens and a later one closes then looks like one cell.
void refuse_doubtful_quotes(std::string_view text, const std::string& name, const CsvLayout& layout) {
  if (text.find('"', layout.rows.front()) == std::string_view::npos) return;
  CsvScanner lines(text, layout.delimiter, layout.rows.front());
  lines.keep_quotes();
  std::vector<size_t> starts;
  while (lines.next()) {
    if (lines.cells().size() != layout.columns.size()) return;
    starts.push_back(lines.offset());
  }
  if (starts.size() <= layout.rows.size()) return;
  const size_t opened = *(std::ranges::mismatch(layout.rows, starts).in1 - 1);
  throw InputError(name, ", line ", line_at(text, opened),
                   " opens a quotation that a later line closes, so the file has ", "either ", starts.size(),
                   " rows or ", layout.rows.size(), ". Pass ", option("quotes", "no"), " if each line is a row, ",
                   "or ", option("quotes", "yes"), " if those lines are one cell.");
}

size_t header_offset(std::string_view text, char delimiter, size_t start, const std::string& name, bool has_header) {
  CsvScanner scanner(text, delimiter, start);
  if (!scanner.next()) throw InputError(name, " has no rows. Name a file that holds samples.");
  if (has_header) skip_to_header(scanner, regularity(text, delimiter, start).width);
  return scanner.offset();
}

}  // namespace

bool CsvScanner::next() {
  while (at_ < text_.size()) {
    record_ = at_;
    malformed_ = false;
    cells_.clear();
    unescaped_.clear();
    bool blank = true;
    for (bool more = true; more; ++at_) {
      while (at_ < text_.size() && text_[at_] == ' ' && delimiter_ != ' ') ++at_;
      cells_.push_back(quoting_ && at_ < text_.size() && text_[at_] == '"' ? quoted_cell() : plain_cell());
      blank = blank && cells_.back().empty();
      more = at_ < text_.size() && text_[at_] == delimiter_;
    }
    if (at_ < text_.size() && text_[at_ - 1] == '\r' && text_[at_] == '\n') ++at_;
    if (!blank || malformed_ || (keeps_quoted_blank_ && text_[record_] == '"')) return true;
    if (cells_.size() > 1) ++empty_rows_;
  }
  return false;
}

std::string_view CsvScanner::plain_cell() {
  const size_t begin = at_;
  size_t end = at_;
  while (end < text_.size() && text_[end] != delimiter_ && !ends_line(text_[end])) ++end;
  at_ = end;
  while (end > begin && (text_[end - 1] == ' ' || text_[end - 1] == '\t')) --end;
  return text_.substr(begin, end - begin);
}

std::string_view CsvScanner::quoted_cell() {
  const size_t begin = at_ + 1;
  size_t end = text_.find('"', begin);
  bool escapes = false;
  while (end != std::string_view::npos && end + 1 < text_.size() && text_[end + 1] == '"') {
    escapes = true;
    end = text_.find('"', end + 2);
  }
  at_ = end == std::string_view::npos ? text_.size() : end + 1;
  if (end == std::string_view::npos || !plain_cell().empty()) malformed_ = true;
  const std::string_view inner = text_.substr(begin, end - begin);
  if (!escapes) return trim(inner);
  std::string& plain = unescaped_.emplace_back();
  for (size_t i = 0; i < inner.size(); i += inner[i] == '"' ? 2 : 1) plain += inner[i];
  return trim(plain);
}

size_t line_at(std::string_view text, size_t offset) {
  size_t line = 1;
  for (size_t at = 0; at < offset; ++at) {
    if (text[at] == '\n' || (text[at] == '\r' && (at + 1 == text.size() || text[at + 1] != '\n'))) ++line;
  }
  return line;
}

bool looks_like_table(std::string_view text, const Names& expected_fields) {
  const char delimiter = guess_delimiter(text);
  CsvScanner scanner(text, delimiter);
  size_t records = 0;
  for (; records < sampled_records && scanner.next(); ++records) {
    const auto is_expected = [&](std::string_view cell) {
      return std::ranges::count(expected_fields, lowercase(cell), lowercase) > 0;
    };
    const bool may_be_header = records == 0 || (records < 8 && scanner.cells().size() > 1);
    if (may_be_header && std::ranges::any_of(scanner.cells(), is_expected)) return true;
  }
  return records > 2 && 10 * regularity(text, delimiter, 0).records >= 9 * records;
}

CsvLayout find_layout(std::string_view text, const std::string& name, const OpenOptions& how) {
  const ReadOptions& options = how.read;
  refuse_long_lines(text, name);
  const bool excel_hint = text.starts_with("sep=") && text.size() > 5 && ends_line(text[5]);
  CsvLayout layout{.delimiter = options.delimiter.value_or(excel_hint ? text[4] : guess_delimiter(text)),
                   .quoting = options.quoting.value_or(true)};
  const bool has_header = options.header.value_or(true);
  CsvScanner scanner(text, layout.delimiter,
                     header_offset(text, layout.delimiter, excel_hint ? 5 : 0, name, has_header));
  const auto here = [&] { return concat(name, ", line ", line_at(text, scanner.offset())); };

  if (!layout.quoting) scanner.keep_quotes();
  scanner.next();
  if (!options.header && looks_like_data(scanner.cells())) {
    throw InputError(here(), " holds numbers where the columns' names should be. Add a header line, or pass ",
                     option("header", "no"), " (the last column is then the label); if these are the names, ",
                     option("header", "yes"), ".");
  }
  layout.columns = name_columns(scanner.cells(), has_header, how.labelled);
  std::set<std::string> seen;
  for (const std::string& column : layout.columns) {
    if (!column.empty() && !seen.insert(column).second) {
      throw InputError(here(), ": two columns are named ", quote(column), ". Rename one.");
    }
  }

  const size_t named =
      layout.columns.size() - static_cast<size_t>(std::ranges::find_if_not(layout.columns.rbegin(),
                                                                           layout.columns.rend(), &std::string::empty) -
                                                  layout.columns.rbegin());
  layout.columns.resize(named);
  find_rows(scanner, has_header, text, name, layout);
  if (layout.rows.empty()) throw InputError(name, " has a header but no rows. Name a file that holds samples.");
  if (!options.quoting) refuse_doubtful_quotes(text, name, layout);
  return layout;
}

}  // namespace lockstep::detail
