#include <torch/nn/modules/embedding.h>

#include <lockstep/models/builtin/built_in.h>
#include <lockstep/models/builtin/perceptron.h>

namespace lockstep::detail {
namespace {

// A sample's last values may be ids, which become their rows of `embeddings.0` and on.
class Mlp final : public Perceptron {
 public:
  void add_embeddings(const std::vector<int64_t>& counts, int64_t width) {
    torch::nn::ModuleList list = register_module("embeddings", torch::nn::ModuleList());
    // The row of a category that training has not seen stays zero.
    for (const int64_t count : counts)
      list->push_back(embeddings_.emplace_back(torch::nn::EmbeddingOptions(count, width).padding_idx(0)));
  }

  at::Tensor forward(const at::Tensor& samples) override {
    if (embeddings_.empty()) return Perceptron::forward(samples);
    int64_t column = samples.size(1) - std::ssize(embeddings_);
    std::vector<at::Tensor> parts{samples.narrow(1, 0, column)};
    for (torch::nn::Embedding& each : embeddings_)
      parts.push_back(each->forward(samples.select(1, column++).to(at::kLong)));
    return Perceptron::forward(at::cat(parts, 1));
  }

 private:
  std::vector<torch::nn::Embedding> embeddings_;
};

}  // namespace

Model make_mlp(ModelOptions& options, const ModelShape& shape) {
  const int64_t width = shape.embedded.empty() ? 1 : options.size("embedding", 16);
  const int64_t inputs = c10::multiply_integers(shape.sample) + ((width - 1) * std::ssize(shape.embedded));
  const std::vector<int64_t> hidden = options.sizes("hidden", "256,256");
  const double embedded = static_cast<double>(width) * static_cast<double>(c10::sum_integers(shape.embedded));
  shape.require_room(Perceptron::measure(inputs, hidden, shape.outputs, {.parameters = embedded}));
  auto mlp = std::make_shared<Mlp>();
  if (!shape.embedded.empty()) mlp->add_embeddings(shape.embedded, width);
  mlp->add_layers(inputs, hidden, shape.outputs, options.fraction("dropout", 0));
  return scoring(mlp);
}

}  // namespace lockstep::detail
