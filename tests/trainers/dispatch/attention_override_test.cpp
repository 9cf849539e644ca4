#include <ATen/ops/scaled_dot_product_attention.h>
#include <torch/csrc/autograd/autograd.h>

#include <lockstep/trainers/dispatch/attention_override.h>
#include <lockstep/trainers/kernels/onednn.h>

#include "support/support.h"

namespace lockstep::test {
namespace {

struct AttentionSizes {
  int64_t queries, keys, key_heads, width;
  bool causal;
};

// The result, and the gradients of the queries, keys and values.
std::vector<at::Tensor> through_attention(const AttentionSizes& sizes, at::ScalarType type) {
  const auto heads = [&](int64_t positions, int64_t count, uint64_t seed) {
    return (noise({2, positions, count, sizes.width}, seed) * 2).to(at::kFloat).to(type).transpose(1, 2);
  };
  const std::vector inputs{heads(sizes.queries, 4, 1).requires_grad_(),
                           heads(sizes.keys, sizes.key_heads, 2).contiguous().requires_grad_(),
                           heads(sizes.keys, sizes.key_heads, 3).requires_grad_()};
  const at::Tensor result =
      at::scaled_dot_product_attention(inputs[0], inputs[1], inputs[2], {}, 0, sizes.causal, {}, /*enable_gqa=*/true);
  std::vector<at::Tensor> found = torch::autograd::grad({result}, inputs, {heads(sizes.queries, 4, 4)});
  found.push_back(result.detach());
  return found;
}

TEST(Attention, MatchesFp64) {
  const detail::OperatorOverride attention = detail::override_attention();
  for (const AttentionSizes sizes : {AttentionSizes{64, 64, 4, 32, true},
                                     {97, 97, 2, 10, true},
                                     {33, 70, 1, 8, true},
                                     {70, 33, 4, 1, true},
                                     {45, 1, 2, 16, true},
                                     {45, 130, 2, 64, false}}) {
    const std::vector<at::Tensor> expected = through_attention(sizes, at::kDouble);
    const std::vector<at::Tensor> actual = through_attention(sizes, at::kFloat);
    for (size_t i = 0; i < actual.size(); ++i)
      EXPECT_TRUE(close(actual[i].to(at::kDouble), expected[i], 2e-4)) << sizes.queries << " queries, result " << i;
  }
}

// ATen sums in another order, so the bits tell which of the two ran.
TEST(Attention, IsReplacedOnlyWhileTheOverrideLives) {
  if (!detail::has_onednn()) GTEST_SKIP() << "this build or this CPU does not use oneDNN";
  const auto gradient = [] { return through_attention({97, 97, 2, 10, true}, at::kFloat).front(); };
  const at::Tensor before = gradient();
  {
    const detail::OperatorOverride attention = detail::override_attention();
    EXPECT_FALSE(gradient().equal(before));
  }
  EXPECT_TRUE(same_bits(gradient(), before));
}

}  // namespace
}  // namespace lockstep::test
