#include <algorithm>

#include <lockstep/io/features/field_choice.h>
#include <lockstep/io/preparation/contents.h>
#include <lockstep/io/preparation/option_checks.h>
#include <lockstep/io/preparation/plan.h>
#include <lockstep/runtime/option_names.h>

namespace lockstep::detail {
namespace {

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

  HeldOutFiles(Opener& opener, const DataSource& source, const DataOptions& options, Preprocessing& learnt,
               Surveyor& surveyor) {
    if (source.files.empty()) return;
    file = opener.open(source);
    contents.emplace(*file, options, Purpose::evaluate, learnt, surveyor);
    if (!options.preprocessing) contents->inputs().make_room(learnt);
  }

  Split split(const Preprocessing& learnt) {
    return contents ? contents->split(contents->usable_rows(), learnt) : Split();
  }
};

// A series is prepared row by row, whatever the model makes of its windows.
Preprocessing inherit_for_rows(DataOptions& options) {
  validate(options);
  Preprocessing learnt = for_rows(inherit(options));
  if (!options.series.window) return learnt;
  options.needs.form = ModelNeeds::Form::numbers;
  options.needs.embeds_categories = options.needs.keeps_target_shape = options.needs.has_free_sizes = false;
  if (options.starting_from) options.starting_from = for_rows(*options.starting_from);
  return learnt;
}

std::vector<int64_t> count_classes(const Split& split, int64_t classes) {
  std::vector<int64_t> counts(static_cast<size_t>(classes));
  const Column& labels = std::ranges::find(split.feeds, "y", &Feed::name)->column;
  const Windows& windows = split.windows;
  const at::Tensor rows = windows.length > 0 ? windows.order.index_select(0, split.rows + windows.length) : split.rows;
  labels.for_each_block(values_of<int64_t>(rows), [&](RowSpan /*rows*/, const at::Tensor& block) {
    const at::Tensor wide = block.to(at::kLong);
    for (const int64_t label : values_of<int64_t>(wide)) {
      if (label >= 0 && label < classes) ++counts[static_cast<size_t>(label)];
    }
  });
  return counts;
}

std::vector<Names> carried_columns(const DataFile& file, const DataOptions& options, const Preprocessing& learnt) {
  Names fields;
  for (const std::string& name : options.ignored) {
    if (const std::optional<std::string> field = file.find(name)) fields.push_back(*field);
  }
  for (const std::string& name : {learnt.series, learnt.time}) {
    if (!name.empty()) fields.push_back(file.find(name).value());
  }
  const std::string image = learnt.image.size > 0 ? input_fields(file, learnt).front() : "";
  if (!image.empty() && file.kind(image) == FieldKind::text) fields.push_back(image);
  std::vector<Names> columns;
  for (const std::string& field : fields) {
    Names& column = columns.emplace_back(file.as_written(field));
    column.insert(column.begin(), field);
  }
  return columns;
}

}  // namespace

OpenOptions open_options(const DataOptions& options, Purpose purpose) {
  OpenOptions how{.read = options.read,
                  .expected_fields = options.inputs,
                  .labelled = purpose != Purpose::predict,
                  .in_memory_bytes = options.in_memory_bytes,
                  .cache = Cache(options.cache)};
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

Plan plan_training(DataOptions options, Surveyor& surveyor) {
  Preprocessing learnt = inherit_for_rows(options);
  const Purpose purpose = options.preprocessing ? Purpose::evaluate : Purpose::learn;
  Opener opener(options, purpose);
  const DataFilePointer file = opener.open(options.train);
  if (purpose == Purpose::learn && options.series.window) choose_series_fields(*file, options, learnt);
  if (purpose == Purpose::learn) choose_fields(*file, options, learnt);

  Plan plan;
  if (options.target == Target::next_item) {
    plan = plan_histories(*file, options, purpose, learnt);
  } else {
    Contents contents(*file, options, purpose, learnt, surveyor);
    if (contents.usable_rows().size() == 1 && !learnt.inputs.empty() &&
        file->is(Format::json, input_fields(*file, learnt).front())) {
      throw InputError(file->name(),
                       " has only one row. Write an object for each row, as with orient='records' in pandas.");
    }
    const SplitRows rows = contents.hold_out();
    if (purpose == Purpose::learn) {
      learnt.pad_token = options.pad_token.value_or(learnt.pad_token);
      contents.learn(rows.train, learnt);
    }
    HeldOutFiles valid(opener, options.valid, options, learnt, surveyor);
    HeldOutFiles test(opener, options.test, options, learnt, surveyor);
    plan.train = contents.split(rows.train, learnt);
    plan.valid = valid.contents ? valid.split(learnt) : contents.split(rows.valid, learnt);
    plan.test = test.contents ? test.split(learnt) : contents.split(rows.test, learnt);
    plan.largest_rows = contents.inputs().largest_rows();
    plan.train.augmentation = {.crop = options.images.random_crop, .flip = options.images.random_flip};
    if (options.count_classes) plan.class_counts = count_classes(plan.train, learnt.outputs);
  }
  take_fingerprints(plan, surveyor, options.target != Target::next_item && learnt.window == 0);
  opener.refuse_unused_options();
  refuse_idle_options(options, learnt);
  if (const auto longest = options.needs.longest; longest && learnt.max_length > *longest) {
    throw InputError(file->name(), " gives sequences of up to ", learnt.max_length,
                     ", and the model was exported for at most ", *longest, ". Pass ", option("max-length"), " ",
                     *longest, ", or export it for longer ones.");
  }
  plan.preprocessing = for_windows(learnt).to_text();
  return plan;
}

Plan plan_prediction(DataOptions options, Surveyor& surveyor) {
  Preprocessing learnt = inherit_for_rows(options);
  Opener opener(options, Purpose::predict);
  const DataFilePointer file = opener.open(options.test);
  opener.refuse_unused_options();
  if (options.read.header == false && options.inputs.empty() && file->fields().size() != learnt.inputs.size()) {
    throw InputError(file->name(), " has no header and ", counted(std::ssize(file->fields()), "column"),
                     ", but the model has ", counted(std::ssize(learnt.inputs), "input"),
                     ". Say which they are, as in ", option("input", "2,3"), ".");
  }
  if (options.target == Target::next_item) return plan_histories(*file, options, Purpose::predict, learnt);
  Contents contents(*file, options, Purpose::predict, learnt, surveyor);
  // An exported model's lengths are not those of its training data.
  if (options.needs.has_own_tokens && learnt.max_length > 0 && !options.max_length && learnt.revision > 0) {
    contents.inputs().make_room(learnt);
    learnt.max_length = std::min(learnt.max_length, options.needs.longest.value_or(learnt.max_length));
  }
  return {.test = contents.split(contents.usable_rows(), learnt), .carried = carried_columns(*file, options, learnt)};
}

}  // namespace lockstep::detail
