#pragma once

#include <filesystem>

#include <lockstep/io/loader.h>
#include <lockstep/trainers/task.h>

namespace lockstep::detail {

struct StartupBanner {
  const Optimizers& optimizers;
  const Loader& loader;
  int64_t updates = 0;
  std::optional<int64_t> resumed_from;
  std::filesystem::path output;
};

/// Prints the start-up summary of a run, once for the job.
void print_startup_banner(const World& world, const StartupBanner& run);

}  // namespace lockstep::detail
