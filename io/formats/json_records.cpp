// nlohmann's parser does the parsing; this only finds where each record ends. Left to do that too, the parser refuses
// the NaN and Infinity that Python writes, and takes a whole array into memory before a limit can be checked.

#include <algorithm>

#include <lockstep/io/formats/formats.h>
#include <lockstep/io/formats/json_records.h>
#include <lockstep/runtime/error.h>
#include <lockstep/runtime/option_names.h>

namespace lockstep::detail {
namespace {

class RecordScanner {
 public:
  RecordScanner(std::string_view text, const std::string& name) : text_(text), name_(name) {}

  size_t line() const { return line_; }

  // The next character that is not white space, or 0 at the end.
  char peek() {
    while (at_ < text_.size() && (text_[at_] == ' ' || (text_[at_] >= '\t' && text_[at_] <= '\r'))) step();
    return at_ < text_.size() ? text_[at_] : '\0';
  }

  bool accept(char wanted) {
    if (peek() != wanted) return false;
    step();
    return true;
  }

  std::string record() {
    constexpr int deepest = 16;
    const size_t first_line = line_;
    if (peek() != '{' && peek() != '[' && peek() != '"') {
      refuse(line_,
             at_ < text_.size() ? concat(quote(text_.substr(at_, 20)), " does not start a row") : "it ends too soon");
    }
    std::string copy;
    int depth = 0;
    do {
      if (at_ == text_.size()) refuse(first_line, "the row that starts here is never closed");
      const char letter = text_[at_];
      if (letter == '"') {
        copy_string(copy);
      } else if (!replace_nonfinite(copy)) {
        depth += static_cast<int>(letter == '{' || letter == '[') - static_cast<int>(letter == '}' || letter == ']');
        copy += letter;
        step();
      }
      if (depth > deepest) refuse(first_line, "the row that starts here is not closed, or nested more than 16 deep");
      if (copy.size() > longest_record)
        refuse(first_line, "the row that starts here is longer than the limit of 64 MB");
    } while (depth > 0);
    return copy;
  }

  [[noreturn]] void refuse(size_t line, const std::string& problem) const {
    throw InputError(name_, ", line ", line, ": ", problem, ". Mend the JSON there; for another format, pass ",
                     option("format"), ".");
  }

 private:
  void step() {
    const char letter = text_[at_++];
    if (letter == '\n' || (letter == '\r' && !text_.substr(at_).starts_with('\n'))) ++line_;
  }

  void copy_string(std::string& copy) {
    size_t end = at_ + 1;
    while (end < text_.size() && text_[end] != '"' && text_[end] != '\n') end += text_[end] == '\\' ? 2 : 1;
    if (end >= text_.size() || text_[end] != '"') refuse(line_, "a quotation mark is not closed");
    copy += text_.substr(at_, std::min(end + 1 - at_, longest_record + 1));
    at_ = end + 1;
  }

  bool replace_nonfinite(std::string& copy) {
    if (text_[at_] != 'N' && text_[at_] != 'I' && text_[at_] != '-') return false;
    for (const std::string_view word : {"NaN", "Infinity", "-Infinity"}) {
      if (!text_.substr(at_).starts_with(word)) continue;
      at_ += word.size();
      copy += "null";
      return true;
    }
    return false;
  }

  std::string_view text_;
  const std::string& name_;
  size_t at_ = 0;
  size_t line_ = 1;
};

// `[1, 2]` on a line is a row, and so is `["a", "b"]` if more follow; otherwise the brackets hold all the rows.
bool is_one_array(std::string_view text) {
  const std::string_view all = trim(text);
  if (!all.starts_with('[')) return false;
  const size_t line_end = all.find_first_of("\r\n");
  const std::string_view first_line = trim(all.substr(0, line_end));
  if (line_end != std::string_view::npos && first_line.ends_with(']') && trim(all.substr(line_end)).starts_with('[')) {
    return false;
  }
  const std::string_view inside = trim(all.substr(1));
  return inside.empty() || std::string_view("{[\"]").find(inside.front()) != std::string_view::npos;
}

}  // namespace

bool looks_like_json(std::string_view text) {
  const std::string_view all = trim(text);
  const std::string_view inside = trim(all.substr(std::min<size_t>(1, all.size())));
  if (inside.empty() || (all.front() != '{' && all.front() != '[')) return false;
  if (all.front() == '{') return inside.front() == '"' || inside.front() == '\'' || inside.front() == '}';
  const std::string_view line = trim(all.substr(0, all.find_first_of("\r\n")));
  return std::string_view("{[\"]").find(inside.front()) != std::string_view::npos ||
         (line.ends_with(']') && line.find_first_not_of("[]0123456789.,-+eE \t") == std::string_view::npos);
}

void for_each_json_record(std::string_view text, const std::string& name,
                          const std::function<void(const std::string&, size_t)>& visit) {
  RecordScanner scanner(text, name);
  const bool in_array = is_one_array(text) && scanner.accept('[');
  while (in_array ? !scanner.accept(']') : scanner.peek() != '\0') {
    scanner.peek();
    const size_t line = scanner.line();
    visit(scanner.record(), line);
    scanner.accept(',');
  }
  if (scanner.peek() != '\0') scanner.refuse(scanner.line(), "there is more after the array of rows");
}

}  // namespace lockstep::detail
