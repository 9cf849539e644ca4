#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

// What `train supervise` and its ranks tell each other. The supervisor speaks once, through the ranks' environment.
// The ranks answer among their output, which every launcher brings back, so that no port has to be open.
namespace lockstep::detail {

/// Why a start ended, and when.
struct Break {
  std::string cause;
  /// The updates that were done by then.
  int64_t updates = 0;
  double noticing_seconds = 0;
  /// By the wall clock.
  double noticed_at = 0;
  int64_t generation = 0;
};

struct Supervision {
  static constexpr const char* variable = "LOCKSTEP_SUPERVISION";

  /// The same for all starts of one supervisor.
  std::string id;
  /// Counts its starts.
  int64_t generation = 0;
  /// Those of all nodes that were listed at first, which settle the global batch.
  int first_ranks = 1;
  /// The starts that have failed, and for how long it had been running at this start.
  int64_t failures = 0;
  double seconds = 0;
  /// Those that the run's log does not have yet.
  std::vector<Break> breaks;

  std::string to_text() const;
  /// Nothing for a process that has no supervisor.
  static const std::optional<Supervision>& of_process();
};

struct Heartbeat {
  int rank = 0;
  std::string host;
  /// The update in progress, and how many checkpoints this start has published.
  int64_t update = 0;
  int64_t saves = 0;
  /// In the rank's last one.
  std::optional<int> exit_code;
  /// It failed, and some other ranks did not.
  bool is_alone = false;
  std::string message;

  /// Takes a heartbeat off the end of a line of output, if it has one for that supervisor.
  static std::optional<Heartbeat> take_from(std::string& line, const std::string& id);
};

inline constexpr double heartbeat_seconds = 0.25;

double wall_clock_seconds();
/// When `start_heartbeats` was called, by that clock.
double process_started_at();

/// These do nothing without a supervisor. The first also has the process end with its parent.
void start_heartbeats();
void send_last_heartbeat(int exit_code, std::string_view message = "", bool is_alone = false);

}  // namespace lockstep::detail
