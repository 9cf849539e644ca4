#include <algorithm>
#include <map>
#include <mutex>

#include <ATen/Context.h>
#include <torch/csrc/inductor/aoti_torch/c/shim.h>
#include <torch/version.h>

#include <lockstep/runtime/activity.h>
#include <lockstep/runtime/device.h>
#include <lockstep/runtime/device/placement.h>
#include <lockstep/runtime/job.h>
#include <lockstep/runtime/job/slurm.h>
#include <lockstep/runtime/mpi.h>
#include <lockstep/runtime/option_names.h>
#include <lockstep/runtime/threads/alarm.h>
#include <lockstep/runtime/watchdog/watchdog.h>
#include <lockstep/runtime/world.h>
#include <lockstep/runtime/world/process_settings.h>

namespace lockstep {
struct detail::WorldState {
  ProcessSettings settings;
  WorldOptions options;
  MpiComm all;
  MpiComm local;
  std::vector<int> node_of_rank;
  int nodes = 1;
  std::vector<std::string> hosts;
  c10::Device device = c10::kCPU;
  bool has_gpu = false;
  int threads = 1;
  std::vector<std::string> notices;
  int communicating_forwards = 0;
  std::optional<Watchdog> watchdog;
  std::shared_ptr<void> host_communicator;
};

namespace {

// LibTorch is installed apart from Lockstep, and its C++ interface changes with each minor release.
void require_matching_libtorch() {
  const uint64_t loaded = aoti_torch_abi_version();
  const uint64_t major = loaded >> 56U;
  const uint64_t minor = (loaded >> 48U) & 0xffU;
  if (major != TORCH_VERSION_MAJOR || minor != TORCH_VERSION_MINOR) {
    throw InputError("Lockstep was built for LibTorch " TORCH_VERSION ", but ", major, '.', minor,
                     " was loaded. Check LD_LIBRARY_PATH and the link lib/lockstep/torch, or build Lockstep again.");
  }
}

void find_topology(detail::WorldState& state) {
  state.local = state.all.split_by_node();
  state.hosts = state.all.all_gather(detail::host_name());
  // A node is known by its lowest rank.
  const std::string leader = state.local.all_gather(std::to_string(state.all.rank())).front();
  std::map<std::string, int> node_of_leader;
  for (const std::string& each : state.all.all_gather(leader))
    state.node_of_rank.push_back(node_of_leader.try_emplace(each, std::ssize(node_of_leader)).first->second);
  state.nodes = static_cast<int>(node_of_leader.size());
}

void place_on_cores(detail::WorldState& state) {
  std::vector<std::vector<int>> cores_of_ranks;
  for (const std::string& list : state.local.all_gather(join(detail::allowed_cores()))) {
    auto& cores = cores_of_ranks.emplace_back();
    for (const std::string& core : split(list)) cores.push_back(std::stoi(core));
  }
  const detail::CoreShare share =
      detail::share_cores(cores_of_ranks, state.local.rank(), detail::job_cores(), state.options.threads);
  state.threads = share.threads;
  state.settings.use_threads(share.threads);
  detail::Backoff::set_crowded(share.crowded);
  if (!share.hint.empty()) state.notices.push_back(share.hint);
}

// Why the ranks cannot each have a GPU; empty if they can.
std::string gpu_obstacle(const detail::WorldState& state, const detail::GpuPick& pick, const std::string& identity) {
  const std::vector<std::string> identities = state.local.all_gather(identity);
  const std::string mine = pick.index ? detail::gpu_conflict(identities, state.local.rank()) : pick.obstacle;
  const std::vector<std::string> obstacles = state.all.all_gather(mine);
  const auto first = std::ranges::find_if(obstacles, [](const std::string& each) { return !each.empty(); });
  if (first == obstacles.end()) return "";
  if (std::ranges::count(obstacles, *first) == state.all.size()) return *first;
  const auto rank = static_cast<size_t>(first - obstacles.begin());
  return concat(*first, " (rank ", rank, " on ", state.hosts[rank], ")");
}

void place_on_device(detail::WorldState& state, const detail::Gpus* gpus) {
  const WorldOptions& options = state.options;
  if (options.device == DeviceChoice::cpu) {
    if (!options.gpus.empty())
      throw InputError(option("devices"), " names GPUs, but ", option("device"), " is cpu. Drop one of them.");
    return;
  }
  const detail::GpuPick pick = gpus != nullptr ? detail::pick_gpu(state.local.rank(), gpus->visible(), options.gpus)
                                               : detail::GpuPick{.obstacle = "this build has no CUDA"};
  const std::string obstacle = gpu_obstacle(state, pick, pick.index ? gpus->identity(*pick.index) : "");
  if (obstacle.empty() && pick.index) {
    state.device = gpus->use(*pick.index);
    state.has_gpu = true;
    state.settings.make_cudnn_exact();
  } else if (options.device == DeviceChoice::cuda || !options.gpus.empty()) {
    throw InputError(options.gpus.empty() ? option("device", "cuda") : option("devices"),
                     " needs a GPU for each rank, but ", obstacle, ". Start one rank for each GPU, or use ",
                     option("device", "cpu"), ".");
  } else {
    state.notices.push_back(concat("Using the CPU: ", obstacle, "."));
  }
}

void run_first_on(const World& world, bool goes_first, const std::function<void()>& section) {
  const SlowPhase phase("a main-first section");
  if (goes_first) section();
  world.barrier();
  if (!goes_first) section();
  world.barrier();
}

}  // namespace

void World::require_possible(Transport transport) const {
  if (transport == Transport::shared_memory && nodes() > 1) {
    throw InputError(option("backend", "shared-memory"), " needs all ranks on one node, but they are on ", nodes(),
                     ". Use ", option("backend", "auto"), ".");
  }
}

World::World(const WorldOptions& options) : World(options, detail::cuda_gpus()) {}

World::World(const WorldOptions& options, const detail::Gpus* gpus) : state_(std::make_unique<detail::WorldState>()) {
  if (options.threads < 0) throw InputError("the thread count must not be negative, but is ", options.threads);
  require_matching_libtorch();
  if (options.keep_freed_memory) state_->settings.keep_freed_memory();
  state_->settings.prepare_for_files();  // Before there are threads, as it sets a variable of the environment.
  if (!(options.stall_timeout_seconds >= 0)) throw InputError(option("stall-timeout"), " must not be negative");
  if (!(options.silence_timeout_seconds >= 1)) throw InputError(option("silence-timeout"), " must be at least 1s");
  detail::set_stall_timeout(options.stall_timeout_seconds);
  // The watchdog needs MPI, so until it runs there is only this rank's own clock.
  const auto fuse = detail::fuse_for("start");
  detail::start_job_promptly(6 * options.silence_timeout_seconds);
  state_->options = options;
  state_->all = detail::MpiComm::world();
  find_topology(*state_);
  place_on_cores(*state_);
  place_on_device(*state_, gpus);
  if (size() > 1 && options.stall_timeout_seconds > 0) {
    state_->watchdog.emplace(state_->all.duplicate(), state_->hosts, options.stall_timeout_seconds,
                             options.silence_timeout_seconds);
  }
  require_possible(options.transport);
}

World::~World() {
  // After an exception the others may be anywhere, and ending MPI would wait for them for ever.
  if (std::uncaught_exceptions() > 0) return;
  {
    const detail::InCollective activity(detail::end_of_job);
    state_->all.barrier();
  }
  state_.reset();
  detail::end_job_unless_guarded();
}

int World::rank() const { return state_->all.rank(); }
int World::size() const { return state_->all.size(); }
int World::local_rank() const { return state_->local.rank(); }
int World::local_size() const { return state_->local.size(); }
int World::node() const { return state_->node_of_rank[static_cast<size_t>(rank())]; }
int World::nodes() const { return state_->nodes; }
const std::vector<std::string>& World::hosts() const { return state_->hosts; }
const std::vector<int>& World::node_of_rank() const { return state_->node_of_rank; }
const WorldOptions& World::options() const { return state_->options; }
c10::Device World::device() const { return state_->device; }
bool World::has_gpu() const { return state_->has_gpu; }
bool World::forward_communicates() const { return state_->communicating_forwards > 0; }
const detail::MpiComm& World::all_ranks() const { return state_->all; }
const detail::MpiComm& World::node_ranks() const { return state_->local; }
std::shared_ptr<void>& World::host_communicator_slot() { return state_->host_communicator; }
int World::threads() const { return state_->threads; }
const std::vector<std::string>& World::notices() const { return state_->notices; }

std::string World::mpi_transport() { return detail::mpi_transport(); }

Flags& World::flags() {
  static Flags of_process;
  return of_process;
}

void World::seed(uint64_t seed) const {
  const auto seed_generator_of = [seed](c10::Device where) {
    at::Generator generator = at::globalContext().defaultGenerator(where);
    const std::scoped_lock lock(generator.mutex());
    generator.set_current_seed(seed);
  };
  seed_generator_of(c10::kCPU);
  if (device().is_cuda()) seed_generator_of(device());
}

void World::barrier() const {
  const detail::InCollective activity("barrier");
  state_->all.barrier();
}

void World::main_first(const std::function<void()>& section) const { run_first_on(*this, is_main(), section); }

void World::local_main_first(const std::function<void()>& section) const {
  run_first_on(*this, is_local_main(), section);
}

int run(const std::function<int()>& program) { return detail::run_guarded(program); }

bool go_on_alone() {
  if (std::getenv("OMPI_COMM_WORLD_RANK") != nullptr) return true;
  const bool first = detail::is_first_srun_task();
  detail::forget_srun();
  return first;
}

CommunicatingForward::CommunicatingForward(World& world) : world_(world) { ++world.state_->communicating_forwards; }

CommunicatingForward::~CommunicatingForward() { --world_.state_->communicating_forwards; }

SlowPhase::SlowPhase(const char* name) : outer_(detail::activity().slow_phase.exchange(name)) {}

SlowPhase::~SlowPhase() { detail::activity().slow_phase = outer_; }

}  // namespace lockstep
