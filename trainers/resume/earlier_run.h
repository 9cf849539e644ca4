#pragma once

#include <lockstep/io/dataset.h>
#include <lockstep/trainers/reporting/reporter.h>

// What to do about a run that the output folder already holds. All calls are collective.
namespace lockstep::detail {

/// Recognises a run that is started again. A program's own options are out of sight unless it lists them.
std::string digest_of_run(World& world, const TrainerOptions& options,
                          std::initializer_list<std::shared_ptr<const Dataset>> data);

/// Throws an InputError if training would overwrite another run.
void protect_earlier_run(World& world, const Reporter& reporter, const OutputOptions& output,
                         const std::string& digest);

/// If this very run has already ended there, loads its weights and its history, and returns true.
bool recall_finished_run(World& world, Reporter& reporter, const OutputOptions& output, const std::string& digest,
                         const Weights& into);

}  // namespace lockstep::detail
