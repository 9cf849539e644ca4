#include <lockstep/io/fields/array_file.h>
#include <lockstep/io/files/encoding.h>
#include <lockstep/runtime/error.h>
#include <lockstep/runtime/option_names.h>

namespace lockstep::detail {
namespace {

class ArrayFile final : public DataFile {
 public:
  ArrayFile(std::string name, ArrayFormat format, FieldReaders readers)
      : DataFile(std::move(name)), format_(std::move(format)), readers_(std::move(readers)) {
    if (readers_.empty()) throw InputError(this->name(), " holds no arrays. Name a file that holds samples.");
    if (readers_.size() == 1 && readers_.contains("")) {
      readers_ = {{"x", readers_.at("")}};
      nameless_ = "x";
    }
  }

  Formats formats(const std::optional<std::string>& /*field*/) const override { return {format_.kind}; }
  std::string format() const override { return format_.name; }
  bool holds_strings(const std::string& field) const override { return kind(field) != FieldKind::numbers; }
  std::optional<std::string> nameless_field() const override { return nameless_; }

  Names fields() const override {
    Names names;
    for (const auto& [field, reader] : readers_) names.push_back(field);
    return names;
  }

  int64_t rows(const std::string& field) const override {
    const StoredField& found = stored(field);
    if (found.numbers) return column(field, at::kFloat).rows();
    return std::ssize(found.text) / std::max<int64_t>(1, found.words_per_row);
  }

  FieldKind kind(const std::string& field) const override {
    if (stored(field).numbers) return FieldKind::numbers;
    return stored(field).words_per_row > 0 ? FieldKind::word_lists : FieldKind::text;
  }

  Names text(const std::string& field) const override {
    return kind(field) == FieldKind::text ? stored(field).text : DataFile::text(field);
  }

  // Lists of one width are padded with empty words.
  Words word_lists(const std::string& field) const override {
    if (kind(field) != FieldKind::word_lists) return DataFile::word_lists(field);
    const StoredField& found = stored(field);
    Words words;
    for (int64_t at = 0; at < std::ssize(found.text); ++at) {
      if (const std::string& word = found.text[static_cast<size_t>(at)]; !word.empty()) words.add(word);
      if ((at + 1) % found.words_per_row == 0) words.end_row();
    }
    return words;
  }

  Names element_names(const std::string& field) const override { return stored(field).element_names; }

 private:
  Column column(const std::string& field, at::ScalarType /*parsed_type*/) const override {
    const StoredField& found = stored(field);
    if (!found.numbers) {
      throw InputError(what(field), " holds text where numbers are needed. Name other fields with ", option("input"),
                       " or ", option("label"), ".");
    }
    return {.values = found.numbers, .spans = found.spans};
  }

  const StoredField& stored(const std::string& field) const {
    if (const auto known = read_.find(field); known != read_.end()) return known->second;
    StoredField fresh = readers_.at(field)();
    for (Names* texts : {&fresh.text, &fresh.element_names}) {
      const std::string encoding = fresh.is_unicode ? "" : format_.encoding;
      for (size_t i = 0; i < texts->size(); ++i) {
        std::string& each = (*texts)[i];
        if (!is_ascii(each)) each = decode_text(std::move(each), concat(what(field), ", string ", i), encoding);
      }
    }
    return read_[field] = std::move(fresh);
  }

  ArrayFormat format_;
  FieldReaders readers_;
  std::optional<std::string> nameless_;
  mutable std::map<std::string, StoredField> read_;
};

}  // namespace

DataFilePointer open_arrays(std::string name, ArrayFormat format, FieldReaders readers) {
  return std::make_unique<ArrayFile>(std::move(name), std::move(format), std::move(readers));
}

}  // namespace lockstep::detail
