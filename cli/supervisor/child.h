#pragma once

#include <optional>
#include <string>
#include <vector>

namespace lockstep::cli {

/// A launcher that runs in a process group of its own. It is told to end if this process dies.
class Child {
 public:
  enum class Errors : uint8_t { shown, dropped };

  Child(const std::vector<std::string>& command, Errors errors);
  /// Ends it, and all in its group, within about a second.
  ~Child();
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;

  /// The whole lines that it has printed since the last call. It waits at most so long for some.
  std::vector<std::string> read_lines(double seconds = 0);
  /// As a shell gives it; nothing while it runs.
  std::optional<int> exit_code() const;
  void signal(int number) const;

 private:
  int id_ = 0;
  int output_ = -1;
  std::string partial_line_;
};

}  // namespace lockstep::cli
