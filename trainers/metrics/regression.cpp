// With several targets for each sample, a metric is the mean of each target's own, as in scikit-learn.

#include <algorithm>
#include <cmath>
#include <numeric>

#include <lockstep/io/dataset.h>
#include <lockstep/runtime/error.h>
#include <lockstep/trainers/metrics/families.h>

namespace lockstep::detail {
namespace {

using Values = std::vector<double>;

// Samples by targets, in fp64.
std::pair<at::Tensor, at::Tensor> as_columns(const at::Tensor& predictions, const at::Tensor& labels) {
  if (predictions.numel() != labels.numel()) {
    throw Error("predictions of shape ", predictions.sizes(), " do not fit labels of shape ", labels.sizes());
  }
  const int64_t targets = labels.dim() > 1 ? labels.size(-1) : 1;
  return {predictions.to(at::kDouble).reshape({-1, targets}),
          labels.to(predictions.device(), at::kDouble).reshape({-1, targets})};
}

// For each target: the sum of its errors to that power, and their count.
template <int power>
Metric::Tally errors(const at::Tensor& predictions, const at::Tensor& labels) {
  const auto [predicted, actual] = as_columns(predictions, labels);
  const at::Tensor ignored = actual.isnan();
  const at::Tensor sums = (predicted - actual).abs_().pow_(power).masked_fill_(ignored, 0).sum(0);
  return to_vector(at::stack({sums, ignored.logical_not().sum(0, false, at::kDouble)}, 1));
}

template <bool root>
double mean_error(const Metric::Tally& total) {
  double sum = 0;
  double targets = 0;
  for (size_t at = 0; at < total.size(); at += 2) {
    if (total[at + 1] == 0) continue;
    sum += root ? std::sqrt(total[at] / total[at + 1]) : total[at] / total[at + 1];
    ++targets;
  }
  return sum / targets;
}

Values centred(Values values) {
  // About the first value, so that a constant comes out as exact zeros.
  const double first = values.front();
  for (double& value : values) value -= first;
  const double mean = std::accumulate(values.begin(), values.end(), 0.0) / static_cast<double>(values.size());
  for (double& value : values) value -= mean;
  return values;
}

double dot(const Values& left, const Values& right) {
  return std::inner_product(left.begin(), left.end(), right.begin(), 0.0);
}

double r2(const Values& predicted, const Values& actual) {
  Values residuals(actual.size());
  std::ranges::transform(predicted, actual, residuals.begin(), std::minus{});
  const Values spread = centred(actual);
  const double unexplained = dot(residuals, residuals);
  if (dot(spread, spread) == 0) return unexplained == 0 ? 1 : 0;
  return 1 - (unexplained / dot(spread, spread));
}

double pearson(const Values& predicted, const Values& actual) {
  const Values left = centred(predicted);
  const Values right = centred(actual);
  return dot(left, right) / std::sqrt(dot(left, left) * dot(right, right));
}

double spearman(const Values& predicted, const Values& actual) {
  return pearson(average_ranks(predicted), average_ranks(actual));
}

template <auto score>
double over_targets(const at::Tensor& predictions, const at::Tensor& labels) {
  const auto [predicted, actual] = as_columns(predictions, labels);
  double sum = 0;
  double targets = 0;
  for (int64_t target = 0; target < actual.size(1); ++target) {
    const at::Tensor known = actual.select(1, target).isnan().logical_not();
    const at::Tensor column = predicted.select(1, target).masked_select(known);
    const at::Tensor truth = actual.select(1, target).masked_select(known);
    if (column.isnan().any().item<bool>()) return NAN;
    if (column.numel() < 2) continue;
    sum += score(to_vector(column), to_vector(truth));
    ++targets;
  }
  return sum / targets;
}

}  // namespace

std::vector<double> average_ranks(const Values& values) {
  Values sorted = values;
  std::ranges::sort(sorted);
  Values ranks;
  ranks.reserve(values.size());
  for (const double value : values) {
    const auto tied = std::ranges::equal_range(sorted, value);
    ranks.push_back(static_cast<double>(tied.begin() - sorted.begin()) + (static_cast<double>(tied.size() + 1) / 2));
  }
  return ranks;
}

std::vector<Metric> regression_metrics() {
  constexpr Direction lower = Direction::lower_is_better;
  constexpr Direction higher = Direction::higher_is_better;
  return {{.name = "mse", .direction = lower, .tally = errors<2>, .finish = mean_error<false>},
          {.name = "rmse", .direction = lower, .tally = errors<2>, .finish = mean_error<true>},
          {.name = "mae", .direction = lower, .tally = errors<1>, .finish = mean_error<false>},
          {.name = "r2", .direction = higher, .compute = over_targets<r2>},
          {.name = "pearson", .direction = higher, .compute = over_targets<pearson>},
          {.name = "spearman", .direction = higher, .compute = over_targets<spearman>}};
}

}  // namespace lockstep::detail
