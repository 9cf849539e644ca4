#include <algorithm>

#include <lockstep/io/features/field_choice.h>
#include <lockstep/io/features/sequences.h>
#include <lockstep/io/features/targets.h>
#include <lockstep/io/features/tokens.h>
#include <lockstep/io/preparation/hold_out.h>
#include <lockstep/io/preparation/plan.h>
#include <lockstep/runtime/memory.h>
#include <lockstep/runtime/option_names.h>

namespace lockstep::detail {
namespace {

// A file's inputs and targets, and the rows that are fit for use.
class Contents {
 public:
  Contents(const DataFile& file, const DataOptions& options, Purpose purpose, const Preprocessing& learnt)
      : file_(file), options_(options), purpose_(purpose) {
    InputSource source{.file = file, .fields = input_fields(file, learnt), .options = options, .purpose = purpose};
    inputs_ = read_inputs(source, learnt);
    constexpr double bookkeeping_bytes = 32;  // For each row: its place in the file, in its split and in the epoch.
    require_memory(bookkeeping_bytes * static_cast<double>(inputs_->rows()),
                   concat("the ", counted(inputs_->rows(), "row"), " of ", file.name()), "Use fewer.");
    MissingValues missing_values(file, inputs_->rows(), options);
    if (purpose != Purpose::predict) {
      const Names input_names = std::exchange(source.fields, label_fields(file, learnt, options));
      if (std::ranges::find_first_of(source.fields, input_names) != source.fields.end()) {
        throw InputError(file.name(), " lacks the label ", quote(learnt.label), ". Add it, or use `train predict`.");
      }
      targets_ = read_targets(source, *inputs_, learnt);
    }
    if (targets_) require_rows(targets_->rows(), "label");
    inputs_->find_missing(missing_values);
    if (targets_) targets_->find_missing(missing_values);
    for (const std::string& name : options.needs.more_inputs) add_input(name, missing_values);
    if (options.needs.keeps_padding && mask_field(file)) add_input("attention_mask", missing_values);
    usable_ = missing_values.usable_rows();
  }

  const Rows& usable_rows() const { return usable_; }
  const Inputs& inputs() const { return *inputs_; }

  void learn(RowSpan training_rows, Preprocessing& learnt) const {
    inputs_->learn(training_rows, learnt);
    if (targets_) {
      targets_->learn(training_rows, learnt);
    } else {
      learnt.outputs = c10::multiply_integers(learnt.sample_shape);
    }
  }

  Split split(const Rows& rows, const Preprocessing& learnt) {
    if (rows.empty()) return {};
    Split made{.feeds = {inputs_->feed(rows, learnt)}, .rows = to_tensor(rows)};
    if (targets_) made.feeds.push_back(targets_->feed(rows, learnt));
    if (!targets_ && purpose_ != Purpose::predict) made.feeds.front().alias = "y";
    const auto* sequences = dynamic_cast<const Sequences*>(inputs_.get());
    for (Feed feed : more_inputs_) {
      const bool has_length = feed.column.is_sequences() || !feed.column.values->row_shape().empty();
      if (sequences != nullptr && has_length && sequences->fits(feed.column.as_sequences())) {
        feed.column = sequences->cut_alike(feed.column.as_sequences(), learnt);
        feed.length = made.feeds.front().length;
      } else if (feed.column.is_sequences() && learnt.revision > 0) {
        const bool has_pad_token = options_.pad_token && feed.column.values->holds_integers();
        if (has_pad_token) feed.padding = *options_.pad_token;
        if (!has_pad_token && !has_own_mask(feed.name))
          refuse_padding(file_, *file_.find(feed.name.substr(6)), feed.column, rows);
      }
      made.feeds.push_back(std::move(feed));
    }
    return made;
  }

 private:
  // As decoder_attention_mask is for decoder_input_ids. A mask itself is rightly padded with zeros.
  bool has_own_mask(const std::string& input) const {
    const auto is_mask = [](const std::string& name) { return name.ends_with("mask"); };
    return is_mask(input) || std::ranges::any_of(options_.needs.more_inputs, is_mask);
  }

  void require_rows(int64_t count, const std::string& noun) const {
    if (count == inputs_->rows()) return;
    throw InputError(file_.name(), " has ", counted(inputs_->rows(), "row"), " of inputs, but ", counted(count, noun),
                     ". Name fields of one length.");
  }

  void add_input(const std::string& name, MissingValues& missing_values) {
    const std::optional<std::string> field = file_.find(name);
    if (!field) {
      throw InputError(file_.name(), " lacks the model's input ", quote(name), "; it has ",
                       printable(join(file_.fields())), ". Add it, or export the model without it.");
    }
    const Column column = held(file_.numbers({*field}, options_.type), options_);
    require_rows(column.rows(), concat(quote(name), " row"));
    missing_values.scan(column, {*field}, MissingValues::Role::input_number);
    const bool whole = column.values->holds_integers();
    more_inputs_.push_back({.name = concat("input/", name),
                            .column = column,
                            .type = whole ? at::kLong : options_.type,
                            .zero_missing = !whole && options_.missing == Missing::zero});
  }

  const DataFile& file_;
  const DataOptions& options_;
  Purpose purpose_;
  std::unique_ptr<Inputs> inputs_;
  std::unique_ptr<Targets> targets_;
  std::vector<Feed> more_inputs_;
  Rows usable_;
};

// Opens files, and refuses in the end a way of reading that no file had a use for.
class Opener {
 public:
  Opener(const DataOptions& options, Purpose purpose) : how_(open_options(options, purpose)) {}

  DataFilePointer open(const DataSource& source) {
    DataFilePointer file = open_source(source, how_);
    formats_.merge(file->formats({}));
    return file;
  }

  void refuse_unused_options() const {
    const auto read = [&](Format format) { return formats_.contains(format); };
    if (!read(Format::csv) &&
        (how_.read.delimiter || how_.read.decimal_mark || how_.read.header || how_.read.quoting)) {
      throw InputError(option("delimiter"), ", ", option("decimal"), ", ", option("header"), " and ", option("quotes"),
                       " are for CSV files, and none is given. Drop them.");
    }
    if (how_.read.format && !read(Format::csv) && !read(Format::json) && !read(Format::prose)) {
      throw InputError(option("format"), " is for text files, and none is given. Drop it.");
    }
  }

 private:
  OpenOptions how_;
  Formats formats_;
};

// The files of a validation or test split, if it has any. A model that is still to be built gets room for their rows.
struct HeldOutFiles {
  DataFilePointer file;
  std::optional<Contents> contents;

  HeldOutFiles(Opener& opener, const DataSource& source, const DataOptions& options, Preprocessing& learnt) {
    if (source.files.empty()) return;
    file = opener.open(source);
    contents.emplace(*file, options, Purpose::evaluate, learnt);
    if (!options.preprocessing) contents->inputs().make_room(learnt);
  }

  Split split(const Preprocessing& learnt) {
    return contents ? contents->split(contents->usable_rows(), learnt) : Split();
  }
};

void validate(const DataOptions& options) {
  if ((!options.valid.files.empty() && options.hold_out.valid_fraction > 0) ||
      (!options.test.files.empty() && options.hold_out.test_fraction > 0)) {
    throw InputError("a split has both a file and a fraction (", option("valid"), " or ", option("test"),
                     ", and its -fraction). Give one of them.");
  }
  constexpr int64_t longest = int64_t{1} << 24;
  if (options.max_length && (*options.max_length < 1 || *options.max_length > longest)) {
    throw InputError(option("max-length"), " must be from 1 to ", longest, ", but is ", *options.max_length, ".");
  }
  if (options.pad_token.value_or(0) < 0) throw InputError(option("pad-token"), " must not be negative.");
  if (!options.tokens.empty()) letters_in_token(options.tokens);
}

// What was learnt wins, so an option that asks for something else must not pass in silence.
Preprocessing inherited(const DataOptions& options) {
  if (!options.preprocessing) return {};
  const Preprocessing& learnt = *options.preprocessing;
  const auto require_same = [](const auto& asked, const auto& found, const std::string& what) {
    if (asked == found) return;
    throw InputError("the weights were trained with ", what, ' ', found, ", and not ", asked,
                     ". Use that, or take the weights alone with ", option("init-partial"), ".");
  };
  require_same(options.classes.value_or(learnt.outputs), learnt.outputs, "a class count of");
  require_same(options.max_length.value_or(learnt.max_length), learnt.max_length, option("max-length"));
  require_same(options.pad_token.value_or(learnt.pad_token), learnt.pad_token, option("pad-token"));
  if (!options.tokens.empty())
    require_same(options.tokens, learnt.tokens.empty() ? "none" : learnt.tokens, option("tokens"));
  if (options.log1p) require_same(std::string("on"), learnt.log1p ? "on" : "off", option("log1p"));
  return learnt;
}

void refuse_idle_options(const DataOptions& options, const Preprocessing& learnt) {
  if (learnt.tokens == "ids") return;
  if (options.pad_token && options.needs.more_inputs.empty())
    throw InputError(option("pad-token"), " is for rows of token ids, and these inputs are none. Drop it.");
  if (options.vocabulary && !options.needs.has_own_tokens) {
    throw InputError(option("model-option", "vocabulary"),
                     " is for rows of token ids, and these inputs are none. Drop it.");
  }
}

}  // namespace

OpenOptions open_options(const DataOptions& options, Purpose purpose) {
  OpenOptions how{.read = options.read, .expected_fields = options.inputs, .labelled = purpose != Purpose::predict};
  if (options.target == Target::next_token) how.prose = OpenOptions::Prose::one_row;
  if (purpose == Purpose::predict) {
    const std::string& tokens = options.preprocessing->tokens;
    const bool reads_text = !tokens.empty() && tokens != "ids" && tokens != "items";
    how.prose = reads_text ? OpenOptions::Prose::lines : OpenOptions::Prose::never;
    how.expected_fields = options.preprocessing->inputs;
  }
  how.labelled = how.labelled && options.target != Target::inputs && options.target != Target::next_token &&
                 options.target != Target::next_item;
  how.expected_fields.insert(how.expected_fields.end(), {"text", "sequence", "input_ids"});
  return how;
}

Plan plan_training(const DataOptions& options) {
  validate(options);
  Preprocessing learnt = inherited(options);
  const Purpose purpose = options.preprocessing ? Purpose::evaluate : Purpose::learn;
  Opener opener(options, purpose);
  const DataFilePointer file = opener.open(options.train);
  if (purpose == Purpose::learn) choose_fields(*file, options, learnt);

  Plan plan;
  if (options.target == Target::next_item) {
    plan = plan_histories(*file, options, purpose, learnt);
  } else {
    Contents contents(*file, options, purpose, learnt);
    if (contents.usable_rows().size() == 1 && file->is(Format::json, input_fields(*file, learnt).front())) {
      throw InputError(file->name(),
                       " has only one row. Write an object for each row, as with orient='records' in pandas.");
    }
    const SplitRows rows = hold_out(contents.usable_rows(), options.hold_out, *file);
    if (purpose == Purpose::learn) {
      learnt.pad_token = options.pad_token.value_or(learnt.pad_token);
      contents.learn(rows.train, learnt);
    }
    HeldOutFiles valid(opener, options.valid, options, learnt);
    HeldOutFiles test(opener, options.test, options, learnt);
    plan.train = contents.split(rows.train, learnt);
    plan.valid = valid.contents ? valid.split(learnt) : contents.split(rows.valid, learnt);
    plan.test = test.contents ? test.split(learnt) : contents.split(rows.test, learnt);
    plan.largest_rows = contents.inputs().largest_rows();
    count_overlap(plan);
  }
  opener.refuse_unused_options();
  refuse_idle_options(options, learnt);
  if (const auto longest = options.needs.longest; longest && learnt.max_length > *longest) {
    throw InputError(file->name(), " gives sequences of up to ", learnt.max_length,
                     ", and the model was exported for at most ", *longest, ". Pass ", option("max-length"), " ",
                     *longest, ", or export it for longer ones.");
  }
  plan.preprocessing = learnt.to_text();
  return plan;
}

Plan plan_prediction(const DataOptions& options) {
  Preprocessing learnt = inherited(options);
  Opener opener(options, Purpose::predict);
  const DataFilePointer file = opener.open(options.test);
  opener.refuse_unused_options();
  if (options.read.header == false && options.inputs.empty() && file->fields().size() != learnt.inputs.size()) {
    throw InputError(file->name(), " has no header and ", counted(std::ssize(file->fields()), "column"),
                     ", but the model has ", counted(std::ssize(learnt.inputs), "input"),
                     ". Say which they are, as in ", option("input", "2,3"), ".");
  }
  if (options.target == Target::next_item) return plan_histories(*file, options, Purpose::predict, learnt);
  Contents contents(*file, options, Purpose::predict, learnt);
  // An exported model's lengths are not those of its training data.
  if (options.needs.has_own_tokens && options.needs.form != ModelNeeds::Form::numbers && !options.max_length &&
      learnt.revision > 0) {
    contents.inputs().make_room(learnt);
    learnt.max_length = std::min(learnt.max_length, options.needs.longest.value_or(learnt.max_length));
  }
  return {.test = contents.split(contents.usable_rows(), learnt)};
}

}  // namespace lockstep::detail
