#pragma once

#include <lockstep/io/recorded_run.h>

namespace lockstep::detail {

/// Counts the predictions in a run's folder, if each label there is one of a few classes.
std::optional<RecordedRun::Confusion> find_confusion(const std::filesystem::path& folder);

}  // namespace lockstep::detail
