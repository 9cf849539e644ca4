#include <algorithm>

#include <lockstep/io/features/categories.h>
#include <lockstep/runtime/option_names.h>

namespace lockstep::detail {
namespace {

class FixedInputs final : public Inputs {
 public:
  FixedInputs(InputSource source, Column column, Categories categories, const Preprocessing& learnt)
      : source_(std::move(source)), categories_(std::move(categories)), column_(std::move(column)) {
    if (!column_.values) return;
    if (column_.is_sequences()) refuse_uneven_rows();
    const bool stands_beside = !categories_.empty() && column_.values->row_shape().size() > 1;
    if (column_.values->row_shape().empty() || stands_beside)
      column_.values = join_arrays({column_.values}, at::kDouble);
    if (source_.options.missing == Missing::fill && column_.values->row_shape().size() > 1) {
      throw InputError(option("missing", "fill"), " is for rows of numbers, and ", source_.file.name(),
                       " has samples of shape ", column_.values->row_shape(), ". Use ", option("missing", "zero"), ".");
    }
    names_ = element_names();
    if (std::ssize(names_) != column_.values->row_values()) names_.clear();
    if (!names_.empty() && !learnt.element_names.empty() && names_ != learnt.element_names)
      reorder(learnt.element_names);
  }

  int64_t rows() const override { return column_.values ? column_.rows() : categories_.rows(); }

  void find_missing(MissingValues& missing_values) override {
    if (column_.values) find_missing_numbers(source_, column_, missing_values);
    categories_.find_missing(rows(), missing_values);
  }

  void learn(RowSpan training_rows, Preprocessing& learnt) const override {
    learnt.fills_gaps = source_.options.missing == Missing::fill;
    learnt.element_names = names_;
    if (takes_earlier_layout(learnt)) return;
    learnt.sample_shape = column_.values ? column_.values->row_shape().vec() : std::vector<int64_t>{0};
    if (column_.values) learn_scaling(source_, column_, training_rows, learnt);
    categories_.learn(training_rows, learnt);
    learnt.sample_shape.front() += width_beside_numbers(learnt);
  }

  Feed feed(RowSpan rows, const Preprocessing& learnt) override {
    if (!column_.values) return categories_.feed(rows, learnt);
    std::vector<int64_t> shape = learnt.sample_shape;
    shape.front() -= width_beside_numbers(learnt);
    const bool may_differ = source_.options.needs.has_free_sizes && column_.values->row_shape().size() == shape.size();
    if (column_.values->row_shape() != at::IntArrayRef(shape) && !may_differ) {
      throw InputError(source_.file.name(), " has inputs of shape ", column_.values->row_shape(),
                       ", but the model takes ", at::IntArrayRef(shape), ". Give all files one layout.");
    }
    return numeric_feed(source_, column_);
  }

  std::vector<Feed> more_feeds(RowSpan rows, const Preprocessing& learnt) override {
    return column_.values && !categories_.empty() ? std::vector{categories_.feed(rows, learnt)} : std::vector<Feed>();
  }

 private:
  // Weights of which only some are taken keep the layout of their input, where the columns are the same.
  bool takes_earlier_layout(Preprocessing& learnt) const {
    const auto& earlier = source_.options.starting_from;
    if (!earlier || (earlier->categories.empty() && !earlier->fills_gaps) || earlier->inputs != learnt.inputs ||
        earlier->fills_gaps != learnt.fills_gaps || !categories_.are(earlier->categories) ||
        earlier->log1p != source_.options.log1p ||
        (column_.values && earlier->scaling.mean.empty() == (source_.options.normalize == Normalize::standard))) {
      return false;
    }
    learnt.categories = earlier->categories;
    learnt.ignores_category_case = earlier->ignores_category_case;
    learnt.log1p = earlier->log1p;
    learnt.per_sample = source_.options.normalize == Normalize::per_sample;
    learnt.scaling = earlier->scaling;
    learnt.fill = earlier->fill;
    learnt.marked = earlier->marked;
    learnt.sample_shape = earlier->sample_shape;
    return true;
  }

  // None unless the file names the values of some field; those of the others are then numbered.
  Names element_names() const {
    const DataFile& file = source_.file;
    Names all;
    if (std::ranges::all_of(source_.fields, [&](const auto& field) { return file.element_names(field).empty(); }))
      return all;
    for (const std::string& field : source_.fields) {
      const Names own = file.element_names(field);
      for (const std::string& name : own) all.push_back(source_.fields.size() == 1 ? name : concat(field, '/', name));
      const int64_t unnamed = own.empty() ? file.numbers({field}, at::kFloat).values->row_values() : 0;
      for (int64_t i = 0; i < unnamed; ++i) all.push_back(concat(field, '/', i));
    }
    return all;
  }

  [[noreturn]] void refuse_uneven_rows() const {
    const std::span<const Span> spans = column_.all_spans();
    const auto other = std::ranges::find_if(spans, [&](Span span) { return span.length != spans.front().length; });
    const int64_t row = other == spans.end() ? 0 : other - spans.begin();
    throw InputError(source_.file.place(row, source_.fields.front()), " has ",
                     counted(column_.span(row).length, "value"), ", but the first row has ", spans.front().length,
                     ". Mend it, pad and cut all rows with ", option("max-length"), ", or use ",
                     option("model", "transformer"), ".");
  }

  // Files of single cells often list their genes in another order, or list more.
  void reorder(const Names& wanted) {
    std::unordered_map<std::string_view, int64_t> column_of;
    for (const std::string& name : names_) {
      if (column_of.emplace(name, std::ssize(column_of)).second) continue;
      throw InputError(source_.file.name(), " has other columns than the training data, and ", quote(name),
                       " twice. Make the names unique.");
    }
    std::vector<int64_t> columns;
    for (const std::string& name : wanted) {
      const auto found = column_of.find(name);
      if (found == column_of.end()) {
        throw InputError(source_.file.name(), ": ", quote(source_.fields.front()), " lacks the column ", quote(name),
                         ", which the model was trained on. Add it.");
      }
      columns.push_back(found->second);
    }
    column_.values = pick_columns(column_.values, columns);
  }

  InputSource source_;
  Categories categories_;
  Column column_;  // Of the inputs that are numbers, if any are.
  Names names_;
};

}  // namespace

std::unique_ptr<Inputs> fixed_inputs(InputSource source, Column numbers, Categories categories,
                                     const Preprocessing& learnt) {
  return std::make_unique<FixedInputs>(std::move(source), std::move(numbers), std::move(categories), learnt);
}

}  // namespace lockstep::detail
