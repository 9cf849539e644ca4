#include <algorithm>

#include <lockstep/io/formats/formats.h>
#include <lockstep/runtime/error.h>

namespace lockstep::detail {
namespace {

class WithLabels final : public DataFile {
 public:
  WithLabels(DataFilePointer inputs, DataFilePointer labels)
      : DataFile(concat(inputs->name(), " with ", labels->name())),
        inputs_(std::move(inputs)),
        labels_(std::move(labels)) {
    if (inputs_->is(Format::images)) {
      throw InputError(inputs_->name(), " has no order that ", labels_->name(), " could follow. List the files and ",
                       "their labels in one table.");
    }
    require_same_index();
    const Names own = labels_->fields();
    if (own.size() == 1) {
      label_fields_[inputs_->find("y") ? "separate label" : "y"] = own.front();
      return;
    }
    for (const std::string& field : own) {
      const std::optional<std::string> shared = inputs_->find(field);
      if (shared) {
        require_same_rows(*shared, field);
      } else {
        label_fields_[field] = field;
      }
    }
  }

  std::string format() const override { return inputs_->format(); }
  Formats formats(const std::optional<std::string>& field) const override {
    if (field) return holder(*field).formats(own(*field));
    Formats all = inputs_->formats({});
    all.merge(labels_->formats({}));
    return all;
  }
  std::optional<std::string> nameless_field() const override { return inputs_->nameless_field(); }

  Names default_inputs(const Names& taken) const override {
    Names others = taken;
    for (const char* outdated : {"label", "labels"}) others.push_back(inputs_->find(outdated).value_or(outdated));
    return inputs_->default_inputs(others);
  }

  IdColumns id_columns(const Names& among) const override { return inputs_->id_columns(among); }
  bool holds_strings(const std::string& field) const override { return holder(field).holds_strings(own(field)); }

  bool holds_images(const std::string& field) const override { return holder(field).holds_images(own(field)); }
  Column images(const std::string& field) const override { return holder(field).images(own(field)); }

  Names word_columns(const Names& among) const override {
    return are_inputs(among) ? inputs_->word_columns(among) : DataFile::word_columns(among);
  }

  Names label_file_fields() const override {
    Names all;
    for (const auto& [field, own] : label_fields_) all.push_back(field);
    return all;
  }

  Names fields() const override {
    Names all = inputs_->fields();
    for (const auto& [field, own] : label_fields_) all.push_back(field);
    return all;
  }

  int64_t rows(const std::string& field) const override { return holder(field).rows(own(field)); }
  FieldKind kind(const std::string& field) const override { return holder(field).kind(own(field)); }
  Names text(const std::string& field) const override { return holder(field).text(own(field)); }
  Words word_lists(const std::string& field) const override { return holder(field).word_lists(own(field)); }
  Names element_names(const std::string& field) const override { return holder(field).element_names(own(field)); }
  std::string place(int64_t row, const std::string& field) const override {
    return holder(field).place(row, own(field));
  }

  Column numbers(const Names& fields, at::ScalarType parsed_type) const override {
    return are_inputs(fields) ? inputs_->numbers(fields, parsed_type) : DataFile::numbers(fields, parsed_type);
  }

 private:
  bool are_inputs(const Names& fields) const {
    return std::ranges::none_of(fields, [&](const auto& each) { return label_fields_.contains(each); });
  }

  // Rows are paired by their order, so an id that both files have must agree.
  void require_same_rows(const std::string& of_inputs, const std::string& of_labels) const {
    const Words here = inputs_->words(of_inputs);
    const Words there = labels_->words(of_labels);
    for (int64_t row = 0; row < std::min(here.rows(), there.rows()); ++row) {
      if (std::ranges::equal(here.row(row), there.row(row),
                             [&](int32_t one, int32_t other) { return here.word(one) == there.word(other); }))
        continue;
      throw InputError(labels_->place(row, of_labels), " differs from ", inputs_->place(row, of_inputs),
                       ". Put both files in the same order, or keep that field in one.");
    }
  }

  void require_same_index() const {
    const Names there = labels_->row_index();
    const Names here = there.empty() ? Names() : inputs_->row_index();
    const auto [one, other] = std::ranges::mismatch(here, there);
    if (one == here.end() || other == there.end()) return;
    throw InputError(labels_->place(other - there.begin(), ""), " has the index ", quote(*other), " where ",
                     inputs_->name(), " has ", quote(*one),
                     ". Put both files in the same order, or write them with no index.");
  }

  const DataFile& holder(const std::string& field) const { return label_fields_.contains(field) ? *labels_ : *inputs_; }
  std::string own(const std::string& field) const {
    return label_fields_.contains(field) ? label_fields_.at(field) : field;
  }

  Column column(const std::string& field, at::ScalarType parsed_type) const override {
    return holder(field).numbers({own(field)}, parsed_type);
  }

  DataFilePointer inputs_;
  DataFilePointer labels_;
  std::map<std::string, std::string> label_fields_;
};

}  // namespace

DataFilePointer with_labels(DataFilePointer inputs, DataFilePointer labels) {
  return std::make_unique<WithLabels>(std::move(inputs), std::move(labels));
}

}  // namespace lockstep::detail
