#include <algorithm>

#include <lockstep/models/builtin/built_in.h>
#include <lockstep/models/builtin/perceptron.h>

namespace lockstep::detail {
namespace {

/// The encoder gives the mean and the log variance of a Gaussian; the decoder has the same layers in reverse.
class Vae final : public torch::nn::Module {
 public:
  Vae(ModelOptions& options, const ModelShape& shape)
      : reconstruction_weight_(options.weight("reconstruction-weight", 1)), kl_weight_(options.weight("kl-weight", 1)) {
    std::vector<int64_t> hidden = options.sizes("hidden", "128");
    const int64_t latent = options.size("latent", 10);
    const double dropout = options.fraction("dropout", 0);
    const int64_t values = c10::multiply_integers(shape.sample);
    shape.require_room(Perceptron::measure(latent, {hidden.rbegin(), hidden.rend()}, values,
                                           Perceptron::measure(values, hidden, 2 * latent)));
    encoder_->add_layers(values, hidden, 2 * latent, dropout);
    std::ranges::reverse(hidden);
    decoder_->add_layers(latent, hidden, values, dropout);
  }

  ModelOutput forward(const at::Tensor& samples) {
    const at::Tensor x = samples.flatten(1);
    const auto parts = encoder_->forward(x).to(x.scalar_type()).chunk(2, 1);
    const at::Tensor& mean = parts[0];
    const at::Tensor& log_variance = parts[1];
    const at::Tensor code = is_training() ? mean + (at::randn_like(mean) * (log_variance / 2).exp()) : mean;
    const at::Tensor rebuilt = decoder_->forward(code);

    const at::Tensor reconstruction = (rebuilt - x).square().sum(1).mean();
    const at::Tensor kl = (mean.square() + log_variance.exp() - log_variance - 1).sum(1).mean() / 2;
    return {.scores = rebuilt,
            .loss = (reconstruction_weight_ * reconstruction) + (kl_weight_ * kl),
            .weight = static_cast<double>(x.size(0)),
            .parts = {{"reconstruction", reconstruction}, {"kl", kl}}};
  }

 private:
  double reconstruction_weight_;
  double kl_weight_;
  std::shared_ptr<Perceptron> encoder_ = register_module("encoder", std::make_shared<Perceptron>());
  std::shared_ptr<Perceptron> decoder_ = register_module("decoder", std::make_shared<Perceptron>());
};

}  // namespace

Model make_vae(ModelOptions& options, const ModelShape& shape) {
  const auto module = std::make_shared<Vae>(options, shape);
  return {.module = module,
          .forward = [module](const Batch& batch) { return module->forward(batch.at("x")); },
          .leaves_weights_alone = true};
}

}  // namespace lockstep::detail
