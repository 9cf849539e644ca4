#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include <sys/resource.h>

#include <lockstep/collectives/ranks.h>
#include <lockstep/runtime/activity.h>
#include <lockstep/runtime/device.h>
#include <lockstep/trainers/reporting/step_timer.h>

namespace lockstep::detail {
namespace {

size_t index(Phase phase) { return static_cast<size_t>(phase); }

double quantile(std::vector<float> values, int64_t one_in) {
  if (values.empty()) return NAN;
  const auto place = values.begin() + (std::ssize(values) / one_in);
  std::ranges::nth_element(values, place);
  return *place;
}

double median(std::vector<float> values) { return quantile(std::move(values), 2); }

double tokens_in(const MicroBatch& micro) {
  for (const char* field : {"input/attention_mask", "mask"}) {
    const auto mask = micro.on_host.find(field);
    if (mask != micro.on_host.end() && mask->second.dim() == 2) return mask->second.count_nonzero().item<double>();
  }
  return 0;
}

}  // namespace

void StepTimer::start_update() {
  started_ = now_seconds();
  before_ = seconds_in_phases();
  if (device_clock_) device_clock_->start_update();
}

double StepTimer::end_update(const Update& update) {
  const double seconds = now_seconds() - started_;
  updates_.push_back(static_cast<float>(seconds));
  rates_.push_back(static_cast<float>(static_cast<double>(update.samples) / seconds));
  lap_seconds_ += seconds;
  lap_samples_ += static_cast<double>(update.samples);
  double own_samples = 0;
  for (const MicroBatch& micro : update.micro_batches()) {
    own_samples += static_cast<double>(micro.size());
    if (micro.size() > 0) own_tokens_ += tokens_in(micro);
  }
  PhaseSeconds spent = seconds_in_phases();
  std::ranges::transform(spent, before_, spent.begin(), std::minus{});
  for (const Phase phase : {Phase::data, Phase::waiting})
    phases_[index(phase)].push_back(static_cast<float>(spent[index(phase)]));
  if (!device_clock_) {
    add_work(spent, seconds - spent[index(Phase::waiting)] - spent[index(Phase::optimizer)], own_samples);
    return seconds;
  }
  device_clock_->end_update(own_samples);
  while (const auto timed = device_clock_->take()) {
    add_work(timed->seconds, timed->seconds[index(Phase::forward)] + timed->seconds[index(Phase::backward)],
             timed->samples);
  }
  return seconds;
}

void StepTimer::add_work(const PhaseSeconds& seconds, double worked, double samples) {
  for (const Phase phase : {Phase::forward, Phase::backward, Phase::optimizer})
    phases_[index(phase)].push_back(static_cast<float>(seconds[index(phase)]));
  if (samples > 0) work_.push_back({.seconds = static_cast<float>(worked), .samples = static_cast<float>(samples)});
}

std::optional<double> StepTimer::lap() {
  if (lap_seconds_ == 0) return std::nullopt;
  return std::exchange(lap_samples_, 0) / std::exchange(lap_seconds_, 0);
}

std::optional<SlowRank> StepTimer::slow_rank(World& world) const {
  constexpr size_t least_updates = 20;
  constexpr double least_ratio = 1.25;
  Work typical;
  if (work_.size() >= least_updates) {
    std::vector<float> seconds;
    std::vector<float> samples;
    for (const Work& each : work_) {
      seconds.push_back(each.seconds);
      samples.push_back(each.samples);
    }
    // Slow hardware shows in the quickest updates too, which rank 0's saving in the background leaves alone.
    typical = {.seconds = static_cast<float>(quantile(seconds, 10)), .samples = static_cast<float>(median(samples))};
  }
  const std::vector<Work> all = gather_objects(world, typical);
  const auto slowest = std::ranges::max_element(all, {}, &Work::seconds);
  // A rank that is dealt more samples is not slow for that.
  std::vector<float> others;
  for (const Work& each : all) {
    if (&each != &*slowest && each.samples > 0)
      others.push_back(each.seconds * std::max(1.0F, slowest->samples / each.samples));
  }
  const double ratio = slowest->seconds / median(others);
  if (!(ratio >= least_ratio)) return std::nullopt;
  const auto rank = static_cast<size_t>(slowest - all.begin());
  return SlowRank{.rank = static_cast<int>(rank), .host = world.hosts()[rank], .ratio = ratio};
}

Scores StepTimer::timing(World& world) const {
  Scores timing{{"step_ms", 1e3 * median(updates_)},
                {"samples_per_second", median(rates_)},
                {"checkpoint_pause_ms", 1e3 * median(pauses_)}};
  for (size_t phase = 0; phase < update_phases; ++phase)
    timing[concat(phase_names[phase], "_ms")] = 1e3 * median(phases_[phase]);
  if (const double tokens = reduce(world, own_tokens_, Reduce::sum); tokens > 0)
    timing["tokens_per_second"] = tokens / std::accumulate(updates_.begin(), updates_.end(), 0.0);
  return timing;
}

std::vector<Scores> StepTimer::phases_by_rank(World& world) const {
  std::array<double, update_phases> mine{};
  std::ranges::transform(phases_, mine.begin(), median);
  std::vector<Scores> all;
  for (const auto& medians : gather_objects(world, mine)) {
    Scores& named = all.emplace_back();
    for (size_t phase = 0; phase < update_phases; ++phase)
      named[concat(phase_names[phase], "_ms")] = 1e3 * medians[phase];
  }
  return all;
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
