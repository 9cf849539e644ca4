// EEGNet (Lawhern et al., Journal of Neural Engineering 15, 2018): filters in time, then mixtures of the channels for
// each, then a separable convolution.

#include <torch/nn/modules/batchnorm.h>
#include <torch/nn/modules/conv.h>
#include <torch/nn/modules/linear.h>

#include <lockstep/models/builtin/built_in.h>
#include <lockstep/runtime/error.h>
#include <lockstep/runtime/option_names.h>

namespace lockstep::detail {
namespace {

namespace nn = torch::nn;

constexpr int64_t first_pool = 4;
constexpr int64_t separable_kernel = 16;

class EegNet final : public nn::Module {
 public:
  EegNet(ModelOptions& options, const ModelShape& shape)
      : dropout_(options.fraction("dropout", 0.25)), second_pool_(options.size("pool", 8)) {
    const std::vector<int64_t>& sample = shape.sample;
    if (sample.size() != 2 || sample[1] < first_pool * second_pool_) {
      throw InputError("eegnet needs samples of channels by time, at least ", first_pool * second_pool_,
                       " long, and these have shape [", join(sample), "]. Store them so, or lower ",
                       option("model-option", "pool"), ".");
    }
    const int64_t filters = options.size("filters", 8);
    const int64_t maps = filters * options.size("depth", 2);
    const auto times = [](auto... factors) { return (static_cast<double>(factors) * ...); };
    shape.require_room({.parameters = times(filters, options.size("kernel", 64)) +
                                      times(maps, sample[0] + separable_kernel + maps) +
                                      times(maps, sample[1] / first_pool / second_pool_, shape.outputs),
                        .activations = times(3, filters, sample[0], sample[1]) + times(4, maps, sample[1])});
    const auto convolution = [this](const char* name, nn::Conv2dOptions how) {
      return register_module(name, nn::Conv2d(how.bias(false)));
    };
    temporal_ = convolution("temporal", nn::Conv2dOptions(1, filters, {1, options.size("kernel", 64)}));
    temporal_norm_ = register_module("temporal_norm", nn::BatchNorm2d(filters));
    spatial_ = convolution("spatial", nn::Conv2dOptions(filters, maps, {sample[0], 1}).groups(filters));
    spatial_norm_ = register_module("spatial_norm", nn::BatchNorm2d(maps));
    depthwise_ = convolution("depthwise", nn::Conv2dOptions(maps, maps, {1, separable_kernel}).groups(maps));
    pointwise_ = convolution("pointwise", nn::Conv2dOptions(maps, maps, 1));
    separable_norm_ = register_module("separable_norm", nn::BatchNorm2d(maps));
    head_ = register_module("head", nn::Linear(maps * (sample[1] / first_pool / second_pool_), shape.outputs));
  }

  // The limits on the norms apply to the weights as they are used, so that the stored ones are never written to.
  at::Tensor forward(const at::Tensor& samples) {
    at::Tensor x = temporal_norm_(same_length(temporal_, samples.unsqueeze(1)));
    x = at::convolution(x, spatial_->weight.renorm(2, 0, 1), {}, {1, 1}, {0, 0}, {1, 1}, /*transposed=*/false, {0, 0},
                        spatial_->options.groups());
    x = pool(spatial_norm_(x), first_pool);
    x = pool(separable_norm_(pointwise_(same_length(depthwise_, x))), second_pool_);
    return at::linear(x.flatten(1), head_->weight.renorm(2, 0, 0.25), head_->bias);
  }

 private:
  static at::Tensor same_length(nn::Conv2d& convolution, const at::Tensor& x) {
    const int64_t kernel = convolution->weight.size(3);
    return convolution(at::constant_pad_nd(x, {(kernel - 1) / 2, kernel / 2}));
  }

  at::Tensor pool(const at::Tensor& x, int64_t width) const {
    return at::dropout(at::avg_pool2d(at::elu(x), {1, width}), dropout_, is_training());
  }

  double dropout_;
  int64_t second_pool_;
  nn::Conv2d temporal_{nullptr}, spatial_{nullptr}, depthwise_{nullptr}, pointwise_{nullptr};
  nn::BatchNorm2d temporal_norm_{nullptr}, spatial_norm_{nullptr}, separable_norm_{nullptr};
  nn::Linear head_{nullptr};
};

}  // namespace

Model make_eegnet(ModelOptions& options, const ModelShape& shape) {
  return scoring(std::make_shared<EegNet>(options, shape));
}

}  // namespace lockstep::detail
