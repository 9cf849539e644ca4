#include <algorithm>
#include <cmath>
#include <set>

#include <lockstep/io/features/field_choice.h>
#include <lockstep/io/features/sequences.h>
#include <lockstep/io/features/tokens.h>
#include <lockstep/io/fields/numbers.h>
#include <lockstep/io/files/encoding.h>
#include <lockstep/runtime/option_names.h>

namespace lockstep::detail {
namespace {

constexpr int64_t largest_vocabulary = int64_t{1} << 24;
constexpr int64_t longest_sequence = int64_t{1} << 24;
constexpr int64_t most_one_hot_inputs = int64_t{1} << 20;

int64_t window_of(const DataOptions& options) {
  constexpr int64_t usual = 128;
  return options.max_length.value_or(
      std::max(options.needs.shortest, std::min(usual, options.needs.longest.value_or(usual))));
}

bool takes_one_hot(const ModelNeeds& needs) {
  return needs.form == ModelNeeds::Form::numbers || needs.form == ModelNeeds::Form::vectors;
}

}  // namespace

Sequences::Sequences(InputSource source, std::string tokens, const Preprocessing& learnt, const Column& numbers)
    : source_(std::move(source)), tokens_(std::move(tokens)) {
  const DataOptions& options = source_.options;
  const bool has_targets = source_.purpose != Purpose::predict;
  const bool unbroken =
      is_text() ? source_.file.is_prose() : !numbers.is_sequences() && numbers.values->row_shape().empty();
  is_stream_ = options.target == Target::next_token && unbroken && (has_targets || !is_text());
  if (is_text()) {
    read_text();
  } else if (is_stream_) {
    whole_ = Column::of_spans(numbers.values, std::array{Span{.length = numbers.rows()}});
  } else {
    whole_ = numbers.as_sequences();
  }
  if (tokens_ == "ids" && !whole_.values->row_shape().empty()) {
    throw InputError(source_.file.name(), " has ", whole_.values->row_shape(),
                     " numbers for each token, where one id is needed. Name another field with ", option("input"), ".");
  }
  column_ = whole_;
  if (const auto mask = mask_field(source_.file); mask && !is_text() && !is_stream_ && !options.needs.keeps_padding)
    drop_masked_tokens(*mask);
  if (is_stream_ && has_targets) {
    cut_into_windows(source_.purpose == Purpose::learn ? window_of(options) : learnt.max_length);
  }
}

void Sequences::read_text() {
  const DataFile& file = source_.file;
  if (source_.fields.size() > 1) {
    throw InputError(file.name(), ": tokens come from one field, and the inputs are ", quote(join(source_.fields)),
                     ". Name one with ", option("input"), ".");
  }
  const std::string& field = source_.fields.front();
  const bool listed = file.kind(field) == FieldKind::word_lists && tokens_ == "words";
  Names texts = listed ? Names() : file.text(field);
  if (!file.is_prose() && !source_.has_strings()) std::ranges::replace_if(texts, names_a_gap, "");
  const auto normalise = [&](Names& all) {
    if (source_.revision() == 0) return;
    for (std::string& each : all) each = normal_form(std::move(each));
  };
  normalise(texts);
  const Words words = listed ? file.word_lists(field) : tokenise(texts, tokens_);
  words_ = words.distinct();
  if (listed) normalise(words_);
  whole_ = Column::of_starts(array_of(to_tensor(words.codes())), words.starts());
}

// Padding goes with the batch, so a row that was padded in the file is trimmed to its tokens.
void Sequences::drop_masked_tokens(const std::string& field) {
  const Column mask = source_.file.numbers({field}, at::kFloat).as_sequences();
  if (!fits(mask) || !mask.values->row_shape().empty()) {
    throw InputError(source_.file.name(), ": ", quote(field),
                     " does not have the shape of the inputs. Mend or remove it.");
  }
  std::vector<Span> spans;
  mask.for_each_block(first_rows(rows()), [&](RowSpan block_rows, const at::Tensor& block) {
    const at::Tensor flags = block.to(at::kBool);
    const bool* begin = flags.const_data_ptr<bool>();
    for (const int64_t row : block_rows) {
      const Span whole = whole_.span(row);
      const bool* end = begin + whole.length;
      const bool* first = std::find(begin, end, true);
      const bool* last = std::find(first, end, false);
      if (std::find(last, end, true) != end) {
        throw InputError(source_.file.place(row, field),
                         " hides tokens in the middle of the row. Pad only at the ends.");
      }
      spans.push_back({.begin = whole.begin + (first - begin), .length = last - first});
      if (!file_padding_ && tokens_ == "ids" && last - first < whole.length) {
        const int64_t padded_at = first == begin ? whole.begin + whole.length - 1 : whole.begin;
        file_padding_ = std::max<int64_t>(0, whole_.values->slice(padded_at, 1).to(at::kLong).item<int64_t>());
      }
      begin = end;
    }
  });
  column_ = Column::of_spans(whole_.values, spans);
}

// Each token is a target exactly once.
void Sequences::cut_into_windows(int64_t length) {
  std::vector<Span> windows;
  for (const auto [begin, total] : whole_.all_spans()) {
    for (int64_t done = 0; done + 1 < total; done += length) {
      windows.push_back({.begin = begin + done, .length = std::min(length + shift(), total - done)});
    }
  }
  whole_ = column_ = Column::of_spans(whole_.values, windows);
}

int64_t Sequences::shift() const {
  const DataOptions& options = source_.options;
  return options.target == Target::next_token && source_.purpose != Purpose::predict && !options.needs.shifts_labels;
}

int64_t Sequences::overlap() const { return is_text() ? std::max<int64_t>(0, letters_in_token(tokens_) - 1) : 0; }

// To go on from a text, its end matters most.
const Column& Sequences::kept_rows(const Preprocessing& learnt) const {
  if (!kept_) kept_ = column_.with_spans([&](int64_t /*row*/, Span span) { return kept(span, learnt); });
  return *kept_;
}

Span Sequences::kept(Span span, const Preprocessing& learnt) const {
  const int64_t length = std::min(span.length, learnt.max_length + shift());
  const bool keep_end = source_.options.target == Target::next_token && source_.purpose == Purpose::predict;
  return {.begin = keep_end ? span.begin + span.length - length : span.begin, .length = length};
}

std::string Sequences::place(int64_t row) const {
  if (is_stream_) return concat(source_.file.name(), ", after token ", column_.span(row).begin);
  return source_.file.place(row, source_.fields.front());
}

void Sequences::find_missing(MissingValues& missing_values) {
  const bool needs_two = source_.options.target == Target::next_token && source_.purpose != Purpose::predict;
  int64_t single = 0;
  for (int64_t row = 0; row < rows(); ++row) {
    const int64_t length = column_.span(row).length;
    if (length == 0 && overlap() > 0 && source_.options.missing != Missing::drop_row) {
      throw InputError(place(row), " is shorter than one k-mer. Use a smaller K, or pass ", option("missing", "drop"),
                       ".");
    }
    if (length == 0) missing_values.report(row, source_.fields);
    if (length == 1 && needs_two) {
      missing_values.skip(row);
      ++single;
    }
  }
  if (single > 0) {
    log(Level::warning,
        concat(source_.file.name(), ": left out ", counted(single, "row"), " of one token, which no other follows."));
  }
  if (tokens_.empty()) find_missing_numbers(source_, column_, missing_values);
  if (tokens_ == "ids") check_ids();
}

void Sequences::check_ids() {
  const Survey& survey = source_.surveyor.survey({.column = column_, .of = SurveyRequest::Of::token_ids});
  const std::optional<int64_t> odd = survey.first_with(Survey::fraction | Survey::negative | Survey::ignored);
  if (odd || survey.highest >= largest_vocabulary) {
    const int64_t row = odd.value_or(survey.row_of_highest);
    const at::Tensor ids = column_.take(std::array{row}).to(at::kDouble);
    const double id = *std::ranges::find_if(values_of<double>(ids), [](double each) {
      return each < 0 || each >= largest_vocabulary || each != std::floor(each);
    });
    throw InputError(place(row), ": ", std::isnan(id) ? "NaN" : shortest_form(id),
                     " is no token id; those are whole numbers from 0 to ", largest_vocabulary - 1,
                     ". Mend it, or store measurements as fractions.");
  }
  highest_id_ = static_cast<int64_t>(survey.highest);
  row_of_highest_id_ = survey.row_of_highest;
}

int64_t Sequences::longest_row() const {
  const std::span<const Span> spans = column_.all_spans();
  return std::ranges::max_element(spans, {}, &Span::length) - spans.begin();
}

std::string Sequences::largest_rows() const {
  return concat(
      "the longest row has ", counted(column_.span(longest_row()).length, "token"), " (", place(longest_row()), ")",
      tokens_ == "ids" ? concat("; the highest token id is ", highest_id_, " (", place(row_of_highest_id_), ")") : "");
}

void Sequences::make_room(Preprocessing& learnt) const {
  if (learnt.cuts_rows || is_stream_) return;
  const int64_t longest = column_.span(longest_row()).length - shift();
  if (longest > longest_sequence) {
    throw InputError(place(longest_row()), " has ", counted(longest, "token"), ", and the limit is ",
                     with_commas(longest_sequence), ". Cut it, as with ", option("max-length"), ".");
  }
  learnt.max_length = learnt.sample_shape.front() = std::max(learnt.max_length, longest);
}

void Sequences::learn(RowSpan training_rows, Preprocessing& learnt) const {
  const DataOptions& options = source_.options;
  if (options.normalize == Normalize::per_sample || (options.log1p && !tokens_.empty())) {
    throw InputError(
        source_.file.name(), " is read as sequences", tokens_.empty() ? "" : " of tokens", ", which take no ",
        options.normalize == Normalize::per_sample ? option("normalize", "per-sample") : option("log1p"), ". Drop it.");
  }
  if (options.missing == Missing::fill) {
    throw InputError(source_.file.name(), " is read as sequences, which take no ", option("missing", "fill"), ". Use ",
                     option("missing", "drop"), " or ", option("missing", "zero"), ".");
  }
  learnt.cuts_rows = options.max_length.has_value();
  learnt.max_length = is_stream_ ? window_of(options) : options.max_length.value_or(0);
  learnt.tokens = tokens_;
  learnt.sample_shape = column_.values->row_shape().vec();
  learnt.sample_shape.insert(learnt.sample_shape.begin(), learnt.max_length);
  make_room(learnt);
  const Column& cut = kept_rows(learnt);
  if (tokens_.empty()) {
    learn_scaling(source_, cut, training_rows, learnt);
    return;
  }
  if (is_text()) {
    std::vector<bool> used(words_.size());
    cut.for_each_block(training_rows, [&](RowSpan /*rows*/, const at::Tensor& block) {
      for (const int32_t code : values_of<int32_t>(block)) used[static_cast<size_t>(code)] = true;
    });
    std::set<std::string> seen;
    for (size_t code = 0; code < used.size(); ++code) {
      if (used[code]) seen.insert(words_[code]);
    }
    set_vocabulary({seen.begin(), seen.end()}, options.starting_from, learnt);
  } else {
    learnt.pad_token = options.pad_token.value_or(file_padding_.value_or(options.needs.pad_token.value_or(0)));
    learnt.vocabulary_size = options.vocabulary.value_or(std::max(highest_id_, learnt.pad_token) + 1);
  }
  if (!takes_one_hot(options.needs)) return;
  learnt.sample_shape.push_back(learnt.vocabulary_size);
  if (learnt.max_length * learnt.vocabulary_size > most_one_hot_inputs) {
    throw InputError(source_.file.name(), ": ", learnt.max_length, " tokens of ", learnt.vocabulary_size,
                     " kinds are too many inputs for this model. Use ", option("model", "transformer"), ", or a lower ",
                     option("max-length"), ".");
  }
}

void Sequences::require_known_ids(RowSpan rows, const Preprocessing& learnt) const {
  // Only the model knows how many tokens its own tokenizer has.
  if (highest_id_ < learnt.vocabulary_size || (source_.options.needs.has_own_tokens && !source_.options.vocabulary))
    return;
  column_.for_each_block(rows, [&](RowSpan block_rows, const at::Tensor& block) {
    const at::Tensor ids = block.to(at::kLong);
    if (ids.numel() == 0 || ids.max().item<int64_t>() < learnt.vocabulary_size) return;
    throw InputError(place(locate(column_, block_rows, ids.argmax().item<int64_t>()).first), ": the token id ",
                     ids.max().item<int64_t>(), " is outside the model's vocabulary of ", learnt.vocabulary_size, ". ",
                     source_.options.needs.has_own_tokens
                         ? "Use the model's own tokenizer."
                         : concat("Train with a larger ", option("model-option", "vocabulary=N"), "."));
  });
}

void Sequences::encode_text(RowSpan rows, const Preprocessing& learnt) {
  if (!std::exchange(encoded_, true)) {
    const std::vector<int32_t> ids = token_ids(words_, learnt);
    for (int32_t& code : values_of<int32_t>(column_.values->recipe().tensor)) code = ids[static_cast<size_t>(code)];
  }
  int64_t unknown = 0;
  const Column& cut = kept_rows(learnt);
  cut.for_each_block(rows, [&](RowSpan /*rows*/, const at::Tensor& block) {
    unknown += std::ranges::count(values_of<int32_t>(block), Preprocessing::unknown_token);
  });
  if (unknown == 0) return;
  log(Level::warning,
      concat(source_.file.name(), ": read ", counted(unknown, "token"), " that the training rows lack as unknown."));
}

bool Sequences::may_cut(const Preprocessing& learnt) const {
  const DataOptions& options = source_.options;
  const bool predicts = source_.purpose == Purpose::predict;
  if (options.max_length || (predicts && options.target == Target::next_token)) return true;
  return (learnt.cuts_rows || learnt.revision == 0) && (!predicts || options.target != Target::tags);
}

void Sequences::report_cuts(RowSpan rows, const Preprocessing& learnt) const {
  int64_t cut_rows = 0;
  int64_t cut_tokens = 0;
  for (const int64_t row : rows) {
    const int64_t lost = column_.span(row).length - kept(column_.span(row), learnt).length;
    if (lost > 0 && !may_cut(learnt)) {
      throw InputError(place(row), " has ", counted(column_.span(row).length, "token"),
                       ", and the model takes at most ", learnt.max_length, ". Split the row, train with a larger ",
                       option("max-length"), ", or cut it with ", option("max-length"), " ", learnt.max_length, ".");
    }
    cut_rows += static_cast<int64_t>(lost > 0);
    cut_tokens += lost;
  }
  if (cut_rows == 0) return;
  log(Level::warning,
      concat(source_.file.name(), ": the length limit of ", learnt.max_length, " cut ", counted(cut_tokens, "token"),
             " off ", cut_rows, " of ", counted(std::ssize(rows), "row"), "."));
}

Feed Sequences::feed(RowSpan rows, const Preprocessing& learnt) {
  const DataOptions& options = source_.options;
  const at::IntArrayRef element = at::IntArrayRef(learnt.sample_shape).slice(1);
  if (tokens_.empty() && column_.values->row_shape() != element) {
    throw InputError(source_.file.name(), " has sequences of ", column_.values->row_shape(),
                     " values, but the model takes ", element, ". Give all files one layout.");
  }
  if (tokens_ == "ids") require_known_ids(rows, learnt);
  if (is_text()) encode_text(rows, learnt);
  report_cuts(rows, learnt);

  Column cut = column_.with_spans([&](int64_t /*row*/, Span span) {
    const auto [begin, length] = kept(span, learnt);
    return Span{.begin = begin, .length = std::max<int64_t>(0, length - shift())};
  });
  const bool told_of_padding = options.needs.knows_padding || options.pad_token || is_text() || learnt.revision == 0;
  if (!told_of_padding) refuse_padding(source_.file, source_.fields.front(), cut, rows);
  Feed feed = tokens_.empty()
                  ? numeric_feed(source_, std::move(cut))
                  : Feed{.name = "x", .column = std::move(cut), .padding = static_cast<double>(learnt.pad_token)};
  feed.cut_from = column_;
  feed.mask = "mask";
  feed.length = options.needs.form == ModelNeeds::Form::numbers ? learnt.max_length : options.needs.shortest;
  if (takes_one_hot(options.needs)) {
    feed.type = options.type;
    feed.padding = 0;
    feed.one_hot = learnt.vocabulary_size;
  }
  return feed;
}

bool Sequences::fits(const Column& other) const {
  return other.is_sequences() &&
         std::ranges::equal(other.all_spans(), whole_.all_spans(), {}, &Span::length, &Span::length);
}

Column Sequences::cut_alike(const Column& other, const Preprocessing& learnt) const {
  return other.with_spans([&](int64_t row, Span span) {
    const auto [begin, length] = kept(column_.span(row), learnt);
    return Span{.begin = span.begin + begin - whole_.span(row).begin, .length = std::max<int64_t>(0, length - shift())};
  });
}

Column Sequences::next_tokens(const Preprocessing& learnt, const std::optional<Column>& labels) const {
  return cut_alike(labels.value_or(whole_), learnt).with_spans([&](int64_t /*row*/, Span span) {
    return Span{.begin = span.begin + shift(), .length = span.length};
  });
}

}  // namespace lockstep::detail
