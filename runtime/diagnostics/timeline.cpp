#include <algorithm>
#include <cctype>
#include <iomanip>
#include <mutex>
#include <utility>
#include <vector>

#include <lockstep/runtime/activity.h>
#include <lockstep/runtime/log.h>
#include <lockstep/runtime/text.h>
#include <lockstep/runtime/timeline.h>

namespace lockstep::detail {
namespace {

// Some thousands of updates, and 10 MB of the file for each rank.
constexpr size_t most_events = 100'000;

struct Event {
  const char* name;
  int track;
  double begin;
  double end;
  int64_t update;
};

struct Trace {
  std::atomic<bool> on = false;
  std::mutex mutex;
  double began = 0;
  std::vector<Event> events;

  void add(const char* name, int track, double begin, double end) {
    if (!on.load(std::memory_order_relaxed)) return;
    const std::scoped_lock lock(mutex);
    if (begin < began || events.size() == most_events) return;
    events.push_back({.name = name, .track = track, .begin = begin, .end = end, .update = activity().update});
  }
};

Trace& trace() {
  static Trace only;
  return only;
}

struct Clock {
  Phase phase = Phase::other;
  double since = now_seconds();
  PhaseSeconds seconds{};

  std::function<void(Phase)> observer;

  double switch_to(Phase next) {
    if (observer && next != phase) observer(next);
    const double now = now_seconds();
    seconds[static_cast<size_t>(phase)] += now - since;
    phase = next;
    return since = now;
  }
};

// A GPU's backward hooks run on a thread of autograd's, and so keep a clock of their own that nobody reads.
thread_local Clock this_threads;

}  // namespace

InPhase::InPhase(Phase phase) : outer_(this_threads.phase), entered_(this_threads.switch_to(phase)) {}

InPhase::~InPhase() {
  const char* name = phase_names[static_cast<size_t>(this_threads.phase)];
  trace().add(name, 0, entered_, this_threads.switch_to(outer_));
}

void observe_phases(std::function<void(Phase)> observer) { this_threads.observer = std::move(observer); }

PhaseSeconds seconds_in_phases() {
  this_threads.switch_to(this_threads.phase);
  return this_threads.seconds;
}

Traced::Traced(const char* name) : name_(name), entered_(now_seconds()) {}

Traced::~Traced() { trace().add(name_, 1, entered_, now_seconds()); }

void start_trace() {
  const std::scoped_lock lock(trace().mutex);
  trace().events.clear();
  trace().began = now_seconds();
  trace().on = true;
}

std::string finish_trace(int rank, const std::string& host) {
  Trace& all = trace();
  const std::scoped_lock lock(all.mutex);
  all.on = false;
  if (all.events.size() == most_events && rank == 0) {
    log(Level::warning, concat("the trace is full, and ends in update ", all.events.back().update, "."));
  }
  std::string plain_host = host;
  std::ranges::replace_if(
      plain_host, [](unsigned char letter) { return std::isalnum(letter) == 0 && letter != '.' && letter != '-'; },
      '_');
  std::ostringstream text;
  const auto name = [&](const char* what, int track, const std::string& value) {
    text << R"({"ph":"M","name":")" << what << R"(","pid":)" << rank << R"(,"tid":)" << track << R"(,"args":{"name":")"
         << value << "\"}}";
  };
  name("process_name", 0, concat("rank ", rank, " on ", plain_host));
  for (const int track : {0, 1}) {
    text << ",\n";
    name("thread_name", track, track == 0 ? "training" : "buckets");
  }
  text << std::fixed << std::setprecision(3);
  for (const Event& event : std::exchange(all.events, {})) {
    text << ",\n"
         << R"({"ph":"X","name":")" << event.name << R"(","pid":)" << rank << R"(,"tid":)" << event.track << R"(,"ts":)"
         << 1e6 * (event.begin - all.began) << R"(,"dur":)" << 1e6 * (event.end - event.begin)
         << R"(,"args":{"update":)" << event.update << "}}";
  }
  return text.str();
}

}  // namespace lockstep::detail
