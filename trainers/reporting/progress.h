#pragma once

#include <lockstep/io/record.h>

namespace lockstep::detail {

/// "loss 0.1234, accuracy 0.9721".
std::string describe(const Scores& scores);
/// The line for a validation or a test.
std::string describe(const Record& evaluation);

/// Shows how training goes: a bar on a terminal, and plain lines anywhere else. For rank 0.
class Progress {
 public:
  Progress(int64_t first_step, int64_t last_step);
  ~Progress();
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;

  /// After each update. One that is `logged` gets a line, which on a terminal goes to the log file alone.
  void advance(const Record& update, int64_t samples, bool logged);

 private:
  int64_t first_step_;
  int64_t last_step_;
  double started_;
  double drawn_ = 0;
  int64_t samples_ = 0;
  bool on_terminal_;
};

}  // namespace lockstep::detail
