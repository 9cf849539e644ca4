#include <algorithm>

#include <lockstep/io/features/categories.h>
#include <lockstep/io/features/inputs.h>
#include <lockstep/io/features/sequences.h>
#include <lockstep/io/features/tokens.h>
#include <lockstep/io/fields/numbers.h>
#include <lockstep/runtime/option_names.h>

namespace lockstep::detail {
namespace {

using Form = ModelNeeds::Form;

// A stray word among numbers is a slip to report, and no reason to read them all as text.
bool mostly_numbers(const DataFile& file, const std::string& field) {
  Names cells = file.text(field);
  std::erase_if(cells, is_missing);
  return 2 * std::ranges::count_if(cells, could_be_number) >= std::ssize(cells);
}

// Empty for numbers, which may still turn out to be ids.
std::string choose_tokens(const InputSource& source) {
  const DataFile& file = source.file;
  const Names& fields = source.fields;
  const DataOptions& options = source.options;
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

bool are_images(const InputSource& source, const Preprocessing& learnt) {
  if (source.purpose != Purpose::learn) return learnt.image.size > 0;
  const DataOptions& options = source.options;
  return source.fields.size() == 1 && options.tokens.empty() && options.categorical.empty() &&
         source.file.holds_images(source.fields.front());
}

std::optional<Fitting> fitting_of_inputs(const DataOptions& options) {
  const bool fills = options.missing == Missing::fill;
  if (options.normalize != Normalize::standard && !fills) return std::nullopt;
  return Fitting{.log1p = options.log1p, .skips_gaps = fills};
}

}  // namespace

std::unique_ptr<Inputs> read_inputs(InputSource source, const Preprocessing& learnt) {
  const DataOptions& options = source.options;
  const bool learns = source.purpose == Purpose::learn;
  if (are_images(source, learnt)) return image_inputs(std::move(source));
  if (Categories categories(source, learnt); !categories.empty()) {
    source.fields = categories.other_fields();
    Column numbers = source.fields.empty() ? Column() : held(source.file.numbers(source.fields, at::kDouble), options);
    return fixed_inputs(std::move(source), std::move(numbers), std::move(categories), learnt);
  }
  std::string tokens = learns ? choose_tokens(source) : learnt.tokens;
  if (!tokens.empty() && tokens != "ids") return std::make_unique<Sequences>(std::move(source), tokens, learnt);

  Column column = held(source.file.numbers(source.fields, at::kDouble), options);
  const bool rows_of_integers =
      column.values->holds_integers() && column.values->row_shape().size() == (column.is_sequences() ? 0 : 1);
  if (learns && rows_of_integers && options.needs.form == Form::sequences) tokens = "ids";
  if (learns ? tokens.empty() && !are_sequences(options) : learnt.max_length == 0) {
    return fixed_inputs(source, std::move(column), Categories(source), learnt);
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

const Survey& InputSource::survey(const Column& column, std::optional<Fitting> fitting, RowSpan fitted) const {
  SurveyRequest request{.column = column, .type = options.type};
  if (fitting && fitted.empty() && purpose == Purpose::learn) fitted = likely_training_rows(column.rows());
  if (fitting && !fitted.empty()) {
    request.fitting = *fitting;
    request.fitted = at::zeros({column.rows()}, at::kBool);
    const std::span<bool> counts = values_of<bool>(request.fitted);
    for (const int64_t row : fitted) counts[static_cast<size_t>(row)] = true;
  }
  return surveyor.survey(request);
}

void find_missing_numbers(const InputSource& source, const Column& column, MissingValues& missing_values) {
  const Survey& survey = source.survey(column, fitting_of_inputs(source.options));
  missing_values.scan(column, survey, source.fields, MissingValues::Role::input_number);
  const auto& inherited = source.options.preprocessing;
  if (!(inherited ? inherited->log1p : source.options.log1p)) return;
  if (const std::optional<int64_t> row = survey.first_with(Survey::negative)) {
    const at::Tensor negative = column.take(std::array{*row}).to(at::kDouble).view(-1).lt(0).nonzero();
    throw InputError(source.file.place_among(*row, source.fields, negative[0].item<int64_t>()), " is negative, and ",
                     option("log1p"), " is for counts. Drop it.");
  }
}

void learn_scaling(const InputSource& source, const Column& column, RowSpan rows, Preprocessing& learnt) {
  const DataOptions& options = source.options;
  const auto moments = [&] { return source.survey(column, fitting_of_inputs(options), rows).moments; };
  learnt.log1p = options.log1p;
  learnt.per_sample = options.normalize == Normalize::per_sample;
  if (learnt.fills_gaps) {
    learnt.fill = moments().scaling().mean;
    learnt.marked = moments().runs_with_gaps();
  }
  if (options.normalize != Normalize::standard) return;
  const auto& earlier = options.starting_from;
  const size_t from = learnt.max_length > 0 ? 1 : 0;  // Sequences may be longer than they were.
  const bool same_inputs =
      earlier && !earlier->scaling.mean.empty() && earlier->log1p == learnt.log1p &&
      earlier->sample_shape.size() == learnt.sample_shape.size() && earlier->element_names == learnt.element_names &&
      (earlier->inputs == learnt.inputs || (earlier->inputs.size() == 1 && learnt.inputs.size() == 1)) &&
      at::IntArrayRef(earlier->sample_shape).slice(from) == at::IntArrayRef(learnt.sample_shape).slice(from);
  learnt.scaling = same_inputs ? earlier->scaling : moments().scaling();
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
