#include <algorithm>

#include <lockstep/io/features/inputs.h>
#include <lockstep/io/modules/modules.h>
#include <lockstep/runtime/option_names.h>

namespace lockstep::detail {
namespace {

void refuse_what_is_not_for_images(const InputSource& source) {
  const DataOptions& options = source.options;
  const auto refuse = [&](bool is_given, const std::string& what) {
    if (is_given) throw InputError(source.file.name(), " holds images, which are not for ", what, ". Change that.");
  };
  refuse(options.needs.form != ModelNeeds::Form::numbers, concat("this ", option("model"), " of sequences"));
  refuse(options.max_length.has_value(), option("max-length"));
  refuse(options.log1p, option("log1p"));
  refuse(options.normalize == Normalize::per_sample, option("normalize", "per-sample"));
  refuse(options.missing == Missing::zero, option("missing", "zero"));
  refuse(options.missing == Missing::fill, option("missing", "fill"));
}

class ImageInputs final : public Inputs {
 public:
  explicit ImageInputs(InputSource source) : source_(std::move(source)) {
    refuse_what_is_not_for_images(source_);
    image_decoder();  // Says so if there is none.
    if (source_.fields.size() > 1 || !source_.file.holds_images(field())) {
      throw InputError(source_.file.name(), ": ", quote(field()), " holds no images, and the model takes those. Name ",
                       "their column with ", option("input"), ".");
    }
    column_ = held(source_.file.images(field()), source_.options);
  }

  int64_t rows() const override { return column_.rows(); }

  void find_missing(MissingValues& missing_values) override {
    const Survey& survey = source_.surveyor.survey({.column = column_, .of = SurveyRequest::Of::images});
    const std::optional<int64_t> first = survey.first_with(Survey::gap);
    if (!first) return;
    const int64_t others = std::ranges::count(survey.marks, Survey::gap) - 1;
    const bool is_listed = !source_.file.is(Format::images, field()) && source_.file.kind(field()) == FieldKind::text;
    const std::string fault =
        concat(source_.file.place(*first, field()), ": the image ",
               is_listed ? quote(source_.file.text(field())[static_cast<size_t>(*first)]) + ' ' : "",
               printable(fault_of_image(image_file(column_, *first))),
               others > 0 ? concat(", and ", with_commas(others), " more cannot be read either.") : ".");
    if (source_.options.missing != Missing::drop_row) {
      throw InputError(fault, is_listed ? " Paths start from the table's folder." : "", " Mend or convert it, or pass ",
                       option("missing", "drop"), " to leave such images out.");
    }
    log(Level::warning, concat(fault, " Left out ", counted(others + 1, "image"), "."));
    for (int64_t row = *first; row < rows(); ++row) {
      if (survey.marks[static_cast<size_t>(row)] != 0) missing_values.skip(row);
    }
  }

  void learn(RowSpan /*training_rows*/, Preprocessing& learnt) const override {
    const DataOptions& options = source_.options;
    const ImageOptions& asked = options.images;
    const bool has_earlier = options.starting_from && options.starting_from->image.size > 0;
    const ImageFit usual = has_earlier ? options.starting_from->image : ImageFit{.size = options.needs.image_size};
    learnt.image = {.size = asked.size.value_or(usual.size),
                    .crop = asked.crop.value_or(usual.crop),
                    .bicubic = asked.bicubic.value_or(usual.bicubic)};
    learnt.sample_shape = {3, learnt.image.size, learnt.image.size};
    learnt.scaling = asked.scaling;
    if (!asked.scaling.mean.empty() || options.normalize != Normalize::standard) return;
    const Scaling of_imagenet{.mean = {0.485, 0.456, 0.406}, .deviation = {0.229, 0.224, 0.225}};
    learnt.scaling =
        has_earlier && !options.starting_from->scaling.mean.empty() ? options.starting_from->scaling : of_imagenet;
  }

  Feed feed(RowSpan /*rows*/, const Preprocessing& /*learnt*/) override {
    return {.name = "x", .holds = Feed::Holds::images, .column = column_, .type = source_.options.type};
  }

 private:
  const std::string& field() const { return source_.fields.front(); }

  InputSource source_;
  Column column_;
};

}  // namespace

std::unique_ptr<Inputs> image_inputs(InputSource source) { return std::make_unique<ImageInputs>(std::move(source)); }

}  // namespace lockstep::detail
