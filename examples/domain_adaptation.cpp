// Domain adaptation by gradient reversal, on generated data: two training loaders of different lengths, of which
// only the source has labels. In the source one input gives the label away, and in the target it is noise around
// another value; features that cannot tell the domains apart must do without it.
//
//   mpirun -np 2 domain_adaptation [FOLDER]

#include <torch/torch.h>

#include <lockstep/trainers/trainer.h>

namespace {

using namespace lockstep;
namespace nn = torch::nn;

DataPointer domain(int64_t samples, bool is_source) {
  const torch::Tensor y = torch::randint(2, {samples}, torch::kLong);
  const torch::Tensor x = 0.4 * torch::randn({samples, 2});
  x.select(1, 0).add_((2 * y) - 1);
  x.select(1, 1).add_(is_source ? (2 * y) - 1 : torch::full({samples}, 4));
  return std::make_shared<TensorDataset>(TensorMap{{"x", x}, {"y", y}});
}

// The identity in forward, and the opposite gradient in backward.
torch::Tensor reverse_gradient(const torch::Tensor& x) { return (2 * x.detach()) - x; }

class Adapt : public Task {
 public:
  // With drop_last every update of the target is full, so each micro-batch of the source finds a partner.
  Adapt(World& world, const DataPointer& target)
      : target_(world, target, {.batch_size = 16, .global_batch = 64, .id = 1, .drop_last = true}) {}

  StepResults update(const Update& source, Optimizers& optimizers) override {
    const Update target = target_.next();  // It starts another epoch whenever it runs out.
    auto partner = target.micro_batches().begin();
    return {{"", descend(optimizers.at(""), source, [&](const auto& micro) { return loss(micro, *partner++); })}};
  }

  Evaluation evaluation_step(const MicroBatch& micro) override {
    return {.predictions = classifier_(features_->forward(micro["x"])), .labels = micro["y"]};
  }

  void save(StateWriter& state) const override { state.put_part("target", target_); }
  void load(StateReader& state) override { state.read_part("target", target_); }

 private:
  Loss loss(const MicroBatch& source, const MicroBatch& target) {
    const torch::Tensor from_source = features_->forward(source["x"]);
    const torch::Tensor from_target = features_->forward(target["x"]);
    const torch::Tensor labels = nn::functional::cross_entropy(classifier_(from_source), source["y"]);
    const torch::Tensor domains = torch::softplus(discriminator_->forward(reverse_gradient(from_source))).mean() +
                                  torch::softplus(-discriminator_->forward(reverse_gradient(from_target))).mean();
    return {.value = labels + domains,
            .weight = static_cast<double>(source.size()),
            .parts = {{"labels", labels}, {"domains", domains}}};
  }

  Loader target_;
  nn::Linear features_ = add_module("features", nn::Linear(2, 4));
  nn::Linear classifier_ = add_module("classifier", nn::Linear(4, 2));
  nn::Sequential discriminator_ =
      add_module("discriminator", nn::Sequential(nn::Linear(4, 32), nn::ReLU(), nn::Linear(32, 1)));
};

}  // namespace

int main(int argc, char** argv) {
  World world;
  world.seed(0);  // So that all ranks generate the same data.
  const DataPointer source = domain(1000, true);
  const DataPointer target = domain(300, false);
  const DataPointer test = domain(500, false);
  Adapt task(world, target);
  Trainer trainer(world, task,
                  {.epochs = 30,
                   .loader = {.batch_size = 16, .global_batch = 64},
                   .optimizer = {.lr = 1e-2, .beta1 = 0.5},
                   .metrics = {metric("accuracy")},
                   .output = {.folder = argc > 1 ? argv[1] : "runs/domain_adaptation", .log_every = 100}});
  trainer.fit(source, nullptr, test);
}
