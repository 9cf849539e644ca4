#include <algorithm>
#include <chrono>
#include <thread>

#include <lockstep/runtime/activity.h>

namespace lockstep::detail {
namespace {

std::atomic<bool> cores_are_crowded = true;
thread_local bool in_background = false;

void relax_cpu() {
#ifdef __x86_64__
  __builtin_ia32_pause();
#endif
}

}  // namespace

double now_seconds() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

Activity& activity() {
  static Activity current;
  return current;
}

InCollective::InCollective(const char* name) {
  if (activity().collective != nullptr) return;
  waiting_.emplace(Phase::waiting);
  ++activity().collectives_entered;
  activity().collective = name;
}

InCollective::~InCollective() {
  if (waiting_) activity().collective = nullptr;
}

void Backoff::set_crowded(bool crowded) { cores_are_crowded = crowded; }

void Backoff::set_thread_in_background() { in_background = true; }

void Backoff::pause() {
  constexpr int spins = 500;
  const bool core_is_wanted = in_background || cores_are_crowded.load(std::memory_order_relaxed);
  if (!core_is_wanted && ++polls_ < spins) {
    relax_cpu();
    return;
  }
  const double now = now_seconds();
  if (started_ == 0) started_ = now;
  const double waited = now - started_;
  if (waited < (core_is_wanted ? 200e-6 : 20e-3)) {
    std::this_thread::yield();
  } else {
    // Waking late adds at most a hundredth to the wait so far.
    std::this_thread::sleep_for(std::chrono::duration<double>(std::clamp(waited / 100, 10e-6, 1e-3)));
  }
}

}  // namespace lockstep::detail
