#include <algorithm>
#include <chrono>
#include <cmath>
#include <utility>

#include <pthread.h>

#include <lockstep/runtime/activity.h>
#include <lockstep/runtime/error.h>
#include <lockstep/runtime/job.h>
#include <lockstep/runtime/log.h>
#include <lockstep/runtime/mpi/launcher.h>
#include <lockstep/runtime/option_names.h>
#include <lockstep/runtime/watchdog/watchdog.h>

namespace lockstep::detail {
namespace {

constexpr double tick_seconds = 0.1;
constexpr std::string_view question = "?";

RankStatus own_status() {
  const auto text = [](const char* name) { return name == nullptr ? "" : printable(name); };
  return {.collective = text(activity().collective),
          .slow_phase = text(activity().slow_phase),
          .update = activity().update};
}

std::string encode(const RankStatus& status) {
  return concat(status.collective, '\n', status.slow_phase, '\n', status.update);
}

RankStatus decode(const std::string& text) {
  const std::vector<std::string> lines = split(text, '\n');
  return {.collective = lines.at(0), .slow_phase = lines.at(1), .update = parse_integer(lines.at(2)).value_or(0)};
}

}  // namespace

Watchdog::Watchdog(MpiComm comm, std::vector<std::string> hosts, double timeout_seconds, double silence_timeout_seconds)
    : comm_(std::move(comm)),
      hosts_(std::move(hosts)),
      timeout_(timeout_seconds),
      silence_timeout_(std::min(timeout_seconds, silence_timeout_seconds)),
      period_(std::clamp(silence_timeout_ / 10, 2 * tick_seconds, 5.0)),
      thread_([this] { run(); }) {}

Watchdog::~Watchdog() {
  {
    const std::scoped_lock lock(mutex_);
    stopping_ = true;
  }
  stopped_.notify_all();
  thread_.join();
}

void Watchdog::run() {
  pthread_setname_np(pthread_self(), "watchdog");
  std::unique_lock lock(mutex_);
  for (double last = now_seconds();
       !stopped_.wait_for(lock, std::chrono::duration<double>(tick_seconds), [&] { return stopping_; });) {
    // Time for which this rank was itself suspended is nobody's delay.
    const double now = now_seconds();
    clock_ += std::min(now - std::exchange(last, now), 3 * tick_seconds);
    try {
      answer_and_listen();
      watch();
    } catch (const Error& error) {
      abort_with(concat("rank ", comm_.rank(), " on ", host_name(), " lost touch with the others: ", error.what()),
                 exit_code::failed);
    }
  }
}

void Watchdog::answer_and_listen() {
  while (const auto note = comm_.poll()) {
    if (note->text == question) {
      comm_.post(note->from, encode(own_status()));
      if (note->from < comm_.rank()) lower_rank_asked_ = clock_;
    } else if (judge_) {
      judge_->hear(note->from, decode(note->text), clock_);
    }
  }
}

void Watchdog::watch() {
  const uint64_t entered = activity().collectives_entered;
  const RankStatus own = own_status();
  if (own.collective.empty() || entered != watched_collective_) {
    watched_collective_ = entered;
    waiting_since_ = clock_;
    judge_.reset();
    warned_ = false;
    return;
  }
  const double silence = (2 * period_) + 0.6;
  // Higher ranks hold back a little, so that as a rule only one asks.
  const double hesitation = period_ + (2 * tick_seconds * std::log2(comm_.rank() + 1));
  if (lower_rank_asked_ && clock_ - *lower_rank_asked_ < silence) {
    waiting_since_ = clock_ - hesitation;
    judge_.reset();
    return;
  }
  if (clock_ - waiting_since_ < hesitation) return;

  if (!judge_ || clock_ - asked_ >= period_) {
    if (!judge_) judge_.emplace(hosts_, comm_.rank(), own, clock_);
    for (int other = 0; other < comm_.size(); ++other) {
      if (other != comm_.rank()) comm_.post(other, std::string(question));
    }
    asked_ = clock_;
  }
  const auto finding = judge_->judge(clock_, silence);
  if (!finding) return;
  if (finding->seconds >= timeout_ || finding->silent_seconds >= silence_timeout_) {
    log(Level::error, concat("stall: ", finding->message, ". Ending the job. If this much waiting is normal, raise ",
                             option(finding->seconds >= timeout_ ? "stall-timeout" : "silence-timeout"), "."));
    if (finding->host_lost) make_mpirun_give_up();
    abort_promptly(exit_code::failed);
  }
  if (finding->seconds >= std::min(timeout_ / 2, 60.0) && !std::exchange(warned_, true)) {
    log(Level::warning, concat(finding->message, ". The job ends if that reaches ", readable_duration(timeout_), "."));
  }
}

}  // namespace lockstep::detail
