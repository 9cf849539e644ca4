#include <algorithm>
#include <array>
#include <cmath>

#include <ATen/Parallel.h>
#include <ATen/ops/linear.h>
#include <ATen/ops/mm.h>

#include <lockstep/trainers/dispatch/gemm_override.h>
#include <lockstep/trainers/kernels/exact_sum.h>
#include <lockstep/trainers/kernels/onednn.h>
#include <lockstep/trainers/kernels/small_gemm.h>
#include <lockstep/trainers/optimizer.h>

#include "support/support.h"

namespace lockstep::test {
namespace {

// The output, the input's gradient, and the weights after a step of plain SGD.
std::vector<at::Tensor> through_a_layer(const detail::LayerSizes& sizes, at::ScalarType type, bool biased) {
  const auto drawn = [&](at::IntArrayRef shape, uint64_t seed) {
    return noise(shape, seed).to(at::kFloat).to(world().device(), type);
  };
  const at::Tensor x = leaf(drawn({sizes.rows, sizes.inputs}, 1));
  const at::Tensor weight = leaf(drawn({sizes.outputs, sizes.inputs}, 2));
  const at::Tensor bias = leaf(drawn({sizes.outputs}, 3));
  Optimizer optimizer(world(), {{"x", x}, {"weight", weight}}, {.algorithm = Algorithm::sgd, .lr = 1});
  const at::Tensor y = at::linear(x, weight, biased ? std::optional(bias) : std::nullopt);
  optimizer.backward((y * drawn(y.sizes(), 4)).sum());
  optimizer.step();
  return {y.detach().to(at::kDouble), x.detach().to(at::kDouble), weight.detach().to(at::kDouble)};
}

// The sizes leave short tiles and short blocks of every kind; the last two are for the libraries.
TEST(Products, OfALayerMatchFp64) {
  for (const detail::LayerSizes sizes : {detail::LayerSizes{16, 272, 256},
                                         {32, 1040, 1040},
                                         {48, 16, 4112},
                                         {64, 2064, 528},
                                         {33, 512, 256},
                                         {201, 130, 77}}) {
    const bool biased = sizes.rows != 48;
    const std::vector<at::Tensor> expected = through_a_layer(sizes, at::kDouble, biased);
    const std::vector<at::Tensor> actual = through_a_layer(sizes, at::kFloat, biased);
    for (size_t i = 0; i < actual.size(); ++i) {
      EXPECT_TRUE(close(actual[i], expected[i], 1e-5 * expected[i].abs().max().item<double>()))
          << sizes.rows << " rows, result " << i;
    }
  }
}

// The library sums in another order, so the bits tell which of the two ran.
TEST(Products, OfFewRowsComeFromTheThinKernels) {
  const detail::LayerSizes sizes{32, 1040, 1040};
  if (!detail::small_gemm_suits(sizes)) GTEST_SKIP() << "this CPU has no AVX2";
  const int threads = at::get_num_threads();
  at::set_num_threads(1);
  const detail::OperatorOverride gemm = detail::override_gemm();
  const at::Tensor x = noise({32, 1040}, 1).to(at::kFloat);
  const at::Tensor weight = noise({1040, 1040}, 2).to(at::kFloat);
  const auto expect_kernel = [&](const at::Tensor& left, const at::Tensor& right, const auto& kernel) {
    at::Tensor result = at::empty({left.size(0), right.size(1)});
    at::mm_out(result, left, right);
    const at::Tensor of_library = result.clone();
    kernel(result.data_ptr<float>());
    EXPECT_TRUE(same_bits(at::mm(left, right), result));
    return !result.equal(of_library);
  };
  const auto* xs = x.const_data_ptr<float>();
  const auto* weights = weight.const_data_ptr<float>();
  const bool forward =
      expect_kernel(x, weight.t(), [&](float* y) { detail::small_gemm_forward(sizes, xs, weights, nullptr, y); });
  const bool input =
      expect_kernel(x, weight, [&](float* y) { detail::small_gemm_input_gradient(sizes, xs, weights, y); });
  expect_kernel(x.t(), x, [&](float* y) { detail::small_gemm_weight_gradient(sizes, xs, xs, y); });
  EXPECT_TRUE(forward || input) << "the library gives the same bits, so this test shows nothing";
  at::set_num_threads(threads);
}

TEST(Products, OfAWideLayerComeFromOneDnn) {
  const at::Tensor left = noise({70, 700}, 1).to(at::kFloat);
  const at::Tensor right = noise({4100, 700}, 2).to(at::kFloat).t();
  const detail::MatrixView turned{right.const_data_ptr<float>(), 700, true};
  if (!detail::prefers_onednn(turned, 4100)) GTEST_SKIP() << "this build or this CPU does not use oneDNN";
  at::Tensor of_mkl = at::empty({70, 4100});
  const at::Tensor of_onednn = at::empty({70, 4100});
  at::mm_out(of_mkl, left, right);
  detail::onednn_gemm(70, 4100, 700, {left.const_data_ptr<float>(), 700}, turned, 0, of_onednn.data_ptr<float>());
  const detail::OperatorOverride gemm = detail::override_gemm();
  EXPECT_TRUE(same_bits(at::mm(left, right), of_onednn));
  EXPECT_TRUE(close(of_onednn, of_mkl, 1e-3));
  EXPECT_FALSE(of_onednn.equal(of_mkl)) << "both libraries give the same bits, so this test shows nothing";
}

TEST(SameBits, TellsApartWhatComparesEqual) {
  EXPECT_FALSE(same_bits(doubles({0.0}), doubles({-0.0})));
  EXPECT_FALSE(same_bits(doubles({1}), doubles({1}).to(at::kFloat)));
  EXPECT_FALSE(same_bits(at::full({}, int64_t{1} << 60, at::kLong), at::full({}, (int64_t{1} << 60) + 1, at::kLong)));
}

TEST(ExactSum, IsTheSameInEveryOrder) {
  std::array terms{-1e30, -0.1, 3e-20, 0.1, 1.0, 1e30};
  do {
    std::array<double, detail::sum_bins> bins{};
    for (const double term : terms) detail::add_exactly(bins, 0, term);
    ASSERT_EQ(detail::exact_total(bins, 0), 1.0);
    detail::add_exactly(bins, 0, NAN);
    ASSERT_TRUE(std::isnan(detail::exact_total(bins, 0)));
  } while (std::ranges::next_permutation(terms).found);
}

}  // namespace
}  // namespace lockstep::test
