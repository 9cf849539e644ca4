// What a GPU runs in an update, held to what a CPU runs. Without a GPU, both get CPU tensors.

#include <ATen/ops/embedding.h>
#include <ATen/ops/linear.h>

#include <lockstep/collectives/communicator.h>
#include <lockstep/trainers/optimizer.h>

#include "support/support.h"

namespace lockstep::test {
namespace {

struct Outcome {
  TensorMap weights, average;
  std::vector<double> norms;
  std::vector<bool> applied;
};

// A tied embedding, sizes that leave gaps in the flat buffer, a parameter that is not always used, accumulation, an
// idle rank, and in the third update a loss that is not finite although its gradient is.
Outcome train(World& job, OptimizerOptions options, at::ScalarType type) {
  const auto drawn = [&](at::IntArrayRef sizes, uint64_t seed) { return leaf(noise(sizes, seed).to(type)); };
  const at::Tensor table = drawn({23, 7}, 1);
  const at::Tensor mix = drawn({7, 7}, 2);
  const at::Tensor bias = drawn({7}, 3);
  const at::Tensor rare = drawn({3}, 4);
  const Weights model{{"table", table}, {"mix", mix}, {"bias", bias}, {"rare", rare}};
  options.lr = 0.05;
  options.weight_decay = 0.1;
  options.ema = {.decay = 0.5, .after = 1, .every = 1};
  options.on_nonfinite = OnNonfinite::skip;
  options.share_weights = true;
  Optimizer optimizer(job, model, options);

  Outcome outcome;
  Loader loader(job, numbered(23), {.batch_size = 2, .global_batch = 7, .shuffle = false});
  for (const Update& update : loader.epochs(2)) {
    const StepResult result = descend(optimizer, update, [&](const MicroBatch& micro) {
      const at::Tensor hidden =
          at::linear(at::embedding(table, micro["x"].reshape(-1).to(at::kLong)), mix, bias).tanh();
      at::Tensor loss = hidden.matmul(table.t()).to(type).square().mean();
      if (update.index % 2 == 1 && micro.index == 1) loss = loss + rare.square().sum();
      if (update.index == 2 && micro.index == 1) loss = loss + INFINITY;
      return Loss{.value = loss, .weight = static_cast<double>(micro.size())};
    });
    outcome.applied.push_back(result.applied);
    if (result.applied) outcome.norms.push_back(result.grad_norm);
  }
  outcome.weights = model.mapped([](const at::Tensor& weight) { return weight.clone(); });
  outcome.average = optimizer.average();
  return outcome;
}

void expect_as_on_cpu(const OptimizerOptions& options, at::ScalarType type, double tolerance) {
  World on_cpus({.device = DeviceChoice::cpu, .threads = 1});
  const Outcome expected = train(on_cpus, options, type);
  const Outcome actual = train(world(), options, type);
  EXPECT_EQ(actual.applied, expected.applied);
  EXPECT_EQ(std::ranges::count(actual.applied, false), 1);
  EXPECT_TRUE(close(doubles(actual.norms) / doubles(expected.norms), doubles(expected.norms) * 0 + 1, tolerance));
  for (const auto& [name, weight] : expected.weights) {
    EXPECT_TRUE(close(actual.weights.at(name), weight, tolerance)) << name;
    EXPECT_TRUE(close(actual.average.at(name), expected.average.at(name), tolerance)) << name;
  }
}

class GpuPath : public testing::Test {
  void SetUp() override {
    if (!world().has_gpu() || world().device().is_cuda()) GTEST_SKIP() << "it is for the mode as-gpu";
  }
};

}  // namespace

TEST_F(GpuPath, EachRuleGivesTheWeightsOfTheCpu) {
  for (const Algorithm algorithm :
       {Algorithm::adamw, Algorithm::adam, Algorithm::sgd, Algorithm::adagrad, Algorithm::rmsprop}) {
    for (const double clip : {0.0, 0.5, 1e9}) {
      SCOPED_TRACE(concat("algorithm ", static_cast<int>(algorithm), ", clip ", clip));
      OptimizerOptions options{.algorithm = algorithm, .momentum = algorithm == Algorithm::sgd ? 0.9 : 0, .clip = clip};
      expect_as_on_cpu(options, at::kFloat, 1e-4);
      options.bucket_bytes = 700;
      expect_as_on_cpu(options, at::kDouble, 1e-10);
    }
  }
}

TEST_F(GpuPath, WeightsThatAreCastTogetherGiveWhatAutocastDoes) {
  expect_as_on_cpu({.algorithm = Algorithm::sgd, .clip = 1, .precision = Precision::bf16, .bucket_bytes = 400},
                   at::kFloat, 1e-5);
}

TEST_F(GpuPath, Bf16OnTheWireRoundsOnlyWhatTravels) {
  Communicator communicator(world());
  const at::Tensor all = noise({world().size(), world().size(), 50}, 1).to(at::kFloat);
  const at::Tensor mine = all[world().rank()].clone();
  communicator.start_reduce_scatter(mine.view(-1), Wire::bf16);
  communicator.finish_started();
  const at::Tensor arriving = all.select(1, world().rank()).to(at::kBFloat16).to(at::kFloat);
  arriving[world().rank()].copy_(all[world().rank()][world().rank()]);
  EXPECT_TRUE(close(mine[world().rank()], arriving.sum(0), 1e-6));
}

}  // namespace lockstep::test
