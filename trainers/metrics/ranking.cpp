// Predictions score every item for each sample. Labels are the positive items: one index, a row of indices padded
// with -100, or a row of floats or booleans that marks them. Samples with no positive do not count.
//
// Tied items are taken in all their orders and the results averaged, as scikit-learn does for NDCG. So a model that
// scores all items alike gets what chance would, whatever the items' order. An item that scores minus
// infinity is ruled out, and is in no list however long.

#include <algorithm>
#include <cmath>
#include <limits>
#include <set>

#include <lockstep/io/dataset.h>
#include <lockstep/runtime/error.h>
#include <lockstep/trainers/metrics/families.h>

namespace lockstep::detail {
namespace {

/// Items of one score, of which at least one is positive.
struct Tie {
  int64_t ahead = 0;
  int64_t items = 0;
  int64_t positives = 0;
};

using Ties = std::vector<Tie>;  // Best first.

std::set<int64_t> positives_of(const at::Tensor& labels, bool marks, int64_t items) {
  std::set<int64_t> positives;
  for (const double label : to_vector(marks ? labels.gt(0).nonzero() : labels)) {
    if (label == ignored_label) continue;
    if (label < 0 || label >= static_cast<double>(items))
      throw Error("item ", label, " is not among the ", items, " scored");
    positives.insert(static_cast<int64_t>(label));
  }
  return positives;
}

// Counted where the scores are, so that only three numbers for each positive reach the host.
std::vector<Ties> ties_of(const at::Tensor& predictions, const std::vector<std::set<int64_t>>& positives) {
  constexpr double never = -std::numeric_limits<double>::infinity();
  const at::Tensor scores = predictions.to(predictions.scalar_type() == at::kDouble ? at::kDouble : at::kFloat);
  const double lowest = scores.scalar_type() == at::kDouble ? std::numeric_limits<double>::lowest()
                                                            : double{std::numeric_limits<float>::lowest()};
  const at::Tensor ordered = scores.nan_to_num(lowest, -never, never);
  std::vector<at::Tensor> counts;
  for (size_t row = 0; row < positives.size(); ++row) {
    const at::Tensor all = ordered[static_cast<int64_t>(row)];
    for (const int64_t item : positives[row]) {
      counts.insert(counts.end(), {all[item].to(at::kDouble), all.gt(all[item]).sum(at::kDouble),
                                   all.eq(all[item]).sum(at::kDouble)});
    }
  }
  const std::vector<double> numbers = counts.empty() ? std::vector<double>() : to_vector(at::stack(counts));

  std::vector<Ties> ties;
  auto next = numbers.begin();
  for (const std::set<int64_t>& of_row : positives) {
    std::map<int64_t, Tie> by_place;
    for (size_t i = 0; i < of_row.size(); ++i, next += 3) {
      const int64_t ahead = next[0] == never ? std::numeric_limits<int32_t>::max() : std::llround(next[1]);
      Tie& tie = by_place.try_emplace(ahead, Tie{.ahead = ahead, .items = std::llround(next[2])}).first->second;
      ++tie.positives;
    }
    Ties& found = ties.emplace_back();
    for (const auto& [ahead, tie] : by_place) found.push_back(tie);
  }
  return ties;
}

// The sum of `worth(place)` over the positives in the first k places, which count from 1, and the same if they
// were all first.
template <class Worth>
std::pair<double, double> gain(const Ties& ties, int64_t k, Worth worth) {
  double actual = 0;
  double ideal = 0;
  int64_t placed = 0;
  for (const auto& [ahead, items, positives] : ties) {
    for (int64_t place = ahead + 1; place <= std::min(k, ahead + items); ++place) {
      actual += worth(place) * static_cast<double>(positives) / static_cast<double>(items);
    }
    for (int64_t i = 0; i < positives; ++i) ideal += worth(++placed);
  }
  return {actual, ideal};
}

// The mean of `worth(place)` of the first positive, if that is in the first k places.
template <class Worth>
double first_positive(const Ties& ties, int64_t k, Worth worth) {
  const auto& [ahead, items, positives] = ties.front();
  double sum = 0;
  double none_yet = 1;
  for (int64_t passed = 0; passed <= items - positives && ahead + passed < k; ++passed) {
    const double here = none_yet * static_cast<double>(positives) / static_cast<double>(items - passed);
    sum += here * worth(ahead + passed + 1);
    none_yet -= here;
  }
  return sum;
}

double hit(const Ties& ties, int64_t k) {
  return first_positive(ties, k, [](int64_t /*place*/) { return 1.0; });
}

double reciprocal_rank(const Ties& ties, int64_t k) {
  return first_positive(ties, k, [](int64_t place) { return 1 / static_cast<double>(place); });
}

double recall_at_k(const Ties& ties, int64_t k) {
  const auto [found, all] = gain(ties, k, [](int64_t /*place*/) { return 1.0; });
  return found / all;
}

double ndcg(const Ties& ties, int64_t k) {
  const auto [actual, ideal] =
      gain(ties, k, [k](int64_t place) { return place <= k ? 1 / std::log2(static_cast<double>(place + 1)) : 0; });
  return actual / ideal;
}

Metric ranking(const char* name, int64_t k, double (*score)(const Ties&, int64_t)) {
  const auto tally = [k, score](const at::Tensor& predictions, const at::Tensor& labels) {
    const bool marks = labels.is_floating_point() || labels.scalar_type() == at::kBool;
    if (predictions.dim() != 2 || labels.size(0) != predictions.size(0) ||
        (marks && labels.sizes() != predictions.sizes())) {
      throw Error("ranking needs scores of samples by items, but got ", predictions.sizes(), " with labels ",
                  labels.sizes());
    }
    std::vector<std::set<int64_t>> positives;
    for (int64_t row = 0; row < predictions.size(0); ++row)
      positives.push_back(positives_of(labels[row], marks, predictions.size(1)));
    Metric::Tally sum_and_count(2);
    for (const Ties& ties : ties_of(predictions, positives)) {
      if (ties.empty()) continue;
      sum_and_count[0] += score(ties, k);
      ++sum_and_count[1];
    }
    return sum_and_count;
  };
  return {
      .name = name, .direction = Direction::higher_is_better, .tally = tally, .finish = [](const Metric::Tally& total) {
        return total[0] / total[1];
      }};
}

}  // namespace

std::vector<Metric> ranking_metrics(int64_t k) {
  return {ranking("hit", k, hit), ranking("recall", k, recall_at_k), ranking("ndcg", k, ndcg),
          ranking("mrr", k, reciprocal_rank)};
}

}  // namespace lockstep::detail
