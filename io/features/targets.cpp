#include <algorithm>
#include <set>

#include <lockstep/io/features/labels.h>
#include <lockstep/io/features/sequences.h>
#include <lockstep/io/features/targets.h>
#include <lockstep/io/fields/numbers.h>
#include <lockstep/runtime/option_names.h>

namespace lockstep::detail {
namespace {

class Classes final : public Targets {
 public:
  explicit Classes(const InputSource& source) : source_(source), labels_(source, source.words()) {
    for (int64_t row = 0; row < rows(); ++row) {
      const auto count = std::ssize(labels_.words().row(row));
      if (count <= 1) continue;
      throw InputError(source.file.place(row, source.fields.front()), " has ", count, " values, and classification ",
                       "needs one. Store class indices, or use ", option("task", "multilabel"), ", tag or regress.");
    }
  }

  int64_t rows() const final { return labels_.words().rows(); }

  void find_missing(MissingValues& missing_values) const override {
    for (int64_t row = 0; row < rows(); ++row) {
      if (labels_.words().row(row).empty() || labels_.has_gap(row)) missing_values.report(row, source_.fields);
    }
  }

  void learn(RowSpan training_rows, Preprocessing& learnt) const override { labels_.learn(training_rows, learnt); }

  Feed feed(RowSpan rows, const Preprocessing& learnt) override {
    const ArrayPointer labels = labels_.encode(rows, learnt);
    if (labels->rows() == this->rows()) return {.name = "y", .column = {.values = labels}};
    // Rows with an empty list have no place among the labels yet.
    const at::Tensor filled = at::full({this->rows()}, ignored_label, at::kLong);
    const std::span<int64_t> packed = values_of<int64_t>(labels->recipe().tensor);
    for (const int64_t row : rows) {
      const auto at = static_cast<size_t>(row);
      values_of<int64_t>(filled)[at] = packed[static_cast<size_t>(labels_.words().starts()[at])];
    }
    return {.name = "y", .column = {.values = array_of(filled)}};
  }

 private:
  InputSource source_;
  ClassLabels labels_;
};

// Regression targets, or the zeros and ones of label sets.
class Values final : public Targets {
 public:
  /// With `steps`, there are targets for each step of those inputs.
  Values(const InputSource& source, const Column& column, const Sequences* steps = nullptr)
      : source_(source), steps_(steps) {
    if (column.is_sequences() && steps == nullptr) {
      throw InputError(source.file.name(), ": ", quote(source.fields.front()),
                       " has rows of different lengths. Give each row the same count of targets.");
    }
    if (steps == nullptr && column.values->row_shape().size() > 1) shape_ = column.values->row_shape().vec();
    const bool keeps_shape = !shape_.empty() && source.options.needs.keeps_target_shape;
    column_ =
        held({.values = keeps_shape ? column.values : join_arrays({column.values}, at::kDouble), .spans = column.spans},
             source.options);
  }

  int64_t rows() const override { return column_.rows(); }
  void find_missing(MissingValues& missing_values) const override {
    const Survey& survey = source_.survey(column_, is_scaled() ? std::optional(Fitting()) : std::nullopt);
    missing_values.scan(column_, survey, source_.fields, MissingValues::Role::other);
  }

  void learn(RowSpan training_rows, Preprocessing& learnt) const override {
    learnt.outputs = column_.values->row_values();
    learnt.target_shape = shape_;
    learnt.targets_each_element = steps_ != nullptr;
    if (is_scaled()) {
      const auto& earlier = source_.options.starting_from;
      const bool same_targets = earlier && earlier->label == learnt.label && earlier->outputs == learnt.outputs &&
                                (earlier->revision == 0 || !earlier->target_scaling.mean.empty());
      learnt.target_scaling =
          same_targets ? earlier->target_scaling : source_.survey(column_, Fitting(), training_rows).moments.scaling();
    }
    const bool named = source_.options.target == Target::label_sets && source_.fields.size() > 1;
    if (named && std::ssize(source_.fields) == learnt.outputs) learnt.class_names = source_.fields;
  }

  Feed feed(RowSpan /*rows*/, const Preprocessing& learnt) override {
    if (column_.values->row_values() != learnt.outputs && !source_.options.needs.has_free_sizes) {
      throw InputError(source_.file.name(), " has ", counted(column_.values->row_values(), "target"),
                       " in each row, but the model has ", learnt.outputs, ". Give all files one layout.");
    }
    const DataOptions& options = source_.options;
    return {.name = "y",
            .column = steps_ != nullptr ? steps_->cut_alike(column_, learnt) : column_,
            .cut_from = column_,
            .type = learnt.target_scaling.mean.empty() ? options.type : at::kDouble,
            .hides_ignored =
                learnt.revision == 0 && options.target == Target::values && !options.needs.takes_labels_as_written,
            .fingerprint_type = options.type,
            .padding = NAN,
            .length = options.needs.shortest};
  }

 private:
  bool is_scaled() const { return source_.options.scale_targets && source_.options.target == Target::values; }

  InputSource source_;
  const Sequences* steps_;
  Column column_;
  std::vector<int64_t> shape_;
};

// Each row lists the classes that it has.
class ListedLabels final : public Targets {
 public:
  ListedLabels(const InputSource& source, Words words) : source_(source), labels_(source, std::move(words)) {}

  int64_t rows() const override { return labels_.words().rows(); }

  void find_missing(MissingValues& missing_values) const override {
    for (int64_t row = 0; row < rows(); ++row) {
      if (labels_.has_gap(row)) missing_values.report(row, source_.fields);
    }
  }

  void learn(RowSpan training_rows, Preprocessing& learnt) const override {
    labels_.learn(training_rows, learnt);
    if (std::ranges::any_of(training_rows, [&](int64_t row) { return labels_.words().row(row).size() > 1; })) return;
    log(Level::warning, concat(source_.file.name(), ": no row has two labels. Put | between them, or use ",
                               option("task", "classify"), "."));
  }

  Feed feed(RowSpan rows, const Preprocessing& learnt) override {
    const ArrayPointer encoded = labels_.encode(rows, learnt);
    const std::span<int64_t> indices = values_of<int64_t>(encoded->recipe().tensor);
    const std::vector<int64_t>& bounds = labels_.words().starts();
    std::vector<int64_t> columns;
    std::vector<int64_t> starts{0};
    for (size_t row = 0; row + 1 < bounds.size(); ++row) {
      std::copy_if(indices.begin() + bounds[row], indices.begin() + bounds[row + 1], std::back_inserter(columns),
                   [&](int64_t index) {
                     return index >= 0 && std::count(columns.begin() + starts.back(), columns.end(), index) == 0;
                   });
      starts.push_back(std::ssize(columns));
    }
    const ArrayPointer ones = array_of(at::full({std::ssize(columns)}, 1, at::kByte));
    return {.name = "y",
            .column = {.values = sparse_array(ones, array_of(to_tensor(columns)), to_tensor(starts), learnt.outputs,
                                              source_.file.name())},
            .type = source_.options.type};
  }

 private:
  InputSource source_;
  ClassLabels labels_;
};

// As in `comedy|drama`. A file uses one mark: the first of bar, semicolon and comma that any cell has.
Words split_names(const Names& cells, bool strings) {
  char separator = ',';
  for (const char candidate : {';', '|'}) {
    const auto has_it = [&](const std::string& cell) { return cell.find(candidate) != std::string::npos; };
    if (std::ranges::any_of(cells, has_it)) separator = candidate;
  }
  Words words;
  for (const std::string& cell : cells) {
    for (const std::string& name : split(cell, separator)) {
      if (const auto number = parse_number(name); !name.empty())
        words.add(number && !strings ? shortest_form(*number) : name);
    }
    words.end_row();
  }
  return words;
}

// The place of the first value that is no share of a label, if there is one.
std::optional<std::pair<int64_t, int64_t>> first_beyond_one(const Column& column) {
  std::optional<std::pair<int64_t, int64_t>> found;
  column.for_each_block(first_rows(column.rows()), [&](RowSpan rows, const at::Tensor& block) {
    const at::Tensor values = block.to(at::kFloat).view(-1);
    const at::Tensor others = ((values.lt(0) & values.ne(ignored_label)) | values.gt(1)).nonzero();
    if (!found && others.numel() > 0) found = locate(column, rows, others[0].item<int64_t>());
  });
  return found;
}

// Lists of classes name each once, and marks repeat 0 and 1.
bool repeats_a_class(const Words& words) {
  for (int64_t row = 0; row < words.rows(); ++row) {
    std::set<int32_t> seen;
    for (const int32_t code : words.row(row)) {
      if (!seen.insert(code).second && words.word(code) != std::to_string(ignored_label)) return true;
    }
  }
  return false;
}

std::unique_ptr<Targets> read_label_sets(const InputSource& source, const Preprocessing& learnt) {
  const DataFile& file = source.file;
  const Names& fields = source.fields;
  const DataOptions& options = source.options;
  const std::string& field = fields.front();
  const FieldKind kind = fields.size() > 1 ? FieldKind::numbers : file.kind(field);
  // In a table, 1,2 is two labels and no fraction.
  const bool is_cell = fields.size() == 1 && kind == FieldKind::numbers && file.is(Format::csv, field) &&
                       std::ranges::none_of(file.text(field), [](const std::string& cell) {
                         return cell.find_first_of("[ ") != std::string::npos;
                       });
  if (kind == FieldKind::text || is_cell)
    return std::make_unique<ListedLabels>(source, split_names(file.text(field), source.has_strings()));
  if (kind == FieldKind::numbers && (fields.size() > 1 || !source.has_strings() || !file.is(Format::json, field))) {
    const Column column = file.numbers(fields, options.type);
    const int64_t width = column.is_sequences() ? 0 : column.values->row_values();
    if (width > 1 && (source.purpose == Purpose::learn || width == learnt.outputs || fields.size() > 1)) {
      const auto beyond = first_beyond_one(column);
      if (!beyond) return std::make_unique<Values>(source, column);
      if (fields.size() > 1 || !column.values->holds_integers() || repeats_a_class(file.words(field))) {
        throw InputError(file.place_among(beyond->first, fields, beyond->second),
                         " is not from 0 to 1. Mend it, or use ", option("task", "regress"), ".");
      }
    }
  }
  return std::make_unique<ListedLabels>(source, source.words());
}

std::unique_ptr<Targets> read_values(const InputSource& source, const Inputs& inputs, const Preprocessing& learnt) {
  const Column column = source.file.numbers(source.fields, at::kDouble);
  const auto* steps = dynamic_cast<const Sequences*>(&inputs);
  const ModelNeeds& needs = source.options.needs;
  const bool could_be = column.is_sequences() && needs.form == ModelNeeds::Form::sequences;
  const bool each_step =
      source.purpose == Purpose::learn ? could_be || needs.scores_each_element : learnt.targets_each_element;
  if (steps == nullptr || !each_step) return std::make_unique<Values>(source, column);
  const Column targets = column.as_sequences();
  for (int64_t row = 0; row < std::min(targets.rows(), steps->rows()); ++row) {
    if (targets.span(row).length == steps->whole_length(row)) continue;
    throw InputError(source.file.place(row, source.fields.front()), " has ",
                     counted(targets.span(row).length, "target"), " for ", counted(steps->whole_length(row), "step"),
                     ". Give one for each step, or each row the same count of targets.");
  }
  return std::make_unique<Values>(source, targets, steps);
}

}  // namespace

std::unique_ptr<Targets> read_targets(const InputSource& source, const Inputs& inputs, const Preprocessing& learnt) {
  switch (source.options.target) {
    case Target::classes:
      return std::make_unique<Classes>(source);
    case Target::values:
      return read_values(source, inputs, learnt);
    case Target::label_sets:
      return read_label_sets(source, learnt);
    case Target::inputs:
      return nullptr;
    default:
      return read_token_targets(source, inputs);
  }
}

}  // namespace lockstep::detail
