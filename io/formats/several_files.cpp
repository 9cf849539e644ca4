#include <algorithm>

#include <lockstep/io/formats/formats.h>
#include <lockstep/runtime/error.h>

namespace lockstep::detail {
namespace {

// The first file gives the fields their names.
class OneAfterAnother final : public DataFile {
 public:
  explicit OneAfterAnother(std::vector<DataFilePointer> files)
      : DataFile(concat(files.front()->name(), " and ", counted(std::ssize(files) - 1, "more file"))),
        files_(std::move(files)) {}

  std::string format() const override {
    Names names;
    for (const DataFilePointer& file : files_) {
      if (std::ranges::count(names, file->format()) == 0) names.push_back(file->format());
    }
    return join(names, "; ");
  }

  Formats formats(const std::optional<std::string>& field) const override {
    Formats all;
    for (const DataFilePointer& file : files_) all.merge(file->formats(field ? own_name(*file, *field) : field));
    return all;
  }

  Names fields() const override { return first().fields(); }
  std::optional<std::string> nameless_field() const override { return first().nameless_field(); }
  Names default_inputs(const Names& taken) const override { return first().default_inputs(taken); }
  IdColumns id_columns(const Names& among) const override { return first().id_columns(among); }
  bool holds_strings(const std::string& field) const override {
    return std::ranges::all_of(
        files_, [&](const DataFilePointer& file) { return file->holds_strings(own_name(*file, field)); });
  }
  bool holds_images(const std::string& field) const override { return first().holds_images(field); }
  Names label_file_fields() const override { return first().label_file_fields(); }
  bool is_prose() const override { return first().is_prose(); }
  Names element_names(const std::string& field) const override { return first().element_names(field); }

  int64_t rows(const std::string& field) const override {
    int64_t total = 0;
    for (const DataFilePointer& file : files_) total += file->rows(own_name(*file, field));
    return total;
  }

  FieldKind kind(const std::string& field) const override {
    FieldKind widest = FieldKind::numbers;
    for (const DataFilePointer& file : files_) widest = std::max(widest, file->kind(own_name(*file, field)));
    return widest;
  }

  Names text(const std::string& field) const override {
    Names all;
    for (const DataFilePointer& file : files_) {
      Names more = file->text(aligned_name(*file, field));
      std::ranges::move(more, std::back_inserter(all));
    }
    return all;
  }

  Names word_columns(const Names& among) const override {
    std::set<std::string> of_any;
    for (const DataFilePointer& file : files_) {
      Names own;
      for (const std::string& field : among) own.push_back(own_name(*file, field));
      for (const std::string& field : file->word_columns(own))
        of_any.insert(among[static_cast<size_t>(std::ranges::find(own, field) - own.begin())]);
    }
    return {of_any.begin(), of_any.end()};
  }

  Column images(const std::string& field) const override {
    std::vector<Column> parts;
    for (const DataFilePointer& file : files_) parts.push_back(file->images(aligned_name(*file, field)));
    return stack(std::move(parts), {field});
  }

  Words word_lists(const std::string& field) const override {
    Words all;
    for (const DataFilePointer& file : files_) all.append(file->word_lists(aligned_name(*file, field)));
    return all;
  }

  Column numbers(const Names& fields, at::ScalarType parsed_type) const override {
    std::vector<Column> parts;
    for (const DataFilePointer& file : files_) {
      Names own;
      for (const std::string& field : fields) own.push_back(aligned_name(*file, field));
      parts.push_back(file->numbers(own, parsed_type));
      const auto names_of = [&](const std::string& field) { return file->element_names(field); };
      if (!std::ranges::equal(own, fields, {}, names_of,
                              [&](const std::string& field) { return element_names(field); })) {
        throw InputError(file->name(), " has other columns in ", quote(join(own)), " than ", first().name(),
                         ", or another order. Give the files of one split the same.");
      }
    }
    return stack(std::move(parts), fields);
  }

  std::string place(int64_t row, const std::string& field) const override {
    for (const DataFilePointer& file : files_) {
      const std::string own = own_name(*file, field);
      if (row < file->rows(own)) return file->place(row, own);
      row -= file->rows(own);
    }
    return name();
  }

 private:
  const DataFile& first() const { return *files_.front(); }

  std::string own_name(const DataFile& file, const std::string& field) const {
    if (const auto found = file.find(field)) return *found;
    throw InputError(file.name(), " lacks the field ", quote(field), ", which ", first().name(),
                     " has. Give all files of a split the same fields.");
  }

  // If fields differed in length within a file, the totals could still agree, with the rows out of step.
  std::string aligned_name(const DataFile& file, const std::string& field) const {
    std::string own = own_name(file, field);
    const auto& [other, count] = first_read_.try_emplace(&file, own, file.rows(own)).first->second;
    if (file.rows(own) != count) {
      throw InputError(file.name(), ": ", quote(own), " has ", counted(file.rows(own), "row"), ", but ", quote(other),
                       " has ", count, ". Name fields of one length.");
    }
    return own;
  }

  Column column(const std::string& field, at::ScalarType parsed_type) const override {
    return numbers({field}, parsed_type);
  }

  Column stack(std::vector<Column> parts, const Names& fields) const {
    const at::IntArrayRef shape = parts.front().values->row_shape();
    const bool even = std::ranges::none_of(
        parts, [&](const Column& part) { return part.is_sequences() || part.values->row_shape() != shape; });
    std::vector<ArrayPointer> arrays;
    std::vector<Span> spans;
    int64_t before = 0;
    for (size_t i = 0; i < parts.size(); ++i) {
      const Column part = even ? parts[i] : parts[i].as_sequences();
      if (i > 0 && part.values->row_shape() != arrays.front()->row_shape()) {
        throw InputError(files_[i]->name(), " has rows of shape ", parts[i].values->row_shape(), " in ",
                         quote(join(fields)), ", but ", first().name(), " has ", shape, ". Give all files one layout.");
      }
      arrays.push_back(part.values);
      if (even) continue;
      for (const Span& span : part.all_spans()) spans.push_back({.begin = before + span.begin, .length = span.length});
      before += part.values->rows();
    }
    ArrayPointer all = stack_arrays(std::move(arrays));
    return even ? Column{.values = std::move(all)} : Column::of_spans(std::move(all), spans);
  }

  std::vector<DataFilePointer> files_;
  mutable std::map<const DataFile*, std::pair<std::string, int64_t>> first_read_;
};

}  // namespace

DataFilePointer one_after_another(std::vector<DataFilePointer> files) {
  return std::make_unique<OneAfterAnother>(std::move(files));
}

}  // namespace lockstep::detail
