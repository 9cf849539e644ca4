#pragma once

#include <condition_variable>
#include <mutex>
#include <thread>

#include <lockstep/runtime/mpi.h>
#include <lockstep/runtime/watchdog/stall_detector.h>

namespace lockstep::detail {

/// A thread on every rank that ends the job, with the names of those at fault, when a collective does not end.
///
/// While all is well it sends nothing. Once its rank has waited a while, it asks the other ranks' watchdogs what
/// they are doing. It leaves that to a lower rank if one is asking too, so any rank can be the one that is stuck,
/// and there is one message.
class Watchdog {
 public:
  Watchdog(MpiComm comm, std::vector<std::string> hosts, double timeout_seconds, double silence_timeout_seconds);
  ~Watchdog();
  Watchdog(const Watchdog&) = delete;
  Watchdog& operator=(const Watchdog&) = delete;

 private:
  void run();
  void answer_and_listen();
  void watch();

  std::mutex mutex_;
  std::condition_variable stopped_;
  bool stopping_ = false;

  // The thread's own.
  MpiComm comm_;
  std::vector<std::string> hosts_;
  double timeout_;
  double silence_timeout_;
  double period_;  // Between rounds of questions.
  double clock_ = 0;
  uint64_t watched_collective_ = 0;
  double waiting_since_ = 0;
  double asked_ = 0;
  std::optional<double> lower_rank_asked_;
  std::optional<StallDetector> judge_;
  bool warned_ = false;

  std::thread thread_;
};

}  // namespace lockstep::detail
