// Sharded weights on whichever back end the suite runs on, NCCL's included.

#include <torch/nn/module.h>

#include <lockstep/models/tasks.h>
#include <lockstep/trainers/trainer.h>

#include "support/support.h"

namespace lockstep::test {
namespace {

TensorMap trained_transformer(Sharding sharding) {
  world().seed(1);
  ModelOptions sizes({{"layers", "2"}, {"width", "8"}, {"heads", "2"}});
  const Model model =
      make_model("transformer", sizes, {.sample = {5}, .outputs = 11, .vocabulary = 11, .target = Target::next_token});
  const at::Tensor ids = noise({13, 6}, 2).mul(100).abs().remainder(11).to(at::kLong);
  const auto data = dataset({{"x", ids.slice(1, 0, -1).contiguous()}, {"y", ids.slice(1, 1).contiguous()}});
  const std::unique_ptr<Task> task = make_task(model, Target::next_token);
  Trainer(world(), *task,
          {.epochs = 2,
           .loader = {.batch_size = 2, .global_batch = 6},
           .optimizer = {.lr = 0.01, .weight_decay = 0.1, .clip = 0.5, .bucket_bytes = 1024},
           .precision = Precision::fp64,
           .sharding = sharding})
      .fit(data, data);

  const Scratch folder;
  save_weights(world(), model.module, folder / "weights.safetensors");
  if (sharding != Sharding::optimizer) {
    EXPECT_TRUE(refuses([&] { model.forward(Batch{{"x", ids}}); }, "only within the Trainer"));
  }
  return read_safetensors(folder / "weights.safetensors").tensors;
}

TEST(Sharding, GivesTheWeightsThatWholeOnesEndWith) {
  const TensorMap expected = trained_transformer(Sharding::optimizer);
  const TensorMap actual = trained_transformer(Sharding::full);
  for (const auto& [name, values] : expected) EXPECT_TRUE(close(actual.at(name), values, 1e-8)) << name;
}

}  // namespace
}  // namespace lockstep::test
