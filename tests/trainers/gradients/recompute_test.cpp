#include <torch/nn/modules/batchnorm.h>
#include <torch/nn/modules/container/sequential.h>
#include <torch/nn/modules/dropout.h>
#include <torch/nn/modules/linear.h>

#include <lockstep/trainers/optimizer.h>
#include <lockstep/trainers/recompute.h>

#include "support/support.h"

namespace lockstep::test {
namespace {

namespace nn = torch::nn;

// The block runs twice in each pass, so its weights get two gradients and its statistics two changes.
TensorMap trained(bool recomputes, int& calls) {
  world().seed(1);
  nn::Sequential block(nn::Linear(4, 4), nn::BatchNorm1d(4), nn::Dropout(0.5), nn::Linear(4, 4));
  Optimizer optimizer(world(), block);
  const auto through = [&](const at::Tensor& input) {
    ++calls;
    return block->forward(input);
  };
  for (int update = 0; update < 3; ++update) {
    at::Tensor x = noise({6, 4}, static_cast<uint64_t>(world().rank())).to(world().device(), at::kFloat);
    for (int turn = 0; turn < 2; ++turn) x = recomputes ? recompute(block, through, x) : through(x);
    optimizer.backward(x.square().mean());
    optimizer.step();
  }
  return Weights(block).all();
}

TEST(Recompute, GivesTheSameBitsForASecondForwardPass) {
  int plain_calls = 0;
  int recomputing_calls = 0;
  const TensorMap expected = trained(false, plain_calls);
  for (const auto& [name, values] : trained(true, recomputing_calls)) {
    EXPECT_TRUE(same_bits(values, expected.at(name))) << name;
  }
  EXPECT_EQ(recomputing_calls, 2 * plain_calls);
}

TEST(Recompute, KeepsNoActivationAndRunsAgainUnderTheSameAutocast) {
  const at::Tensor weight = leaf(noise({4, 4}, 1).to(world().device(), at::kFloat));
  std::vector<c10::weak_intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl>> inner;
  std::vector<at::ScalarType> types;
  const auto through = [&](const at::Tensor& input) {
    const at::Tensor product = input.mm(weight);
    inner.emplace_back(product.getIntrusivePtr());
    types.push_back(product.scalar_type());
    return product.square();
  };
  at::Tensor loss;
  {
    const Autocast mixed(world().device(), Precision::bf16);
    loss = recompute({{"weight", weight}}, through, weight.detach()).sum();
  }
  EXPECT_TRUE(inner.front().expired());
  loss.backward();
  EXPECT_EQ(types, std::vector(2, at::kBFloat16));
  EXPECT_TRUE(weight.grad().defined());
}

TEST(Recompute, RefusesWhatItWouldDoTwice) {
  const at::Tensor weight = leaf(noise({3}, 1));
  const auto through = [&](const at::Tensor& input) { return input.div_(2) * weight; };
  EXPECT_TRUE(refuses([&] { recompute({{"weight", weight}}, through, noise({3}, 2)); }, "changes its input"));
  weight.register_hook([](const at::Tensor& gradient) { return gradient / 2; });
  EXPECT_TRUE(refuses([&] { recompute({{"weight", weight}}, through, noise({3}, 2)); }, "hook on 'weight'"));
}

TEST(Recompute, RefusesAWeightThatItWasNotToldOf) {
  const at::Tensor hidden = leaf(noise({3}, 1));
  const at::Tensor result = recompute({}, [&](const at::Tensor& input) { return input * hidden; }, leaf(noise({3}, 2)));
  EXPECT_TRUE(refuses([&] { result.sum().backward(); }, "neither among its weights"));
}

}  // namespace
}  // namespace lockstep::test
