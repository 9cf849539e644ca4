#pragma once

#include <span>

#include <lockstep/cli/report/html.h>
#include <lockstep/io/recorded_run.h>
#include <lockstep/runtime/text.h>

// The parts of the page. Each is empty where the runs have nothing for it.
namespace lockstep::cli {

using Runs = std::span<const RecordedRun>;

/// The class that gives a run its colour.
std::string colour_of(size_t run);

Html results_table(Runs runs);
/// If the runs are folds of one cross-validation: each score's mean and deviation over them, by its name.
std::map<std::string, std::string> scores_over_folds(Runs runs);
Html folds_table(Runs runs);
Html curves(Runs runs);
Html time_by_rank(const RecordedRun& run);
Html restarts_table(const RecordedRun& run);
Html confusion_matrix(const RecordedRun& run);
Html settings_table(Runs runs);

}  // namespace lockstep::cli
