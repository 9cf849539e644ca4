#pragma once

#include <map>
#include <set>

#include <lockstep/cli/supervisor/nodes.h>
#include <lockstep/runtime/supervision.h>

namespace lockstep::cli {

/// How one start of the job ended.
struct Ending {
  int exit_code = 0;
  std::string cause;
  /// The nodes that fell silent first, or on which a rank failed alone.
  std::set<std::string> suspects;
  /// For how long the fault went unnoticed.
  double noticing_seconds = 0;
};

/// One start of the job. It passes the ranks' output on, and listens to their heartbeats.
class Start {
 public:
  Start(const std::vector<std::string>& command, std::vector<Node> nodes, std::string id, double silence_timeout);

  /// Waits a moment. Nothing while all is well.
  std::optional<Ending> watch();
  /// Has the ranks save and leave, as soon as all are able to.
  void ask_to_leave() { wants_to_leave_ = true; }

  const std::vector<Node>& nodes() const { return nodes_; }
  int64_t saves() const { return saves_; }
  /// The update in progress at the last heartbeat; 0 before the first.
  int64_t update() const { return update_; }
  /// Whether a rank told of its end. If none did, later updates may have begun after the last heartbeat.
  bool has_last_word() const { return last_word_.has_value(); }
  /// The most updates between two heartbeats; 0 until it was seen to advance.
  int64_t fastest_advance() const { return fastest_advance_; }

 private:
  struct Rank {
    std::string host;
    double heard = 0;
    bool has_ended = false;
  };

  void listen(double seconds);
  void hear(const detail::Heartbeat& beat);
  std::set<std::string> nodes_silent_since(double time) const;
  std::optional<Ending> find_silence() const;
  Ending ending_of(int launcher_code) const;

  Child launcher_;
  std::vector<Node> nodes_;
  std::string id_;
  double silence_timeout_;
  int rank_count_ = 0;
  std::map<int, Rank> ranks_;
  std::optional<detail::Heartbeat> last_word_;
  double last_word_at_ = 0;
  double clock_ = 0;
  double last_tick_;
  int64_t update_ = 0;
  int64_t fastest_advance_ = 0;
  int64_t saves_ = 0;
  bool wants_to_leave_ = false;
  bool has_signalled_ = false;
};

}  // namespace lockstep::cli
