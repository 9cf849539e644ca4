// The smallest use of a Trainer, with a metric of its own and a block that is recomputed during backward.
//
//   mpirun -np 2 classifier

#include <torch/torch.h>

#include <lockstep/io/data.h>
#include <lockstep/models/supervised_task.h>
#include <lockstep/trainers/recompute.h>
#include <lockstep/trainers/trainer.h>

using namespace lockstep;
namespace nn = torch::nn;

namespace {

class Classify : public Task {
 public:
  Loss training_step(const MicroBatch& micro) override { return evaluation_step(micro).loss; }

  Evaluation evaluation_step(const MicroBatch& micro) override {
    const at::Tensor scores = head_(features(micro["x"]));
    return {.loss = cross_entropy(scores, micro.on_host.at("y")), .predictions = scores, .labels = micro["y"]};
  }

 private:
  at::Tensor features(const at::Tensor& input) {
    return recompute(block_, [this](const at::Tensor& x) { return block_->forward(x); }, input);
  }

  nn::Sequential block_ = add_module("block", nn::Sequential(nn::Linear(64, 64), nn::ReLU()));
  nn::Linear head_ = add_module("head", nn::Linear(64, 10));
};

}  // namespace

int main() {
  World world;
  const Data data = load_data(world, {.hold_out = {.valid_fraction = 0.1, .test_fraction = 0.2}});

  const Metric doubt{.name = "doubt",
                     .direction = Direction::lower_is_better,
                     .compute = [](const at::Tensor& predictions, const at::Tensor& /*labels*/) {
                       return 1 - predictions.softmax(1).amax(1).mean().item<double>();
                     }};

  world.seed(0);
  Classify task;
  Trainer trainer(world, task,
                  {.epochs = 10, .metrics = {metric("accuracy"), doubt}, .output = {.folder = "runs/mine"}});
  trainer.fit(data.train, data.valid, data.test);
}
