#pragma once

#include <torch/nn/modules/container/modulelist.h>
#include <torch/nn/modules/linear.h>

#include <lockstep/models/model.h>

namespace lockstep::detail {

/// Linear layers, `layers.0` and on, with ReLU and then dropout between them. It flattens each sample.
class Perceptron : public torch::nn::Module {
 public:
  virtual at::Tensor forward(const at::Tensor& samples) {
    at::Tensor x = samples.flatten(1);
    for (size_t i = 0; i < layers_.size(); ++i) {
      if (i > 0) x = at::dropout(x.relu_(), dropout_, is_training());
      x = layers_[i]->forward(x);
    }
    return x;
  }

  /// Adds what such layers take to `size`.
  static ModelSize measure(int64_t inputs, std::vector<int64_t> hidden, int64_t outputs, ModelSize size = {}) {
    hidden.push_back(outputs);
    size.activations += static_cast<double>(inputs + (2 * outputs));
    for (const int64_t width : hidden) {
      size.parameters += static_cast<double>(std::exchange(inputs, width) + 1) * static_cast<double>(width);
      size.activations += static_cast<double>(width);
    }
    return size;
  }

  void add_layers(int64_t inputs, std::vector<int64_t> hidden, int64_t outputs, double dropout) {
    dropout_ = dropout;
    torch::nn::ModuleList list = register_module("layers", torch::nn::ModuleList());
    hidden.push_back(outputs);
    for (const int64_t width : hidden) list->push_back(layers_.emplace_back(std::exchange(inputs, width), width));
  }

 private:
  std::vector<torch::nn::Linear> layers_;
  double dropout_ = 0;
};

}  // namespace lockstep::detail
