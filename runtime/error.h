#pragma once

#include <stdexcept>

#include <lockstep/runtime/text.h>

namespace lockstep {

/// The exit codes that job scripts rely on.
namespace exit_code {
inline constexpr int finished = 0;
inline constexpr int failed = 1;
inline constexpr int bad_input = 2;
inline constexpr int interrupted = 75;
}  // namespace exit_code

/// A failure while running. The message is its arguments, joined.
class Error : public std::runtime_error {
 public:
  template <class... Parts>
  explicit Error(std::string_view first, const Parts&... rest) : std::runtime_error(concat(first, rest...)) {}
};

/// A bad option or file. The message names the place and the remedy.
class InputError : public Error {
 public:
  using Error::Error;
};

/// A failure that all ranks throw together, with a message that already says where it arose.
class JobError : public Error {
 public:
  using Error::Error;
};

/// Thrown on all ranks once a run has saved itself to be resumed. Left uncaught, it gives exit code 75.
class Interrupted : public JobError {
 public:
  using JobError::JobError;
};

}  // namespace lockstep
