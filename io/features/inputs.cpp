#include <algorithm>

#include <lockstep/io/features/inputs.h>
#include <lockstep/io/features/scaling.h>
#include <lockstep/io/features/sequences.h>
#include <lockstep/io/features/tokens.h>
#include <lockstep/io/fields/numbers.h>
#include <lockstep/runtime/option_names.h>

namespace lockstep::detail {
namespace {

using Form = ModelNeeds::Form;

class FixedInputs final : public Inputs {
 public:
  FixedInputs(InputSource source, Column column, const Preprocessing& learnt)
      : source_(std::move(source)), column_(std::move(column)) {
    if (column_.is_sequences()) refuse_uneven_rows();
    if (column_.values->row_shape().empty()) column_.values = join_arrays({column_.values}, at::kDouble);
    names_ = element_names();
    if (std::ssize(names_) != column_.values->row_values()) names_.clear();
    if (!names_.empty() && !learnt.element_names.empty() && names_ != learnt.element_names)
      reorder(learnt.element_names);
  }

  int64_t rows() const override { return column_.rows(); }
  void find_missing(MissingValues& missing_values) override { find_missing_numbers(source_, column_, missing_values); }

  void learn(RowSpan training_rows, Preprocessing& learnt) const override {
    learnt.sample_shape = column_.values->row_shape().vec();
    learnt.element_names = names_;
    learn_scaling(source_.options, column_, training_rows, learnt);
  }

  Feed feed(RowSpan /*rows*/, const Preprocessing& learnt) override {
    if (column_.values->row_shape() != at::IntArrayRef(learnt.sample_shape)) {
      throw InputError(source_.file.name(), " has inputs of shape ", column_.values->row_shape(),
                       ", but the model takes ", at::IntArrayRef(learnt.sample_shape), ". Give all files one layout.");
    }
    return numeric_feed(source_, column_);
  }

 private:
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
  Column column_;
  Names names_;
};

// A stray word among numbers is a slip to report, and no reason to read them all as text.
bool mostly_numbers(const DataFile& file, const std::string& field) {
  Names cells = file.text(field);
  std::erase_if(cells, is_missing);
  return 2 * std::ranges::count_if(cells, could_be_number) >= std::ssize(cells);
}

// Empty for numbers, which may still turn out to be ids.
std::string choose_tokens(const InputSource& source) {
  const auto& [file, fields, options, purpose] = source;
  if (!options.tokens.empty()) return options.tokens;
  const FieldKind kind = fields.size() == 1 ? file.kind(fields.front()) : FieldKind::numbers;
  if (kind == FieldKind::numbers ||
      (kind == FieldKind::text && !file.is_prose() && mostly_numbers(file, fields.front()))) {
    const bool named_as_ids = fields.size() == 1 && file.find("input_ids") == fields.front();
    return named_as_ids || options.target == Target::next_token || options.needs.form == Form::token_ids ? "ids" : "";
  }
  if (options.needs.has_own_tokens) {
    throw InputError(file.name(), ": ", quote(fields.front()), " is text, and the model takes numbers. Write its ",
                     "tokenizer's ids with lockstep.write_data, or build a new vocabulary with ",
                     option("tokens", "characters"), ".");
  }
  return kind == FieldKind::text ? "characters" : "words";
}

bool are_sequences(const DataOptions& options) {
  return options.needs.form != Form::numbers || options.max_length || options.target == Target::tags;
}

}  // namespace

std::unique_ptr<Inputs> read_inputs(InputSource source, const Preprocessing& learnt) {
  const DataOptions& options = source.options;
  const bool learns = source.purpose == Purpose::learn;
  std::string tokens = learns ? choose_tokens(source) : learnt.tokens;
  if (!tokens.empty() && tokens != "ids") return std::make_unique<Sequences>(std::move(source), tokens, learnt);

  Column column = held(source.file.numbers(source.fields, at::kDouble), options);
  const bool rows_of_integers =
      column.values->holds_integers() && column.values->row_shape().size() == (column.is_sequences() ? 0 : 1);
  if (learns && rows_of_integers && options.needs.form == Form::sequences) tokens = "ids";
  if (learns ? tokens.empty() && !are_sequences(options) : learnt.max_length == 0) {
    return std::make_unique<FixedInputs>(std::move(source), std::move(column), learnt);
  }
  return std::make_unique<Sequences>(std::move(source), tokens, learnt, column);
}

Column held(Column column, const DataOptions& options) {
  if (bytes_on_disk(*column.values) <= options.in_memory_bytes) column.values = load_into_memory(column.values);
  return column;
}

void refuse_padding(const DataFile& file, const std::string& field, const Column& column, RowSpan rows) {
  const int64_t first = column.span(rows.front()).length;
  const auto other = std::ranges::find_if(rows, [&](int64_t row) { return column.span(row).length != first; });
  if (other == rows.end()) return;
  throw InputError(
      file.place(*other, field), " has ", counted(column.span(*other).length, "value"), " where another row has ",
      first, ", and the model would take the padding for values. Give it an input attention_mask",
      column.values->holds_integers() ? concat(", or name the value that it ignores with ", option("pad-token"), ".")
                                      : ", or pad the rows in the file.");
}

void find_missing_numbers(const InputSource& source, const Column& column, MissingValues& missing_values) {
  missing_values.scan(column, source.fields, MissingValues::Role::input_number);
  const auto& inherited = source.options.preprocessing;
  if (!(inherited ? inherited->log1p : source.options.log1p)) return;
  column.for_each_block(first_rows(column.rows()), [&](RowSpan rows, const at::Tensor& block) {
    const at::Tensor negative = block.to(at::kFloat).view(-1).lt(0).nonzero();
    if (negative.numel() == 0) return;
    const auto [row, index] = locate(column, rows, negative[0].item<int64_t>());
    throw InputError(source.file.place_among(row, source.fields, index), " is negative, and ", option("log1p"),
                     " is for counts. Drop it.");
  });
}

void learn_scaling(const DataOptions& options, const Column& column, RowSpan rows, Preprocessing& learnt) {
  learnt.log1p = options.log1p;
  learnt.per_sample = options.normalize == Normalize::per_sample;
  if (options.normalize != Normalize::standard) return;
  const auto& earlier = options.starting_from;
  const size_t from = learnt.max_length > 0 ? 1 : 0;  // Sequences may be longer than they were.
  const bool same_inputs =
      earlier && !earlier->scaling.mean.empty() && earlier->log1p == learnt.log1p &&
      earlier->sample_shape.size() == learnt.sample_shape.size() && earlier->element_names == learnt.element_names &&
      (earlier->inputs == learnt.inputs || (earlier->inputs.size() == 1 && learnt.inputs.size() == 1)) &&
      at::IntArrayRef(earlier->sample_shape).slice(from) == at::IntArrayRef(learnt.sample_shape).slice(from);
  learnt.scaling = same_inputs ? earlier->scaling : Scaler(learnt).fit(column, rows);
}

Feed numeric_feed(const InputSource& source, Column column) {
  const DataOptions& options = source.options;
  const bool as_stored = source.fields.size() == 1 && !source.file.is_table(source.fields.front()) &&
                         column.values->recipe().kind != Recipe::Kind::joined;
  return {.name = "x",
          .column = std::move(column),
          .type = options.type,
          .zero_missing = options.missing == Missing::zero,
          .fingerprint_type = as_stored ? at::ScalarType::Undefined : options.type,
          .scaled = true};
}

}  // namespace lockstep::detail
