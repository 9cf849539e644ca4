#pragma once

#include <functional>
#include <string>

// The life of the job: its start, its orderly end, and its end on an error.
namespace lockstep::detail {

std::string host_name();

/// Starts MPI, if need be, and makes uncaught exceptions end the job. Collective.
void start_job();

/// Ends MPI, unless `supervise` will or the program started MPI itself.
void end_job_unless_supervised();

/// The body of lockstep::run.
int supervise(const std::function<int()>& program);

/// Prints `message` as the reason, and ends all ranks without their help.
[[noreturn]] void abort_with(const std::string& message, int exit_code);

}  // namespace lockstep::detail
