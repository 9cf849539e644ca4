#include <algorithm>

#include <lockstep/io/features/field_choice.h>
#include <lockstep/runtime/log.h>
#include <lockstep/runtime/option_names.h>

namespace lockstep::detail {
namespace {

Names require_all(const DataFile& file, const Names& names, const std::string& flag) {
  Names fields;
  for (const std::string& name : names) fields.push_back(file.require(name, flag));
  return fields;
}

std::optional<std::string> first_found(const DataFile& file, std::initializer_list<const char*> names) {
  for (const char* name : names) {
    if (auto found = file.find(name)) return found;
  }
  return std::nullopt;
}

std::optional<std::string> usual_label(const DataFile& file, Target target) {
  if (const Names apart = file.label_file_fields(); apart.size() == 1) return apart.front();
  if (target == Target::next_token) return file.find("labels");
  auto found = first_found(file, {"label", "labels"});
  // Beside an `x` that is to be rebuilt, `y` may be a coordinate.
  if (!found && (target != Target::inputs || !file.find("x"))) found = file.find("y");
  return found || target != Target::tags ? found : first_found(file, {"tags", "ner_tags"});
}

// Another column that could as well be the label would become an input, and give the answer away.
void refuse_rival_label(const DataFile& file, const DataOptions& options, const std::string& label) {
  if ((!file.is_table() && !file.is(Format::arrow)) || !file.label_file_fields().empty() ||
      options.target == Target::inputs || options.target == Target::next_token)
    return;
  Names rivals{"label", "labels", "target", "targets", "class"};
  if (lowercase(label) == "y") rivals.emplace_back("z");
  const Names ignored = require_all(file, options.ignored, option("ignore"));
  for (const std::string& name : rivals) {
    const std::optional<std::string> rival = file.find(name);
    if (!rival || *rival == label || std::ranges::count(ignored, *rival) > 0) continue;
    throw InputError(file.name(), " has both ", quote(label), " and ", quote(*rival),
                     ", so it is unclear which column ", "is the label. Name it with ", option("label"), ".");
  }
}

Names named_labels(const DataFile& file, const std::string& named, Target target) {
  const bool may_be_several = target == Target::values || target == Target::label_sets;
  return require_all(file, may_be_several && !file.find(named) ? split(named) : Names{named}, option("label"));
}

Names choose_labels(const DataFile& file, const DataOptions& options) {
  if (!options.label.empty()) return named_labels(file, options.label, options.target);
  if (const auto found = usual_label(file, options.target)) {
    refuse_rival_label(file, options, *found);
    return {*found};
  }
  if (options.target == Target::next_token || options.target == Target::inputs) return {};
  if (options.series.window) {
    const Names others = file.default_inputs(require_all(file, options.ignored, option("ignore")));
    if (others.size() == 1) return others;
  }
  if (file.nameless_field() && !file.is(Format::images)) {
    throw InputError(file.name(), " has no file of labels. Name it with ", option("train-labels"), ", ",
                     option("valid-labels"), " or ", option("test-labels"), ".");
  }
  return {file.require("label", option("label"))};
}

Names event_fields(const DataFile& file, const DataOptions& options) {
  if (!options.label.empty())
    throw InputError(option("label"), " has no effect with ", option("task", "next-item"), ". Drop it.");
  if (options.inputs.size() == 3) return require_all(file, options.inputs, option("input", "USER,ITEM,TIME"));
  const auto user = first_found(file, {"user", "user_id", "userid"});
  const auto item = first_found(file, {"item", "item_id", "itemid", "movieid", "movie_id", "product_id"});
  const auto time = first_found(file, {"timestamp", "time", "datetime", "date"});
  if (options.inputs.empty() && user && item && time) return {*user, *item, *time};
  throw InputError(file.name(), ": ", option("task", "next-item"),
                   " needs the columns of the user, the item and the time. Name them ", "with ",
                   option("input", "USER,ITEM,TIME"), ". The file has ", printable(join(file.fields())), ".");
}

Names without_ids(const DataFile& file, Names inputs, const Names& categorical) {
  Names doubtful = inputs;
  for (const std::string& field : categorical) std::erase(doubtful, field);
  const auto [certain, possible] = file.id_columns(doubtful);
  std::erase_if(inputs, [&](const std::string& field) { return std::ranges::count(certain, field) > 0; });
  if (!possible.empty() && inputs.size() > 1) {
    throw InputError(file.name(), ": ", quote(join(possible, ",")),
                     " may be an id, which would give the labels away, or a ", "feature. Leave ids out with ",
                     option("ignore", "NAMES"), ", or name the features with ", option("input", "NAMES"), "; ",
                     option("input", "all"), " ", "takes every column that is not ignored.");
  }
  if (!certain.empty())
    log(Level::info, concat(file.name(), ": ", quote(join(certain, ",")), " identifies the rows, and is no input."));
  return inputs;
}

Names choose_inputs(const DataFile& file, const DataOptions& options, Names taken) {
  const ModelNeeds& needs = options.needs;
  if (needs.form == ModelNeeds::Form::graphs) return needs.graph_inputs;
  // The label's past is an input.
  if (options.series.window) taken.clear();
  if (!options.inputs.empty()) {
    Names inputs = require_all(file, options.inputs, option("input"));
    const auto leak = std::ranges::find_first_of(inputs, taken);
    if (leak != inputs.end() && options.target != Target::inputs) {
      throw InputError(quote(*leak), " is the label. Take it out of ", option("input"), ".");
    }
    return inputs;
  }
  // A table's column `x` is as likely to be one of several coordinates.
  const auto by_name = needs.main_input.empty() ? std::nullopt : file.find(needs.main_input);
  if (by_name && (!needs.more_inputs.empty() || lowercase(*by_name) != "x")) return {*by_name};
  if (!needs.more_inputs.empty()) {
    throw InputError(file.name(), " lacks the model's input ", quote(needs.main_input), "; it has ",
                     printable(join(file.fields())), ". Rename a field, or name it with ", option("input"), ".");
  }
  if (const auto group = file.find(options.hold_out.group_field)) taken.push_back(*group);
  if (const auto mask = needs.form == ModelNeeds::Form::numbers ? std::nullopt : mask_field(file))
    taken.push_back(*mask);
  std::ranges::copy(require_all(file, options.ignored, option("ignore")), std::back_inserter(taken));
  Names inputs = file.default_inputs(taken);
  if (!options.all_inputs && inputs.size() > 1)
    inputs = without_ids(file, std::move(inputs), require_all(file, options.categorical, option("categorical")));
  if (inputs.empty())
    throw InputError(file.name(), " has no field besides the label. Check ", option("delimiter"), ".");
  return inputs;
}

}  // namespace

void choose_fields(const DataFile& file, const DataOptions& options, Preprocessing& learnt) {
  if (!options.ignored.empty() && (!options.inputs.empty() || options.target == Target::next_item)) {
    throw InputError(option("ignore"), " has no effect where the inputs are named, or with ",
                     option("task", "next-item"), ". Drop it.");
  }
  if (options.target == Target::next_item) {
    learnt.inputs = event_fields(file, options);
    return;
  }
  const Names labels = choose_labels(file, options);
  if (options.target != Target::inputs) learnt.label = join(labels, ",");
  learnt.inputs = choose_inputs(file, options, labels);
  if (options.starting_from && std::ranges::is_permutation(learnt.inputs, options.starting_from->inputs)) {
    learnt.inputs = options.starting_from->inputs;
  }
}

Names input_fields(const DataFile& file, const Preprocessing& learnt) {
  if (const auto only = file.nameless_field()) return {*only};
  Names fields;
  for (const std::string& name : learnt.inputs) {
    const std::optional<std::string> field = file.find(name);
    if (!field) {
      throw InputError(file.name(), " lacks the model's input ", quote(name), ". ", suggestion(name, file.fields()),
                       "Give it the fields of the training data, or name others with ", option("input"), ".");
    }
    fields.push_back(*field);
  }
  return fields;
}

Names label_fields(const DataFile& file, const Preprocessing& learnt, const DataOptions& options) {
  if (learnt.label.empty()) return {};
  // A file of labels has a name of its own for its field, whatever the training file had.
  if (const Names apart = file.label_file_fields(); apart.size() == 1) return apart;
  const bool all_there =
      std::ranges::all_of(split(learnt.label), [&](const auto& name) { return file.find(name).has_value(); });
  if (all_there || file.find(learnt.label)) return named_labels(file, learnt.label, options.target);
  // The caller refuses an input that stands in for the label, with a message that is more to the point.
  const std::optional<std::string> usual = usual_label(file, options.target);
  if (usual && std::ranges::count(learnt.inputs, *usual) > 0) return {*usual};
  return choose_labels(file, {.label = options.label, .target = options.target});
}

std::optional<std::string> mask_field(const DataFile& file) { return file.find("attention_mask"); }

}  // namespace lockstep::detail
