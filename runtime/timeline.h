#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <string>

// Where this rank's time goes: sums for every run, and each stretch for one that is traced.
namespace lockstep::detail {

/// The first five make up an update. `waiting` is all time in collectives, whether for a peer or for the bytes.
enum class Phase : uint8_t { data, forward, backward, waiting, optimizer, evaluation, checkpoint, other };

inline constexpr size_t update_phases = 5;
inline constexpr std::array phase_names{"data",      "forward",    "backward",   "waiting",
                                        "optimizer", "evaluation", "checkpoint", "other"};
using PhaseSeconds = std::array<double, phase_names.size()>;

/// Puts the training thread in a phase while it lives. Time counts for the innermost phase alone.
class InPhase {
 public:
  explicit InPhase(Phase phase);
  ~InPhase();
  InPhase(const InPhase&) = delete;
  InPhase& operator=(const InPhase&) = delete;

 private:
  Phase outer_;
  double entered_;
};

/// Tells `observer` of each phase that this thread enters or goes back to, until it is set to null.
void observe_phases(std::function<void(Phase)> observer);

/// Since the process began.
PhaseSeconds seconds_in_phases();

/// Shows a helper thread's work in the trace, on a track of its own. `name` must outlive the trace.
class Traced {
 public:
  explicit Traced(const char* name);
  ~Traced();
  Traced(const Traced&) = delete;
  Traced& operator=(const Traced&) = delete;

 private:
  const char* name_;
  double entered_;
};

/// Times count from now, so ranks should start together.
void start_trace();
/// Ends it, and returns its events in Chrome's trace format, with commas between them.
std::string finish_trace(int rank, const std::string& host);

}  // namespace lockstep::detail
