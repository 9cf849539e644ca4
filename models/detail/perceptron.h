#pragma once

#include <torch/nn/modules/container/modulelist.h>
#include <torch/nn/modules/linear.h>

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
