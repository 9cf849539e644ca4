#include <algorithm>

#include <lockstep/io/features/labels.h>
#include <lockstep/io/features/sequences.h>
#include <lockstep/io/features/targets.h>
#include <lockstep/io/features/tokens.h>
#include <lockstep/runtime/option_names.h>

namespace lockstep::detail {
namespace {

Feed padded_targets(Column column, const DataOptions& options) {
  return {.name = "y",
          .column = std::move(column),
          .padding = static_cast<double>(options.needs.ignore_index),
          .length = options.needs.shortest};
}

// The `targets` are cut from `whole`, and are read only if that has a label which is out of range.
void require_token_ids(const InputSource& source, const Column& whole, const Column& targets, RowSpan rows,
                       std::optional<int64_t> kinds) {
  const Survey& survey = source.surveyor.survey({.column = whole, .of = SurveyRequest::Of::token_ids});
  if (!survey.first_with(Survey::negative) && (!kinds || survey.highest < static_cast<double>(*kinds))) return;
  targets.for_each_block(rows, [&](RowSpan block_rows, const at::Tensor& block) {
    const at::Tensor ids = block.to(at::kLong);
    const at::Tensor negative = ids.lt(0) & ids.ne(ignored_label);
    const at::Tensor bad = (kinds ? negative | ids.ge(*kinds) : negative).nonzero();
    if (bad.numel() == 0) return;
    throw InputError(
        source.file.place(locate(targets, block_rows, bad[0].item<int64_t>()).first, source.fields.front()),
        " has a label that is neither a token id nor -100. Mend it.");
  });
}

class Tags final : public Targets {
 public:
  Tags(const InputSource& source, const Sequences& inputs)
      : source_(source), inputs_(inputs), labels_(source, read_words()) {}

  int64_t rows() const override { return labels_.words().rows(); }

  void find_missing(MissingValues& missing_values) const override {
    for (int64_t row = 0; row < rows(); ++row) {
      if (labels_.words().row(row).empty() || labels_.has_gap(row)) {
        missing_values.report(row, source_.fields);
      } else if (inputs_.whole_length(row) > 0 && !fits(labels_.words(), row)) {
        throw InputError(source_.file.place(row, source_.fields.front()), " has ",
                         counted(std::ssize(labels_.words().row(row)), "label"), " for ",
                         counted(inputs_.whole_length(row), "token"),
                         ". Give one for each, as a list or as a string of that length.");
      }
    }
  }

  void learn(RowSpan training_rows, Preprocessing& learnt) const override { labels_.learn(training_rows, learnt); }

  // With a label for each letter, a k-mer takes that of its middle.
  Feed feed(RowSpan rows, const Preprocessing& learnt) override {
    const Column whole = Column::of_starts(labels_.encode(rows, learnt), labels_.words().starts());
    const Column centred = whole.with_spans([&](int64_t row, Span span) {
      return Span{.begin = span.begin + (std::max<int64_t>(0, span.length - inputs_.whole_length(row)) / 2)};
    });
    return padded_targets(inputs_.cut_alike(centred, learnt), source_.options);
  }

 private:
  bool fits(const Words& words, int64_t row) const {
    const int64_t spare = std::ssize(words.row(row)) - inputs_.whole_length(row);
    return spare == 0 || spare == inputs_.overlap();
  }

  // A string has a label in each character or between spaces, whichever fits more rows. One of digits is no number.
  Words read_words() const {
    const DataFile& file = source_.file;
    const std::string& field = source_.fields.front();
    const FieldKind kind = file.kind(field);
    if (kind == FieldKind::word_lists || (kind == FieldKind::numbers && !file.is_table(field))) return source_.words();
    const Names cells = file.text(field);
    if (kind == FieldKind::numbers &&
        std::ranges::any_of(cells, [](const auto& cell) { return cell.starts_with('['); })) {
      return source_.words();
    }
    const auto rows_that_fit = [&](const Words& words) {
      return std::ranges::count_if(first_rows(std::min(words.rows(), inputs_.rows())),
                                   [&](int64_t row) { return fits(words, row); });
    };
    Words letters = tokenise(cells, "characters");
    Words spaced = tokenise(cells, "words");
    return rows_that_fit(letters) >= rows_that_fit(spaced) ? std::move(letters) : std::move(spaced);
  }

  InputSource source_;
  const Sequences& inputs_;
  ClassLabels labels_;
};

class NextTokens final : public Targets {
 public:
  NextTokens(const InputSource& source, const Sequences& inputs) : source_(source), inputs_(inputs) {
    if (source.fields.empty()) return;
    labels_ = held(source.file.numbers(source.fields, at::kDouble), source.options).as_sequences();
    if (!inputs.fits(*labels_) || !labels_->values->holds_integers()) {
      throw InputError(
          source.file.name(), ": a language model's ", quote(source.fields.front()),
          " must be the input's token ids again, with -100 for those that do not count. Mend or rename it.");
    }
  }

  int64_t rows() const override { return inputs_.rows(); }
  void find_missing(MissingValues& /*missing_values*/) const override {}
  void learn(RowSpan /*training_rows*/, Preprocessing& learnt) const override {
    learnt.outputs = learnt.vocabulary_size;
  }

  Feed feed(RowSpan rows, const Preprocessing& learnt) override {
    const Column targets = inputs_.next_tokens(learnt, labels_);
    const bool knows_vocabulary = !source_.options.needs.has_own_tokens || source_.options.vocabulary;
    if (labels_) {
      require_token_ids(source_, *labels_, targets, rows,
                        knows_vocabulary ? std::optional(learnt.outputs) : std::nullopt);
    }
    Feed feed = padded_targets(targets, source_.options);
    feed.cut_from = labels_.value_or(inputs_.uncut());
    return feed;
  }

 private:
  InputSource source_;
  const Sequences& inputs_;
  std::optional<Column> labels_;
};

class TargetTokens final : public Targets {
 public:
  explicit TargetTokens(const InputSource& source)
      : source_(source), ids_(held(source.file.numbers(source.fields, at::kDouble), source.options).as_sequences()) {
    if (ids_.values->holds_integers() && ids_.values->row_shape().empty()) return;
    throw InputError(source.file.name(), ": ", quote(source.fields.front()),
                     " must hold the target's token ids, as `lockstep prepare` writes them. Mend it.");
  }

  int64_t rows() const override { return ids_.rows(); }

  void find_missing(MissingValues& missing_values) const override {
    for (int64_t row = 0; row < rows(); ++row) {
      if (ids_.span(row).length == 0) missing_values.report(row, source_.fields);
    }
  }

  void learn(RowSpan /*training_rows*/, Preprocessing& learnt) const override {
    learnt.outputs = source_.options.classes.value_or(learnt.vocabulary_size);
  }

  Feed feed(RowSpan rows, const Preprocessing& /*learnt*/) override {
    require_token_ids(source_, ids_, ids_, rows, source_.options.classes);
    for (const int64_t row : rows) {
      const int64_t length = ids_.span(row).length;
      if (const int64_t most = source_.options.needs.longest_target.value_or(length); length > most) {
        throw InputError(source_.file.place(row, source_.fields.front()), " has ", counted(length, "token"),
                         ", and the model takes targets of at most ", most, ". Cut it.");
      }
    }
    return padded_targets(ids_, source_.options);
  }

 private:
  InputSource source_;
  Column ids_;
};

}  // namespace

std::unique_ptr<Targets> read_token_targets(const InputSource& source, const Inputs& inputs) {
  if (source.options.target == Target::target_tokens) return std::make_unique<TargetTokens>(source);
  const auto* sequences = dynamic_cast<const Sequences*>(&inputs);
  if (sequences == nullptr)
    throw InputError("this ", option("task"), " needs sequences, and the weights were trained on other inputs.");
  if (source.options.target == Target::tags) return std::make_unique<Tags>(source, *sequences);
  return std::make_unique<NextTokens>(source, *sequences);
}

}  // namespace lockstep::detail
