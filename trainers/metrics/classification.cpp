// Predictions are scores (logits) with the classes last. Labels are class indices, or for several labels a sample,
// zeros and ones in the shape of the scores. A single score for each sample is that of class 1 of two.

#include <algorithm>
#include <cmath>
#include <numeric>

#include <lockstep/io/dataset.h>
#include <lockstep/runtime/error.h>
#include <lockstep/trainers/metrics/families.h>

namespace lockstep::detail {
namespace {

using Tally = Metric::Tally;

struct Cases {
  at::Tensor scores;  // Cases by classes.
  at::Tensor labels;
  bool multilabel = false;

  Cases(const at::Tensor& predictions, const at::Tensor& targets) : scores(predictions), labels(targets) {
    multilabel = scores.sizes() == labels.sizes() && scores.dim() == 2 && scores.size(1) > 1;
    if (multilabel) {
      keep(labels.ne(ignored_label).any(1));
      labels = labels.to(scores.device());
      return;
    }
    if (scores.numel() == labels.numel()) scores = at::stack({at::zeros(scores.sizes(), scores.options()), scores}, -1);
    if (scores.numel() != labels.numel() * scores.size(-1)) {
      throw Error("scores of shape ", predictions.sizes(), " do not fit labels of shape ", targets.sizes(),
                  "; the classes must be the last dimension");
    }
    scores = scores.reshape({-1, scores.size(-1)});
    labels = labels.reshape(-1).to(at::kLong);
    keep(labels.ne(ignored_label));
    if ((labels.lt(0) | labels.ge(classes())).any().item<bool>()) {
      throw Error("a label is outside the ", classes(), " classes that are scored");
    }
    labels = labels.to(scores.device());
  }

  int64_t classes() const { return scores.size(1); }

  void keep(const at::Tensor& wanted) {
    if (wanted.all().item<bool>()) return;
    const at::Tensor rows = wanted.nonzero().view(-1);
    scores = scores.index_select(0, rows.to(scores.device()));
    labels = labels.index_select(0, rows);
  }
};

// A tally is a header, and then a Counts for each class.
enum Header : uint8_t { cases, all_right, multilabel_cases, header_length };

struct Counts {
  double hits = 0;
  double predicted = 0;
  double actual = 0;
};

Tally count(const at::Tensor& predictions, const at::Tensor& labels) {
  const Cases all(predictions, labels);
  const auto total = static_cast<double>(all.labels.size(0));
  at::Tensor right;
  at::Tensor counts;
  if (all.multilabel) {
    const at::Tensor predicted = all.scores.gt(0) & all.labels.ne(ignored_label);
    const at::Tensor actual = all.labels.gt(0.5);
    right = predicted.eq(actual).all(1);
    counts = at::stack({(predicted & actual).sum(0), predicted.sum(0), actual.sum(0)}, 1);
  } else {
    const at::Tensor predicted = all.scores.argmax(1);
    const auto histogram = [&](const at::Tensor& classes) { return classes.bincount({}, all.classes()); };
    right = predicted.eq(all.labels);
    counts = at::stack({histogram(predicted.masked_select(right)), histogram(predicted), histogram(all.labels)}, 1);
  }
  Tally tally = to_vector(counts);
  tally.insert(tally.begin(), {total, right.sum().item<double>(), all.multilabel ? total : 0});
  return tally;
}

// The header alone, whose size does not depend on the classes.
Tally count_right(const at::Tensor& predictions, const at::Tensor& labels) {
  const Cases all(predictions, labels);
  if (all.multilabel) return count(predictions, labels);
  return {static_cast<double>(all.labels.size(0)), all.scores.argmax(1).eq(all.labels).sum().item<double>()};
}

std::vector<Counts> classes_of(const Tally& tally) {
  std::vector<Counts> classes;
  for (size_t at = header_length; at < tally.size(); at += 3) {
    classes.push_back({.hits = tally[at], .predicted = tally[at + 1], .actual = tally[at + 2]});
  }
  return classes;
}

double precision(const Counts& counts) { return share(counts.hits, counts.predicted); }
double recall(const Counts& counts) { return share(counts.hits, counts.actual); }
double f1(const Counts& counts) { return share(2 * counts.hits, counts.predicted + counts.actual); }

double averaged(const Tally& tally, std::string_view average, double (*score)(const Counts&)) {
  const std::vector<Counts> classes = classes_of(tally);
  if (average.empty()) {
    if (classes.size() == 2 && tally[multilabel_cases] == 0) return score(classes[1]);
    throw InputError("precision, recall and f1 are for two classes. Add _macro, _micro or _weighted to the name.");
  }
  Counts pooled;
  double sum = 0;
  double weights = 0;
  for (const Counts& counts : classes) {
    pooled = {.hits = pooled.hits + counts.hits,
              .predicted = pooled.predicted + counts.predicted,
              .actual = pooled.actual + counts.actual};
    // A class that neither occurs nor is predicted is no part of the problem.
    const bool counts_in = counts.predicted + counts.actual > 0 || tally[multilabel_cases] > 0;
    const double weight = average == "_weighted" ? counts.actual : static_cast<double>(counts_in);
    sum += weight * score(counts);
    weights += weight;
  }
  return average == "_micro" ? score(pooled) : share(sum, weights);
}

double matthews(const Tally& tally) {
  if (tally[multilabel_cases] > 0) throw InputError("mcc is for one label a sample. Choose another metric.");
  const double all_pairs = tally[cases] * tally[cases];
  double covariance = tally[all_right] * tally[cases];
  double predicted_spread = all_pairs;
  double actual_spread = all_pairs;
  for (const Counts& counts : classes_of(tally)) {
    covariance -= counts.predicted * counts.actual;
    predicted_spread -= counts.predicted * counts.predicted;
    actual_spread -= counts.actual * counts.actual;
  }
  return share(covariance, std::sqrt(predicted_spread * actual_spread));
}

Tally surprise(const at::Tensor& predictions, const at::Tensor& labels) {
  const Cases all(predictions, labels);
  if (all.multilabel) throw InputError("perplexity is for one label a sample. Choose another metric.");
  // In pieces, as all the scores of a language model in fp64 would be several times its other memory.
  const int64_t rows = std::max<int64_t>(1, (int64_t{1} << 25) / all.classes());
  std::vector<at::Tensor> pieces = all.scores.split(rows);
  const std::vector<at::Tensor> wanted = all.labels.unsqueeze(1).split(rows);
  for (size_t i = 0; i < pieces.size(); ++i) pieces[i] = pieces[i].log_softmax(1, at::kDouble).gather(1, wanted[i]);
  const at::Tensor picked = at::cat(pieces);
  return {-picked.sum().item<double>(), static_cast<double>(picked.numel())};
}

// The chance that a positive outscores a negative, from the positives' ranks.
double area_under_roc(const std::vector<double>& scores, const std::vector<double>& positive) {
  const std::vector<double> ranks = average_ranks(scores);
  const double positives = std::accumulate(positive.begin(), positive.end(), 0.0);
  const double rank_sum = std::inner_product(ranks.begin(), ranks.end(), positive.begin(), 0.0);
  return (rank_sum - (positives * (positives + 1) / 2)) /
         (positives * (static_cast<double>(scores.size()) - positives));
}

double average_precision(const std::vector<double>& scores, const std::vector<double>& positive) {
  std::map<double, Counts, std::greater<>> at_score;
  for (size_t i = 0; i < scores.size(); ++i) {
    at_score[scores[i]].hits += positive[i];
    at_score[scores[i]].predicted += 1;
  }
  Counts above;
  double sum = 0;
  for (const auto& [score, tied] : at_score) {
    above.hits += tied.hits;
    above.predicted += tied.predicted;
    sum += tied.hits * precision(above);
  }
  return sum / above.hits;
}

// Class 1 of two; otherwise the mean of each class against the rest, over the classes for which that is defined.
template <auto curve_area>
double over_classes(const at::Tensor& predictions, const at::Tensor& labels) {
  const Cases all(predictions, labels);
  const at::Tensor scores = all.scores.to(at::kDouble);
  if (scores.isnan().any().item<bool>()) return NAN;
  const bool binary = !all.multilabel && all.classes() == 2;
  // Two classes go by the gap between their scores, which unlike a probability never rounds to a tie.
  const at::Tensor confidence =
      binary ? scores - scores.narrow(1, 0, 1) : (all.multilabel ? scores : scores.softmax(1));
  if (confidence.slice(1, binary ? 1 : 0).isnan().any().item<bool>()) return NAN;  // From infinite scores.
  double sum = 0;
  double defined = 0;
  for (int64_t label = binary ? 1 : 0; label < all.classes(); ++label) {
    const at::Tensor truth = all.multilabel ? all.labels.select(1, label) : all.labels.eq(label).to(at::kLong);
    const at::Tensor known = truth.ne(ignored_label);
    const at::Tensor positive = truth.masked_select(known).gt(0.5);
    if (!positive.any().item<bool>() || positive.all().item<bool>()) continue;
    sum += curve_area(to_vector(confidence.select(1, label).masked_select(known)), to_vector(positive));
    ++defined;
  }
  return defined > 0 ? sum / defined : NAN;
}

}  // namespace

std::vector<Metric> classification_metrics() {
  constexpr Direction higher = Direction::higher_is_better;
  std::vector<Metric> metrics{
      {.name = "accuracy",
       .direction = higher,
       .tally = count_right,
       .finish = [](const Tally& total) { return total[all_right] / total[cases]; }},
      {.name = "mcc", .direction = higher, .tally = count, .finish = matthews},
      {.name = "roc_auc", .direction = higher, .compute = over_classes<area_under_roc>},
      {.name = "average_precision", .direction = higher, .compute = over_classes<average_precision>},
      {.name = "perplexity",
       .direction = Direction::lower_is_better,
       .tally = surprise,
       .finish = [](const Tally& total) { return std::exp(total[0] / total[1]); }}};
  for (const auto& kind : {std::pair("precision", &precision), std::pair("recall", &recall), std::pair("f1", &f1)}) {
    for (const std::string_view average : {"", "_macro", "_micro", "_weighted"}) {
      metrics.push_back(
          {.name = concat(kind.first, average),
           .direction = higher,
           .tally = count,
           .finish = [average, score = kind.second](const Tally& total) { return averaged(total, average, score); }});
    }
  }
  return metrics;
}

}  // namespace lockstep::detail
