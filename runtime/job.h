#pragma once

#include <functional>
#include <memory>
#include <string>

// The life of the job: its start, its orderly end, and its end on an error.
namespace lockstep::detail {

class Alarm;

/// Starts MPI, if need be, and makes uncaught exceptions end the job. Collective.
void start_job();

/// Ends MPI, unless `run_guarded` will or the program started MPI itself.
void end_job_unless_guarded();

/// For the fuses. Until a World sets it, it is a minute.
void set_stall_timeout(double seconds);

/// Ends this process, and so the job, if the ranks are still trying to `verb` after the stall timeout or 15 s,
/// whichever is longer. Null if there is no timeout.
std::unique_ptr<Alarm> fuse_for(const char* verb);

/// As `start_job`. A launcher can lose a message of MPI's start and leave all ranks waiting. Under a supervisor, which
/// will try again, this process therefore ends after `seconds`, however long the stall timeout is.
void start_job_promptly(double seconds);

/// The body of lockstep::run.
int run_guarded(const std::function<int()>& program);

/// Ends all ranks without their help.
[[noreturn]] void abort_promptly(int exit_code);
/// The same, after printing `message` as the reason.
[[noreturn]] void abort_with(const std::string& message, int exit_code);

}  // namespace lockstep::detail
