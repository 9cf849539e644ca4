#include <algorithm>

#include <lockstep/io/features/tokens.h>
#include <lockstep/io/preparation/option_checks.h>
#include <lockstep/runtime/option_names.h>

namespace lockstep::detail {
namespace {

void validate(const ImageOptions& images) {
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
  if (options.missing == Missing::fill && options.target == Target::inputs)
    throw InputError("an autoencoder would learn what ", option("missing", "fill"), " makes up. Use ",
                     option("missing", "drop"), ".");
  validate(options.images);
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
