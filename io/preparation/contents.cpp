#include <algorithm>

#include <lockstep/io/features/field_choice.h>
#include <lockstep/io/features/sequences.h>
#include <lockstep/io/preparation/contents.h>
#include <lockstep/io/preparation/graphs.h>
#include <lockstep/runtime/memory.h>
#include <lockstep/runtime/option_names.h>

namespace lockstep::detail {

Contents::Contents(const DataFile& file, const DataOptions& options, Purpose purpose, const Preprocessing& learnt,
                   Surveyor& surveyor)
    : file_(file), options_(options), purpose_(purpose) {
  if (learnt.revision == 0 || options.label_case == LabelCase::two_classes) group_names_ = GroupNames::exact;
  const bool are_graphs = options.needs.form == ModelNeeds::Form::graphs;
  InputSource source{.file = file,
                     .fields = are_graphs ? Names() : input_fields(file, learnt),
                     .options = options,
                     .purpose = purpose,
                     .surveyor = surveyor,
                     .likely_training_rows = std::bind_front(&Contents::likely_training_rows, this)};
  inputs_ = are_graphs ? graph_inputs(source) : read_inputs(source, learnt);
  constexpr double bookkeeping_bytes =
      48;  // For each row: its hash, and its place in the file, its split and the epoch.
  require_memory(bookkeeping_bytes * static_cast<double>(inputs_->rows()),
                 concat("the ", counted(inputs_->rows(), "row"), " of ", file.name()), "Use fewer.");
  if (learnt.window > 0) timeline_.emplace(file, inputs_->rows(), learnt);
  MissingValues missing_values(file, inputs_->rows(), options);
  if (purpose != Purpose::predict) {
    const Names input_names = std::exchange(source.fields, label_fields(file, learnt, options));
    if (!timeline_ && std::ranges::find_first_of(source.fields, input_names) != source.fields.end()) {
      throw InputError(file.name(), " lacks the label ", quote(learnt.label), ". Add it, or use `train predict`.");
    }
    targets_ = are_graphs ? graph_targets(source, *inputs_) : read_targets(source, *inputs_, learnt);
  }
  if (targets_) require_rows(targets_->rows(), "label");
  inputs_->find_missing(missing_values);
  if (targets_) targets_->find_missing(missing_values);
  for (const std::string& name : options.needs.more_inputs) add_input(name, source, missing_values);
  if (options.needs.keeps_padding && mask_field(file)) add_input("attention_mask", source, missing_values);
  usable_ = missing_values.usable_rows();
}

SplitRows Contents::divide(Rows rows) const {
  return timeline_ ? timeline_->hold_out(rows, options_.hold_out, group_names_)
                   : detail::hold_out(std::move(rows), options_.hold_out, file_, group_names_);
}

RowSpan Contents::likely_training_rows(int64_t rows) try {
  if (!of_all_rows_) of_all_rows_ = divide(first_rows(rows));
  return of_all_rows_->train;
} catch (const InputError&) {  // It comes again, after those of the rows themselves.
  return {};
}

SplitRows Contents::hold_out() {
  std::optional<SplitRows> known = std::exchange(of_all_rows_, std::nullopt);
  return known && std::ssize(usable_) == inputs_->rows() ? std::move(*known) : divide(usable_);
}

void Contents::learn(RowSpan training_rows, Preprocessing& learnt) const {
  inputs_->learn(training_rows, learnt);
  if (targets_) {
    targets_->learn(training_rows, learnt);
  } else {
    learnt.outputs = c10::multiply_integers(learnt.sample_shape);
  }
}

Split Contents::split(const Rows& rows, const Preprocessing& learnt) {
  if (rows.empty()) return {};
  Split made{.feeds = {inputs_->feed(rows, learnt)}, .rows = to_tensor(rows)};
  std::ranges::move(inputs_->more_feeds(rows, learnt), std::back_inserter(made.feeds));
  if (targets_) made.feeds.push_back(targets_->feed(rows, learnt));
  if (!targets_ && purpose_ != Purpose::predict) made.feeds.front().alias = "y";
  const auto* sequences = dynamic_cast<const Sequences*>(inputs_.get());
  for (Feed feed : more_inputs_) {
    const bool has_length = feed.column.is_sequences() || !feed.column.values->row_shape().empty();
    if (sequences != nullptr && has_length && sequences->fits(feed.column.as_sequences())) {
      feed.cut_from = feed.column;
      feed.column = sequences->cut_alike(feed.column.as_sequences(), learnt);
      feed.length = made.feeds.front().length;
    } else if (feed.column.is_sequences() && learnt.revision > 0) {
      const bool has_pad_token = options_.pad_token && feed.column.values->holds_integers();
      if (has_pad_token) feed.padding = static_cast<double>(*options_.pad_token);
      if (!has_pad_token && !has_own_mask(feed.name))
        refuse_padding(file_, *file_.find(feed.name.substr(6)), feed.column, rows);
    }
    made.feeds.push_back(std::move(feed));
  }
  if (!timeline_) return made;
  if (std::ranges::any_of(made.feeds, [](const Feed& feed) { return feed.column.is_sequences(); })) {
    throw InputError(file_.name(), ": ", option("window"), " needs numbers or categories in each row. Name those with ",
                     option("input"), ".");
  }
  timeline_->lay_windows(made, usable_, targets_ != nullptr);
  return made;
}

// As decoder_attention_mask is for decoder_input_ids. A mask itself is rightly padded with zeros.
bool Contents::has_own_mask(const std::string& input) const {
  const auto is_mask = [](const std::string& name) { return name.ends_with("mask"); };
  return is_mask(input) || std::ranges::any_of(options_.needs.more_inputs, is_mask);
}

void Contents::require_rows(int64_t count, const std::string& noun) const {
  if (count == inputs_->rows()) return;
  throw InputError(file_.name(), " has ", counted(inputs_->rows(), "row"), " of inputs, but ", counted(count, noun),
                   ". Name fields of one length.");
}

void Contents::add_input(const std::string& name, const InputSource& source, MissingValues& missing_values) {
  const std::optional<std::string> field = file_.find(name);
  if (!field) {
    throw InputError(file_.name(), " lacks the model's input ", quote(name), "; it has ",
                     printable(join(file_.fields())), ". Add it, or export the model without it.");
  }
  const Column column = held(file_.numbers({*field}, options_.type), options_);
  require_rows(column.rows(), concat(quote(name), " row"));
  using Role = MissingValues::Role;
  missing_values.scan(column, source.survey(column), {*field},
                      options_.missing == Missing::fill ? Role::other : Role::input_number);
  const bool whole = column.values->holds_integers();
  more_inputs_.push_back({.name = concat("input/", name),
                          .column = column,
                          .type = whole ? at::kLong : options_.type,
                          .zero_missing = !whole && options_.missing == Missing::zero});
}

}  // namespace lockstep::detail
