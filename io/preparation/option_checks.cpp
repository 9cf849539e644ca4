#include <algorithm>

#include <lockstep/io/features/tokens.h>
#include <lockstep/io/preparation/option_checks.h>
#include <lockstep/runtime/option_names.h>

namespace lockstep::detail {
namespace {

void validate_images(const ImageOptions& images) {
  const auto require = [](bool holds, const char* name, const char* range) {
    if (!holds) throw InputError(option(name), " must be ", range, ".");
  };
  require(images.size.value_or(1) >= 1 && images.size.value_or(1) <= 4096, "image-size", "from 1 to 4,096");
  require(images.crop == 0 || (images.crop.value_or(1) >= 0.5 && images.crop.value_or(1) <= 1), "image-crop",
          "from 0.5 to 1, or none");
  require(images.workers.value_or(1) >= 1 && images.workers.value_or(1) <= 1024, "workers", "from 1 to 1,024");
  const auto& [mean, deviation] = images.scaling;
  if (mean.empty() && deviation.empty()) return;
  require(mean.size() == 3, "image-mean", "three numbers, for red, green and blue");
  require(deviation.size() == 3 && std::ranges::min(deviation) > 0, "image-deviation", "three numbers above 0");
}

void validate_series(const DataOptions& options) {
  const SeriesOptions& series = options.series;
  constexpr int64_t longest = int64_t{1} << 24;
  const auto in_range = [](const std::optional<int64_t>& rows) {
    return rows.value_or(1) >= 1 && rows.value_or(1) <= longest;
  };
  if (!in_range(series.window) || !in_range(series.horizon))
    throw InputError(option("window"), " and ", option("horizon"), " must be from 1 to ", with_commas(longest), ".");
  if (!series.window) return;
  const bool has_classes = options.target == Target::classes && series.horizon.value_or(1) == 1;
  if ((options.target != Target::values && !has_classes) || options.needs.form == ModelNeeds::Form::graphs ||
      options.needs.form == ModelNeeds::Form::token_ids) {
    throw InputError(option("window"), " gives a model rows of numbers, for ", option("task", "regress"),
                     ", or for the class of the one next row. Change the task, the horizon or the model.");
  }
  if (options.max_length || !options.tokens.empty() || options.normalize == Normalize::per_sample) {
    throw InputError(option("window"), " takes no ", option("max-length"), ", ", option("tokens"), " or ",
                     option("normalize", "per-sample"), ". Drop that.");
  }
  const HoldOut& how = options.hold_out;
  const bool holds_out = how.valid_fraction > 0 || how.test_fraction > 0 || how.folds > 0;
  if (holds_out && how.method != HoldOut::Method::group && (how.method != HoldOut::Method::tail || how.folds > 0)) {
    throw InputError("a series would be trained on the future of its held-out rows. Hold out the latest with ",
                     option("split", "tail"), " and no ", option("fold"), ", or whole series with ",
                     option("split", "group:FIELD"), ".");
  }
}

}  // namespace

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
  if (options.missing == Missing::fill && options.target == Target::inputs) {
    throw InputError("an autoencoder would learn what ", option("missing", "fill"), " makes up. Use ",
                     option("missing", "drop"), ".");
  }
  const HoldOut& how = options.hold_out;
  if ((how.fold != 0 || how.folds != 0) &&
      (how.folds < 2 || how.folds > 1'000'000 || how.fold < 1 || how.fold > how.folds))
    throw InputError(option("fold"), " must be as in 2/5: the part from 1, and then a count of 2 or more.");
  if (how.folds > 0 && (how.valid_fraction > 0 || !options.valid.files.empty()))
    throw InputError(option("fold"), " chooses the validation rows. Drop ", option("valid"), " and its fraction.");
  validate_images(options.images);
  validate_series(options);
}

// What was learnt wins, so an option that asks for something else must not pass in silence.
Preprocessing inherit(DataOptions& options) {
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
  if (options.missing == Missing::fill)
    require_same(std::string("fill"), learnt.fills_gaps ? "fill" : "other than fill", option("missing"));
  if (learnt.fills_gaps && options.missing == Missing::zero)
    require_same(std::string("zero"), "fill", option("missing"));
  if (learnt.fills_gaps && options.missing == Missing::refuse) options.missing = Missing::fill;
  require_same(options.series.window.value_or(learnt.window), learnt.window, option("window"));
  require_same(options.series.horizon.value_or(learnt.horizon), learnt.horizon, option("horizon"));
  if (learnt.window > 0) {
    options.series.window = learnt.window;
    options.series.horizon = learnt.horizon;
    validate_series(options);
  }
  const ImageOptions& images = options.images;
  require_same(images.size.value_or(learnt.image.size), learnt.image.size, option("image-size"));
  require_same(images.crop.value_or(learnt.image.crop), learnt.image.crop, option("image-crop"));
  const auto filter = [](bool bicubic) { return std::string(bicubic ? "bicubic" : "bilinear"); };
  require_same(filter(images.bicubic.value_or(learnt.image.bicubic)), filter(learnt.image.bicubic),
               option("image-filter"));
  if (!images.scaling.mean.empty()) {
    require_same(join(images.scaling.mean, ","), join(learnt.scaling.mean, ","), option("image-mean"));
    require_same(join(images.scaling.deviation, ","), join(learnt.scaling.deviation, ","), option("image-deviation"));
  }
  for (const std::string& name : options.categorical) {
    const auto is_it = [&](const Category& each) {
      return lowercase(learnt.inputs.at(static_cast<size_t>(each.input))) == lowercase(name);
    };
    require_same(std::string("a category"),
                 std::ranges::any_of(learnt.categories, is_it) ? "a category" : "no category", quote(name) + " as");
  }
  return learnt;
}

void refuse_idle_options(const DataOptions& options, const Preprocessing& learnt) {
  const ImageOptions& images = options.images;
  if (learnt.image.size == 0 && (images.size || images.crop || images.bicubic || !images.scaling.mean.empty() ||
                                 images.random_crop || images.random_flip || images.workers)) {
    throw InputError(
        option("augment"), ", ", option("workers"), ", ", option("image-size"),
        " and the other options of images are for JPEG and PNG files, and these inputs are none. Drop them.");
  }
  if (learnt.window == 0 &&
      (options.series.horizon || !options.series.series.empty() || !options.series.time.empty())) {
    throw InputError(option("horizon"), ", ", option("series"), " and ", option("time"), " need ", option("window"),
                     ". Add it, or drop them.");
  }
  if (!options.categorical.empty() && learnt.categories.empty())
    throw InputError(option("categorical"), " has no effect on this task. Drop it.");
  if (learnt.tokens == "ids") return;
  if (options.pad_token && options.needs.more_inputs.empty())
    throw InputError(option("pad-token"), " is for rows of token ids, and these inputs are none. Drop it.");
  if (options.vocabulary && !options.needs.has_own_tokens) {
    throw InputError(option("model-option", "vocabulary"),
                     " is for rows of token ids, and these inputs are none. Drop it.");
  }
}

}  // namespace lockstep::detail
