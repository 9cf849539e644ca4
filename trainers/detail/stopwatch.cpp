#include <algorithm>
#include <cmath>

#include <sys/resource.h>

#include <lockstep/collectives/ranks.h>
#include <lockstep/runtime/detail/gpus.h>
#include <lockstep/trainers/detail/stopwatch.h>

namespace lockstep::detail {
namespace {

double median(std::vector<float> values) {
  if (values.empty()) return NAN;
  const auto middle = values.begin() + (std::ssize(values) / 2);
  std::ranges::nth_element(values, middle);
  return *middle;
}

}  // namespace

void Stopwatch::add_update(double seconds, int64_t samples) {
  updates_.push_back(static_cast<float>(seconds));
  rates_.push_back(static_cast<float>(static_cast<double>(samples) / seconds));
}

Scores Stopwatch::timing() const {
  return {{"step_ms", 1e3 * median(updates_)},
          {"samples_per_second", median(rates_)},
          {"checkpoint_pause_ms", 1e3 * median(pauses_)}};
}

Scores peak_memory(World& world) {
  constexpr double megabyte = 1 << 20;
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  Scores peaks{{"peak_rank_mb", reduce(world, static_cast<double>(usage.ru_maxrss) * 1024 / megabyte, Reduce::max)}};
  if (world.device().is_cuda()) {
    peaks["peak_gpu_mb"] =
        reduce(world, static_cast<double>(peak_gpu_bytes(world.device().index())) / megabyte, Reduce::max);
  }
  return peaks;
}

}  // namespace lockstep::detail
