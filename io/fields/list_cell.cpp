#include <algorithm>

#include <lockstep/io/fields/list_cell.h>
#include <lockstep/runtime/text.h>

namespace lockstep::detail {
namespace {

constexpr std::string_view white_space = " \t\n\r\f\v";

class ListParser {
 public:
  explicit ListParser(std::string_view text) : rest_(text) {}

  std::optional<ListCell> parse() {
    if (!rest_.starts_with('[') || !list(0) || !rest_.empty()) return std::nullopt;
    return std::move(found_);
  }

 private:
  static constexpr size_t deepest = 8;

  bool list(size_t depth) {
    if (depth == deepest || (item_depth_ && depth > *item_depth_)) return false;
    if (found_.shape.size() == depth) found_.shape.push_back(-1);
    rest_.remove_prefix(1);
    int64_t length = 0;
    for (; !rest_.starts_with(']'); ++length) {
      skip_spaces();
      if (length == 0 && rest_.starts_with(']')) break;
      if (!(rest_.starts_with('[') ? list(depth + 1) : item(depth))) return false;
      skip_spaces();
      if (rest_.starts_with(',')) rest_.remove_prefix(1);
      skip_spaces();
    }
    rest_.remove_prefix(1);
    int64_t& expected = found_.shape[depth];
    if (expected < 0) expected = length;
    return expected == length;
  }

  bool item(size_t depth) {
    if (rest_.empty() || depth + 1 != found_.shape.size()) return false;
    item_depth_ = depth;
    if (rest_.front() == '"' || rest_.front() == '\'') return quoted_item();
    const size_t end = rest_.find_first_of(",[] \t\n\r");
    if (end == 0 || end == std::string_view::npos) return false;
    found_.items.emplace_back(rest_.substr(0, end));
    rest_.remove_prefix(end);
    return true;
  }

  bool quoted_item() {
    std::string& word = found_.items.emplace_back();
    for (size_t at = 1; at < rest_.size(); ++at) {
      if (rest_[at] == rest_.front()) {
        rest_.remove_prefix(at + 1);
        return true;
      }
      const bool escapes = rest_[at] == '\\' && at + 1 < rest_.size() &&
                           std::string_view("\\\"'nt").find(rest_[at + 1]) != std::string_view::npos;
      if (escapes) ++at;
      word += escapes && rest_[at] == 'n' ? '\n' : (escapes && rest_[at] == 't' ? '\t' : rest_[at]);
    }
    return false;
  }

  void skip_spaces() { rest_.remove_prefix(std::min(rest_.find_first_not_of(white_space), rest_.size())); }

  std::string_view rest_;
  ListCell found_;
  std::optional<size_t> item_depth_;
};

}  // namespace

std::optional<ListCell> parse_list(std::string_view cell) { return ListParser(cell).parse(); }

std::optional<ListCell> parse_spaced_integers(std::string_view cell) {
  ListCell list;
  for (const std::string_view item : split_at_spaces(cell)) {
    if (!parse_integer(item)) return std::nullopt;
    list.items.emplace_back(item);
  }
  list.shape = {std::ssize(list.items)};
  return list;
}

std::vector<std::string_view> split_at_spaces(std::string_view text) {
  std::vector<std::string_view> parts;
  for (size_t begin = text.find_first_not_of(white_space); begin != std::string_view::npos;) {
    parts.push_back(text.substr(begin, text.find_first_of(white_space, begin) - begin));
    begin = text.find_first_not_of(white_space, begin + parts.back().size());
  }
  return parts;
}

}  // namespace lockstep::detail
