#include <algorithm>
#include <cmath>
#include <memory>

#include <glob.h>

#include <lockstep/cli/options/data_options.h>
#include <lockstep/cli/options/training_options.h>

namespace lockstep::cli {
namespace {

HoldOut hold_out(Options& options) {
  using Method = HoldOut::Method;
  if (!options.given("train")) {
    options.assume("split", "every-nth");
    if (!options.given("test")) options.assume("test-fraction", "0.2");
  }
  HoldOut chosen{.valid_fraction = options.number("valid-fraction"),
                 .test_fraction = options.number("test-fraction"),
                 .seed = static_cast<uint64_t>(options.integer("seed"))};
  if (options.given("fold")) {
    const std::vector<std::string> parts = split(options.text("fold"), '/');
    if (parts.size() != 2 || !parse_integer(parts[0]) || parse_integer(parts[1]) < 2)
      options.refuse("fold", "as in 2/5");
    chosen.fold = *parse_integer(parts[0]);
    chosen.folds = *parse_integer(parts[1]);
  }
  if (chosen.valid_fraction == 0 && chosen.test_fraction == 0 && chosen.folds == 0) return chosen;
  if (options.given("window")) options.assume("split", "tail");
  const std::string how = options.text("split");
  constexpr std::string_view group = "group:";
  if (how.starts_with(group)) chosen.group_field = how.substr(group.size());
  chosen.method = how.starts_with(group) ? Method::group
                                         : options.choice<Method>("split", {{"random", Method::random},
                                                                            {"every-nth", Method::every_nth},
                                                                            {"tail", Method::tail},
                                                                            {"group:FIELD", Method::group}});
  return chosen;
}

ReadOptions read_options(Options& options) {
  ReadOptions chosen{
      .format = options.choice<std::optional<TextFormat>>(
          "format", {{"auto", {}}, {"csv", TextFormat::csv}, {"json", TextFormat::json}, {"text", TextFormat::plain}}),
      .decimal_mark = options.choice<std::optional<char>>("decimal", {{"auto", {}}, {"point", '.'}, {"comma", ','}})};
  if (options.text("header") != "auto") chosen.header = options.flag("header");
  if (options.given("quotes")) chosen.quoting = options.flag("quotes");
  chosen.encoding = options.text("encoding");
  options.respell("delimiter", {"\t", "\\t"}, "tab");
  const std::string delimiter = options.text("delimiter");
  if (delimiter == "auto") return chosen;
  if (delimiter != "tab" && (delimiter.size() != 1 || delimiter == "\"" || delimiter != printable(delimiter))) {
    options.refuse("delimiter", "one character, or tab");
  }
  chosen.delimiter = delimiter == "tab" ? '\t' : delimiter.front();
  return chosen;
}

std::vector<double> numbers_of(Options& options, const std::string& name) {
  std::vector<double> numbers;
  for (const std::string& part : split(options.text(name))) {
    const std::optional<double> number = parse_number(part);
    if (!number || !std::isfinite(*number)) options.refuse(name, "numbers with commas between them");
    numbers.push_back(*number);
  }
  return numbers;
}

void read_image_options(Options& options, ImageOptions& images) {
  images.size = options.optional_integer("image-size");
  if (options.given("image-crop")) images.crop = options.optional_number("image-crop", "none").value_or(0);
  if (options.given("image-filter"))
    images.bicubic = options.choice<bool>("image-filter", {{"bilinear", false}, {"bicubic", true}});
  images.scaling = {.mean = numbers_of(options, "image-mean"), .deviation = numbers_of(options, "image-deviation")};
  if (!images.scaling.mean.empty()) {
    options.assume("normalize", "standard");
    if (options.text("normalize") != "standard") options.refuse("normalize", "standard, with --image-mean");
  }
  for (const std::string& name : split(options.text("augment"))) {
    if (name != "crop" && name != "flip" && name != "none") options.refuse("augment", "crop, flip, both or none");
    images.random_crop = images.random_crop || name == "crop";
    images.random_flip = images.random_flip || name == "flip";
  }
}

DataSource source(Options& options, const std::string& split) {
  DataSource chosen{.files = files_of(options, split)};
  if (!chosen.files.empty()) chosen.label_files = files_of(options, split + "-labels");
  return chosen;
}

// In the order of their bytes, whatever the locale.
std::vector<std::string> matches_of(const std::string& pattern) {
  glob_t found{};
  const std::unique_ptr<glob_t, decltype(&globfree)> owner(&found, globfree);
  if (std::filesystem::exists(pattern) || glob(pattern.c_str(), GLOB_NOSORT, nullptr, &found) != 0) return {pattern};
  std::vector<std::string> names(found.gl_pathv, found.gl_pathv + found.gl_pathc);
  std::ranges::sort(names);
  return names;
}

}  // namespace

std::vector<std::filesystem::path> files_of(Options& options, const std::string& name) {
  std::vector<std::filesystem::path> files;
  std::string resolved;
  for (const Given& each : options.repeated(name)) {
    for (const std::string& match : matches_of(each.text)) {
      files.emplace_back(match);
      resolved += std::filesystem::absolute(match).string() + '\n';
    }
  }
  if (files.size() == 1) resolved.pop_back();
  if (!files.empty()) options.resolve(name, resolved);
  return files;
}

DataOptions reading_options(Options& options) {
  const bool all = options.text("input") == "all";
  return {
      .read = read_options(options),
      .inputs = split(all ? "" : options.text("input")),
      .all_inputs = all,
      .ignored = split(options.text("ignore")),
      .images = {.workers = options.optional_integer("workers")},
      .missing = options.choice<Missing>(
          "missing",
          {{"refuse", Missing::refuse}, {"drop", Missing::drop_row}, {"zero", Missing::zero}, {"fill", Missing::fill}}),
      .type = storage_type(chosen_precision(options)),
      .in_memory_bytes = options.text("in-memory") == "0" ? 0 : options.bytes("in-memory"),
      .cache = options.path("cache")};
}

DataOptions data_options(Options& options, const TaskKind& task) {
  DataOptions chosen = reading_options(options);
  chosen.train = source(options, "train");
  chosen.valid = source(options, "valid");
  chosen.test = source(options, "test");
  chosen.hold_out = hold_out(options);
  chosen.series = {.window = options.optional_integer("window"),
                   .horizon = options.optional_integer("horizon"),
                   .series = options.text("series"),
                   .time = options.text("time")};
  chosen.label = options.text("label");
  chosen.target = task.target;
  if (options.given("label-case")) {
    chosen.label_case =
        options.choice<LabelCase>("label-case", {{"ignore", LabelCase::one_class}, {"keep", LabelCase::two_classes}});
  }
  if (options.text("tokens") != "auto") chosen.tokens = options.text("tokens");
  chosen.max_length = options.optional_integer("max-length");
  chosen.pad_token = options.optional_integer("pad-token");
  chosen.categorical = split(options.text("categorical"));
  read_image_options(options, chosen.images);
  read_scaling(options, chosen);
  return chosen;
}

void read_scaling(Options& options, DataOptions& data) {
  data.log1p = options.flag("log1p");
  data.normalize = options.choice<Normalize>(
      "normalize",
      {{"standard", Normalize::standard}, {"per-sample", Normalize::per_sample}, {"none", Normalize::none}});
}

}  // namespace lockstep::cli
