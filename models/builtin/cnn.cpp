#include <cmath>

#include <torch/nn/modules/batchnorm.h>
#include <torch/nn/modules/conv.h>

#include <lockstep/models/builtin/built_in.h>
#include <lockstep/models/builtin/perceptron.h>
#include <lockstep/runtime/error.h>
#include <lockstep/runtime/option_names.h>

namespace lockstep::detail {
namespace {

// Channels, height and width. A flat row is taken for a square image.
std::vector<int64_t> image_shape(ModelOptions& options, const std::vector<int64_t>& sample) {
  const int64_t values = c10::multiply_integers(sample);
  const int64_t side = std::llround(std::sqrt(values));
  std::vector<int64_t> shape = options.sizes("shape", join(sample.size() == 1 ? std::vector{side, side} : sample, ","));
  if (shape.size() == 2) shape.insert(shape.begin(), 1);
  if (shape.size() != 3 || c10::multiply_integers(shape) != values) {
    throw InputError("cnn needs images, and samples of shape [", join(sample), "] are not [", join(shape),
                     "]. Say what they are with ", option("model-option", "shape=CHANNELS,HEIGHT,WIDTH"), ".");
  }
  return shape;
}

ModelSize size_of_cnn(std::vector<int64_t> map, ModelOptions& options, int64_t outputs) {
  ModelSize size;
  for (const int64_t channels : options.sizes("channels", "32,64")) {
    size.parameters += static_cast<double>((9 * map[0]) + 1) * static_cast<double>(channels);
    size.activations += 2 * static_cast<double>(channels) * static_cast<double>(map[1] * map[2]);
    map = {channels, map[1] / 2, map[2] / 2};
  }
  return Perceptron::measure(c10::multiply_integers(map), options.sizes("hidden", "128"), outputs, size);
}

/// Blocks of a 3 x 3 convolution, an optional batch norm, ReLU and 2 x 2 max pooling; then a perceptron.
class Cnn final : public Perceptron {
 public:
  Cnn(ModelOptions& options, const ModelShape& shape) : image_(image_shape(options, shape.sample)) {
    shape.require_room(size_of_cnn(image_, options, shape.outputs));
    const bool normalised = options.flag("batch-norm", false);
    torch::nn::ModuleList convolutions = register_module("convolutions", torch::nn::ModuleList());
    torch::nn::ModuleList norms = register_module("norms", torch::nn::ModuleList());
    std::vector<int64_t> map = image_;
    for (const int64_t channels : options.sizes("channels", "32,64")) {
      convolutions->push_back(convolutions_.emplace_back(torch::nn::Conv2dOptions(map[0], channels, 3).padding(1)));
      if (normalised) norms->push_back(norms_.emplace_back(channels));
      map = {channels, map[1] / 2, map[2] / 2};
      if (map[1] == 0 || map[2] == 0) {
        throw InputError("images of shape [", join(image_), "] are too small for ", convolutions_.size(),
                         " poolings. Give fewer ", option("model-option", "channels"),
                         ", or set shape=CHANNELS,HEIGHT,WIDTH.");
      }
    }
    add_layers(c10::multiply_integers(map), options.sizes("hidden", "128"), shape.outputs,
               options.fraction("dropout", 0));
  }

  at::Tensor forward(const at::Tensor& samples) override {
    // With the channels last, convolution needs no reordering and pooling is vectorised.
    at::Tensor x =
        samples.reshape({samples.size(0), image_[0], image_[1], image_[2]}).to(at::MemoryFormat::ChannelsLast);
    for (size_t i = 0; i < convolutions_.size(); ++i) {
      x = convolutions_[i]->forward(x);
      if (!norms_.empty()) x = norms_[i]->forward(x);
      x = at::max_pool2d(x, 2).relu();  // The same as the other way round, on a quarter of the values.
    }
    return Perceptron::forward(x);
  }

 private:
  std::vector<int64_t> image_;
  std::vector<torch::nn::Conv2d> convolutions_;
  std::vector<torch::nn::BatchNorm2d> norms_;
};

}  // namespace

Model make_cnn(ModelOptions& options, const ModelShape& shape) {
  return scoring(std::make_shared<Cnn>(options, shape));
}

}  // namespace lockstep::detail
