#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace lockstep::detail {

/// The collective in which ranks wait for each other to finish the program.
inline constexpr const char* end_of_job = "the end of the job";

/// What a rank says that it is doing.
struct RankStatus {
  std::string collective;  ///< Empty if it is in none.
  std::string slow_phase;
  int64_t update = 0;
};

/// Works out, during one wait of one rank, who is keeping it waiting and since when.
///
/// A rank is excused while it waits too, or is in a slow phase. It is late while it runs its own code, or does not
/// answer. If all wait and none is in a slow phase, they are waiting for each other.
class StallDetector {
 public:
  StallDetector(std::vector<std::string> hosts, int rank, RankStatus own, double waiting_since);

  void hear(int rank, RankStatus status, double now);

  struct Finding {
    double seconds = 0;
    double silent_seconds = 0;  ///< For which some rank has not answered.
    std::string message;
    bool host_lost = false;  ///< No rank of some other host answers.
  };
  /// The longest delay, if there is one. A rank that has not been heard for `silence` seconds does not answer.
  std::optional<Finding> judge(double now, double silence);

 private:
  struct Peer {
    std::optional<RankStatus> status;
    double heard = 0;
    double excused = 0;
  };

  std::string name(size_t rank) const;
  std::string describe_deadlock() const;

  std::vector<std::string> hosts_;
  size_t rank_;
  std::vector<Peer> peers_;
  double all_waiting_since_;
};

}  // namespace lockstep::detail
