#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include <lockstep/runtime/tensor.h>
#include <lockstep/trainers/direction.h>

namespace lockstep {

/// A score over a whole data set. It gets CPU tensors with one row for each sample, and is given in one of two ways.
struct Metric {
  using Tally = std::vector<double>;

  std::string name;
  /// Needed to monitor it.
  std::optional<Direction> direction;

  /// From all predictions and labels, gathered in data-set order. Rows are padded with -100, but float labels with NaN.
  std::function<double(const at::Tensor& predictions, const at::Tensor& labels)> compute;

  /// Or from sums, so that nothing is gathered: each batch's tally is added up, a shorter one as if padded with zeros.
  std::function<Tally(const at::Tensor& predictions, const at::Tensor& labels)> tally;
  std::function<double(const Tally& total)> finish;

  /// Its tally takes the predictions as the model gave them, on their device and in their type. It may get the labelled
  /// tokens alone, a row for each.
  bool tallies_in_place = false;

  /// The score of one set of predictions, either way.
  double operator()(const at::Tensor& predictions, const at::Tensor& labels) const;
};

/// A built-in metric, such as `accuracy`, `f1_macro` or `ndcg@10`; docs/metrics.md defines them. A class label of
/// -100 does not count, nor does a regression target of NaN. An unknown name is an InputError that lists the known
/// ones.
Metric metric(const std::string& name);

/// What a built-in metric applies to.
enum class MetricFamily : uint8_t { classification, regression, ranking };
MetricFamily metric_family(const std::string& name);

}  // namespace lockstep
