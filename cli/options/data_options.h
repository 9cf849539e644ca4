#pragma once

#include <lockstep/cli/options/task_kind.h>

// From flags to the options of load_data.
namespace lockstep::cli {

/// Those on how any file is read, which also apply to a trained model.
DataOptions reading_options(Options& options);
/// Those on scaling, which initial weights may have a say in.
void read_scaling(Options& options, DataOptions& data);
/// All of them.
DataOptions data_options(Options& options, const TaskKind& task);

/// The files of a repeatable flag. A pattern that is no file's name stands for those that it matches.
std::vector<std::filesystem::path> files_of(Options& options, const std::string& name);

}  // namespace lockstep::cli
