#pragma once

#include <optional>
#include <string>

// What Slurm tells a process through its environment.
namespace lockstep::detail {

/// Nothing outside a job, or in one with no limit.
std::optional<double> slurm_seconds_left();

/// The same as the controller has it now, as a limit can be raised; infinity for none. Nothing if it does not answer.
std::optional<double> ask_slurm_for_seconds_left(double patience_seconds);

/// Slurm's [[days-]hours:]minutes:seconds.
std::optional<double> parse_slurm_time(const std::string& text);

/// If srun started this process and gave it no way to find the others: how many it started. Otherwise 0.
int unconnected_srun_tasks();
/// How many tasks a launcher that speaks PMI has started; 0 under any other.
int pmi_tasks();
bool is_first_srun_task();

/// Takes away what srun has told this process, so that MPI starts it as a job of its own.
void forget_srun();

}  // namespace lockstep::detail
