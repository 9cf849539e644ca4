#include <lockstep/io/files/encoding.h>
#include <lockstep/io/formats/formats.h>
#include <lockstep/runtime/error.h>
#include <lockstep/runtime/option_names.h>

namespace lockstep::detail {
namespace {

// Plain text, as one row or as a row for each line that is not blank.
class ProseFile final : public DataFile {
 public:
  ProseFile(std::string name, std::string text, OpenOptions::Prose how) : DataFile(std::move(name)) {
    text = with_line_feeds(std::move(text));
    if (trim(text).empty()) throw InputError(this->name(), " is blank. Name a file that holds text.");
    if (how == OpenOptions::Prose::one_row) {
      rows_.push_back(std::move(text));
      lines_.push_back(1);
      return;
    }
    for (size_t begin = 0, line = 1; begin < text.size(); ++line) {
      const std::string_view row = std::string_view(text).substr(begin, text.find('\n', begin) - begin);
      begin += row.size() + 1;
      if (trim(row).empty()) continue;
      rows_.emplace_back(row);
      lines_.push_back(line);
    }
  }

  Formats formats(const std::optional<std::string>& /*field*/) const override { return {Format::prose}; }
  std::string format() const override { return "plain text"; }
  Names fields() const override { return {"text"}; }
  std::optional<std::string> nameless_field() const override { return "text"; }
  bool is_prose() const override { return true; }
  int64_t rows(const std::string& /*field*/) const override { return std::ssize(rows_); }
  FieldKind kind(const std::string& /*field*/) const override { return FieldKind::text; }
  Names text(const std::string& /*field*/) const override { return rows_; }

  std::string place(int64_t row, const std::string& /*field*/) const override {
    return concat(name(), ", line ", lines_.at(static_cast<size_t>(row)));
  }

 private:
  Column column(const std::string& /*field*/, at::ScalarType /*parsed_type*/) const override {
    throw InputError(name(), " is read as plain text, and numbers are needed. If it is a table, pass ",
                     option("format", "csv"), ".");
  }

  Names rows_;
  std::vector<size_t> lines_;
};

}  // namespace

DataFilePointer open_prose(std::string name, std::string text, OpenOptions::Prose how) {
  return std::make_unique<ProseFile>(std::move(name), std::move(text), how);
}

}  // namespace lockstep::detail
