// A variational autoencoder of the digits as a Trainer's task: two named modules, a loss in parts, a hook that
// warms up the KL term, and a callback with state. It trains with two seeds in turn.
//
//   mpirun -np 2 task_with_hooks [FOLDER]

#include <torch/torch.h>

#include <lockstep/io/data.h>
#include <lockstep/trainers/trainer.h>

namespace {

using namespace lockstep;
namespace nn = torch::nn;

class Autoencode : public Task {
 public:
  void before_step(Event& event) override {
    kl_weight_ = event.stage == Stage::train ? std::min(1.0, static_cast<double>(event.step) / 100) : 1.0;
  }

  Loss training_step(const MicroBatch& micro) override {
    const torch::Tensor pixels = micro["x"] / 16;
    const auto halves = encoder_->forward(pixels).chunk(2, 1);
    const torch::Tensor& mean = halves[0];
    const torch::Tensor& log_variance = halves[1];
    const torch::Tensor code = mean + (torch::randn_like(mean) * (log_variance / 2).exp());
    const torch::Tensor reconstruction = 64 * torch::binary_cross_entropy_with_logits(decoder_->forward(code), pixels);
    const torch::Tensor kl = (mean.square() + log_variance.exp() - 1 - log_variance).sum(1).mean() / 2;
    return {.value = reconstruction + (kl_weight_ * kl),
            .weight = static_cast<double>(micro.size()),
            .parts = {{"reconstruction", reconstruction}, {"kl", kl}}};
  }

 private:
  nn::Sequential encoder_ = add_module("encoder", nn::Sequential(nn::Linear(64, 64), nn::ReLU(), nn::Linear(64, 16)));
  nn::Sequential decoder_ = add_module("decoder", nn::Sequential(nn::Linear(8, 64), nn::ReLU(), nn::Linear(64, 64)));
  double kl_weight_ = 0;
};

// Adds a running mean of the loss to the log. It is checkpointed, so a resumed run logs the same.
class SmoothedLoss : public Callback {
 public:
  void after_step(Event& event) override {
    if (event.stage != Stage::train) return;
    smoothed_ = std::lerp(smoothed_, event.scores.at("loss"), event.step == 1 ? 1 : 0.1);
    event.scores["smoothed_loss"] = smoothed_;
  }
  void save(StateWriter& state) const override { state.put("smoothed", smoothed_); }
  void load(StateReader& state) override { smoothed_ = state.number("smoothed"); }

 private:
  double smoothed_ = 0;
};

}  // namespace

int main(int argc, char** argv) {
  World world;
  const std::filesystem::path folder = argc > 1 ? argv[1] : "runs/task_with_hooks";
  const Data digits = load_data(world, {.hold_out = {.valid_fraction = 0.2}, .normalize = Normalize::none});
  for (const uint64_t seed : {1, 2}) {
    world.seed(seed);
    Autoencode task;
    Trainer trainer(world, task,
                    {.epochs = 10,
                     .loader = {.batch_size = 16, .global_batch = 64, .seed = seed},
                     .optimizer = {.lr = 3e-3},
                     .evaluation = {.before_training = true},
                     .monitor = {.patience = 3},
                     .callbacks = {std::make_shared<SmoothedLoss>()},
                     .output = {.folder = folder / concat("seed-", seed), .log_every = 50}});
    trainer.fit(digits.train, digits.valid);
  }
}
