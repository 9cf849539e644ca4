#pragma once

#include <filesystem>

#include <lockstep/io/loader.h>
#include <lockstep/trainers/task.h>

namespace lockstep::detail {

struct Introduction {
  const Optimizers& optimizers;
  const Loader& loader;
  int64_t updates = 0;
  std::optional<int64_t> resumed_from;
  std::filesystem::path output;
};

/// Prints the start-up summary of a run, once for the job.
void introduce(const World& world, const Introduction& run);

}  // namespace lockstep::detail
