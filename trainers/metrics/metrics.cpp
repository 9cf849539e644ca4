#include <algorithm>

#include <lockstep/runtime/error.h>
#include <lockstep/trainers/metrics.h>
#include <lockstep/trainers/metrics/families.h>

namespace lockstep {
namespace {

std::pair<Metric, MetricFamily> look_up(const std::string& name) {
  const size_t at = name.find('@');
  const int64_t k = at == std::string::npos ? 0 : parse_integer(std::string_view(name).substr(at + 1)).value_or(0);
  std::vector<std::string> known;
  for (auto& [metrics, family] : std::array{std::pair(detail::classification_metrics(), MetricFamily::classification),
                                            std::pair(detail::regression_metrics(), MetricFamily::regression),
                                            std::pair(detail::ranking_metrics(k), MetricFamily::ranking)}) {
    const bool ranks = family == MetricFamily::ranking;
    for (Metric& each : metrics) {
      if (ranks ? k > 0 && each.name == name.substr(0, at) : each.name == name) {
        each.name = name;
        each.tallies_in_place = true;
        return {std::move(each), family};
      }
      known.push_back(ranks ? each.name + "@K" : each.name);
    }
  }
  throw InputError(unknown_name("metric", name, known));
}

}  // namespace

double Metric::operator()(const at::Tensor& predictions, const at::Tensor& labels) const {
  return compute ? compute(predictions, labels) : finish(tally(predictions, labels));
}

Metric metric(const std::string& name) { return look_up(name).first; }

MetricFamily metric_family(const std::string& name) { return look_up(name).second; }

}  // namespace lockstep
