// A Wasserstein GAN with a gradient penalty, on the digits: two optimizers in turn, a critic that runs three times
// before one backward pass, and a double backward.
//
//   mpirun -np 2 wasserstein_gan [FOLDER [UPDATES [fp64]]]

#include <torch/torch.h>

#include <lockstep/io/data.h>
#include <lockstep/trainers/trainer.h>

namespace {

using namespace lockstep;
namespace nn = torch::nn;

class Gan : public Task {
 public:
  StepResults update(const Update& update, Optimizers& optimizers) override {
    StepResults results;
    results["critic"] = descend(optimizers.at("critic"), update, [&](const auto& micro) { return critic_loss(micro); });
    // The loss flows through the critic, whose own optimizer sees none of it.
    results["generator"] = descend(optimizers.at("generator"), update.pass(1), [&](const auto& micro) {
      return Loss{.value = -critic_->forward(generate(micro)).mean(), .weight = static_cast<double>(micro.size())};
    });
    return results;
  }

 private:
  torch::Tensor generate(const MicroBatch& micro) {
    return generator_->forward(torch::randn({micro.size(), 16}, micro["x"].options()));
  }

  Loss critic_loss(const MicroBatch& micro) {
    const torch::Tensor real = micro["x"] / 16;
    const torch::Tensor fake = generate(micro).detach();
    const torch::Tensor between = real.lerp(fake, torch::rand({micro.size(), 1}, real.options())).requires_grad_();
    const torch::Tensor slope = torch::autograd::grad({critic_->forward(between).sum()}, {between}, {},
                                                      /*retain_graph=*/true, /*create_graph=*/true)[0];
    const torch::Tensor penalty = (slope.norm(2, 1) - 1).square().mean();
    const torch::Tensor distance = critic_->forward(real).mean() - critic_->forward(fake).mean();
    return {.value = (10 * penalty) - distance,
            .weight = static_cast<double>(micro.size()),
            .parts = {{"distance", distance}, {"penalty", penalty}}};
  }

  nn::Sequential generator_ =
      add_module("generator", nn::Sequential(nn::Linear(16, 64), nn::ReLU(), nn::Linear(64, 64), nn::Sigmoid()));
  nn::Sequential critic_ = add_module("critic", nn::Sequential(nn::Linear(64, 64), nn::LeakyReLU(), nn::Linear(64, 1)));
};

}  // namespace

int main(int argc, char** argv) {
  World world;
  const Precision precision = argc > 3 ? Precision::fp64 : Precision::fp32;
  const Data digits = load_data(world, {.normalize = Normalize::none, .type = storage_type(precision)});
  world.seed(0);
  Gan gan;
  const OptimizerOptions adam{.algorithm = Algorithm::adam, .lr = 1e-3, .beta1 = 0.5, .beta2 = 0.9};
  Trainer trainer(world, gan,
                  {.max_steps = argc > 2 ? std::stoi(argv[2]) : 1000,
                   .loader = {.batch_size = 16, .global_batch = 64},
                   .optimizers = {{"critic", adam}, {"generator", adam}},
                   .precision = precision,
                   .output = {.folder = argc > 1 ? argv[1] : "runs/wasserstein_gan", .log_every = 50}});
  trainer.fit(digits.train);
}
