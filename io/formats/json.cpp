#include <algorithm>
#include <numeric>
#include <set>

#include <nlohmann/json.hpp>

#include <lockstep/io/fields/table.h>
#include <lockstep/io/formats/formats.h>
#include <lockstep/io/formats/json_records.h>
#include <lockstep/runtime/error.h>

namespace lockstep::detail {
namespace {

// Each value is kept as the text that a CSV file would have, and keys within keys are joined by slashes.
class JsonTable final : public Table {
 public:
  JsonTable(std::string name, std::string_view text) : Table(std::move(name)) {
    for_each_json_record(text, this->name(), [&](const std::string& record, size_t line) { add_row(record, line); });
    if (cells_.empty()) throw InputError(this->name(), " has no rows. Name a file that holds samples.");
    // An object's keys have no order, so the columns get one that does not depend on the writer.
    Names columns = keys_.distinct();
    std::ranges::sort(columns, naturally_before);
    column_of_key_.resize(columns.size());
    for (size_t i = 0; i < columns.size(); ++i) column_of_key_[static_cast<size_t>(keys_.code_of(columns[i]))] = i;
    if (columns.size() * lines_.size() > std::max<size_t>(100 * cells_.size(), 1'000'000)) {
      throw InputError(this->name(), " has ", columns.size(),
                       " keys, of which each row uses few. Give all rows the same.");
    }
    name_columns(std::move(columns));
  }

  Formats formats(const std::optional<std::string>& /*field*/) const override { return {Format::json}; }
  std::string format() const override { return "JSON"; }
  bool holds_strings(const std::string& field) const override { return !with_other_types_.contains(field); }
  std::optional<std::string> nameless_field() const override {
    return has_objects_ ? std::nullopt : std::optional(keys_.word(0));
  }

 private:
  static bool is_text(const nlohmann::json& value) {
    return value.is_array() ? std::ranges::all_of(value, is_text) : value.is_string();
  }

  nlohmann::json parse(const std::string& record, size_t line) const {
    std::vector<std::set<std::string>> seen;
    const auto refuse_repeats = [&](int /*depth*/, nlohmann::json::parse_event_t event, const nlohmann::json& value) {
      using Event = nlohmann::json::parse_event_t;
      if (event == Event::object_start) seen.emplace_back();
      if (event == Event::object_end) seen.pop_back();
      if (event == Event::key && !seen.back().insert(value.get<std::string>()).second) {
        throw InputError(name(), ", line ", line, ": the key ", quote(value.get<std::string>()),
                         " comes twice. Remove one.");
      }
      return true;
    };
    try {
      return nlohmann::json::parse(record, refuse_repeats);
    } catch (const nlohmann::json::exception& error) {
      const std::string_view message = error.what();
      const size_t detail = message.find(" - ");
      throw InputError(name(), ", line ", line, ": the row that starts here is not valid JSON (",
                       printable(message.substr(detail == std::string_view::npos ? 0 : detail + 3, 120)),
                       "). Mend it.");
    }
  }

  void add_row(const std::string& record, size_t line) {
    const nlohmann::json row = parse(record, line);
    lines_.push_back(line);
    has_objects_ = has_objects_ || row.is_object();
    add_value(row.is_object() ? "" : (row.is_string() ? "text" : "x"), row);
    keys_.end_row();
  }

  void add_value(const std::string& key, const nlohmann::json& value) {
    if (value.is_object()) {
      for (const auto& [inner, each] : value.items()) add_value(key.empty() ? inner : concat(key, '/', inner), each);
      return;
    }
    if (value.is_null()) return;
    keys_.add(trim(key));
    if (value.is_array()) with_lists_.emplace(trim(key));
    if (!is_text(value)) with_other_types_.emplace(trim(key));
    cells_.push_back(text_.size());
    text_ += value.is_string() ? value.get_ref<const std::string&>() : value.dump();
  }

  int64_t row_count() const override { return std::ssize(lines_); }
  size_t line_of(int64_t row) const override { return lines_.at(static_cast<size_t>(row)); }
  std::optional<bool> has_lists(const std::string& field) const override { return with_lists_.contains(field); }

  void visit_rows(const RowVisitor& visit) const override {
    std::vector<std::string_view> cells(column_of_key_.size());
    size_t cell = 0;
    for (int64_t row = 0; row < keys_.rows(); ++row) {
      std::ranges::fill(cells, "");
      for (const int32_t key : keys_.row(row)) {
        const size_t end = cell + 1 < cells_.size() ? cells_[cell + 1] : text_.size();
        cells[column_of_key_[static_cast<size_t>(key)]] =
            std::string_view(text_).substr(cells_[cell], end - cells_[cell]);
        ++cell;
      }
      if (!visit(cells)) return;
    }
  }

  Words keys_;                 // Of each row.
  std::vector<size_t> cells_;  // Where in the text the value of each of those begins.
  std::string text_;
  std::vector<size_t> lines_;
  std::vector<size_t> column_of_key_;
  std::set<std::string> with_lists_;
  std::set<std::string> with_other_types_;  // Than strings and lists of them.
  bool has_objects_ = false;
};

}  // namespace

DataFilePointer open_json(std::string name, std::string_view text) {
  return std::make_unique<JsonTable>(std::move(name), text);
}

}  // namespace lockstep::detail
