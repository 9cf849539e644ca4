#include <lockstep/cli/commands/memory_report.h>
#include <lockstep/cli/options/training_options.h>
#include <lockstep/cli/setup/memory_estimate.h>

namespace lockstep::cli {

std::vector<std::string> memory_report(Options& options, const TaskKind& task, const ModelSize& size, int64_t length,
                                       bool can_be_sharded) {
  const int64_t ranks = options.optional_integer("ranks").value_or(1);
  if (ranks < 1 || ranks > 1'000'000) options.refuse("ranks", "from 1 to 1,000,000");
  const int64_t on_a_node = options.optional_integer("ranks-per-node").value_or(ranks);
  if (on_a_node < 1 || ranks % on_a_node != 0) options.refuse("ranks-per-node", "a number that divides --ranks");
  JobShape job(trainer_options(options, task), static_cast<int>(ranks), static_cast<int>(on_a_node));
  job.on_gpu = world_options(options).device == DeviceChoice::cuda;
  job.validates = asks_for_validation(options);

  std::vector<Sharding> modes{job.sharding};
  if (can_be_sharded && !options.given("sharding")) {
    if (on_a_node > 1 && on_a_node < ranks) modes.push_back(Sharding::node);
    modes.push_back(Sharding::full);
  }
  std::vector<std::string> lines{concat(job.on_gpu ? "A GPU's" : "A rank's", " memory, on ", counted(ranks, "rank"),
                                        " and ", counted(ranks / on_a_node, "node"), ", for micro-batches of ",
                                        job.batch, length > 1 ? concat(" x ", length) : "", ':')};
  for (const Sharding mode : modes) {
    job.sharding = mode;
    lines.push_back(concat("  --sharding ", name_of(mode), ": ", MemoryEstimate(size, job).describe()));
  }
  return lines;
}

}  // namespace lockstep::cli
