// The README's example, as a project of its own.

#include <torch/torch.h>

#include <lockstep/io/data.h>
#include <lockstep/io/loader.h>
#include <lockstep/trainers/optimizer.h>

int main() {
  lockstep::World world;
  torch::nn::Linear model(64, 10);
  lockstep::Loader loader(world, lockstep::load_data(world).train, {.global_batch = 256});
  lockstep::Optimizer optimizer(world, model, {.lr = 0.03});
  const auto loss_of = [&](const auto& batch) { return torch::cross_entropy_loss(model(batch["x"]), batch["y"]); };
  for (const auto& update : loader.epochs(5)) {
    for (const auto& micro : update) optimizer.backward(loss_of(micro), static_cast<double>(micro.size()), micro);
    world.print("loss ", optimizer.step().losses.at("loss"));
  }
}
