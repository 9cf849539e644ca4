#include <lockstep/cli/setup/memory_check.h>
#include <lockstep/runtime/memory.h>

namespace lockstep::cli {
namespace {

bool fits(const ModelSize& size, const JobShape& job, double room) {
  return MemoryEstimate(size, job).of_training() <= room;
}

// Sharding comes first, as it leaves the result as it is. Empty if nothing on these ranks will do.
std::vector<std::string> flags_that_fit(const SizedModel& model, JobShape job, double room) {
  std::vector<std::string> flags;
  ModelSize size = model.size;
  if (JobShape sharded = job; model.can_be_sharded && job.sharding != Sharding::full) {
    sharded.sharding = Sharding::full;
    if (MemoryEstimate(size, sharded).of_training() < MemoryEstimate(size, job).of_training()) {
      job = sharded;
      flags.emplace_back("--sharding full");
    }
  }
  if (!fits(size, job, room) && !model.recompute_flag.empty()) {
    size.activations = size.recomputed_activations;
    flags.push_back(model.recompute_flag);
  }
  const int64_t asked = job.batch;
  while (!fits(size, job, room) && job.batch > 1) job.batch /= 2;
  if (job.batch < asked) flags.push_back(concat("--batch-size ", job.batch));
  return fits(size, job, room) ? flags : std::vector<std::string>();
}

std::string remedy(const SizedModel& model, JobShape job, double room) {
  constexpr int most_ranks = 1 << 14;
  if (const std::vector<std::string> flags = flags_that_fit(model, job, room); !flags.empty())
    return concat("It would fit with ", join(flags, " "), model.has_length ? ", or with a lower --max-length." : ".");
  job.sharding = Sharding::full;
  while (model.can_be_sharded && job.ranks < most_ranks && !fits(model.size, job, room))
    job.ranks += job.ranks_per_node;
  const bool more_would_do = model.can_be_sharded && fits(model.size, job, room);
  return concat(more_would_do ? concat("It would fit with --sharding full on ",
                                       counted(job.ranks / job.ranks_per_node, "such node"), ". Or choose")
                              : "Choose",
                " a smaller model, ", model.has_length ? "lower --max-length, " : "", "or mend the data.");
}

}  // namespace

JobShape job_shape(const World& world, const TrainerOptions& options) {
  JobShape job(options, world.size(), world.local_size());
  job.on_gpu = world.device().is_cuda();
  return job;
}

void require_room_to_train(const World& world, const SizedModel& model, const JobShape& job) {
  const double room = device_memory(world);
  const MemoryEstimate needed(model.size, job);
  if (needed.of_training() <= room) return;
  const double weights = ((job.precision == Precision::fp64 ? 8 : 4) * model.size.parameters) + model.size.frozen_bytes;
  const double without_pass = needed.of_training() - needed.activations;
  throw InputError(without_pass > room ? concat("the model's weights take ", readable_bytes(weights),
                                                ", training them takes ", readable_bytes(without_pass))
                                       : concat("training on a micro-batch of ", counted(job.batch, "sample"),
                                                " takes ", readable_bytes(needed.of_training())),
                   ", and a rank has ", readable_bytes(room), ". It is ", model.description, ". ",
                   remedy(model, job, room));
}

}  // namespace lockstep::cli
