#include <ctime>
#include <functional>

#include <lockstep/collectives/ranks.h>
#include <lockstep/io/checkpoint/checkpoint_writer.h>
#include <lockstep/io/checkpointer.h>
#include <lockstep/io/files/folder_lock.h>
#include <lockstep/runtime/activity.h>
#include <lockstep/runtime/device.h>
#include <lockstep/runtime/option_names.h>
#include <lockstep/runtime/worker.h>

namespace lockstep {
namespace {

void load_all_weights(const StateReader& state, const Weights& weights) {
  const TensorMap tensors = weights.all();
  for (const std::string& name : state.tensor_names()) {
    if (!tensors.contains(name)) state.refuse_because(concat("it has ", quote(name), ", which the model lacks"));
  }
  for (const auto& [name, tensor] : tensors) state.read_into(name, tensor);
}

double thread_cpu_seconds() {
  timespec used{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
  return static_cast<double>(used.tv_sec) + (1e-9 * static_cast<double>(used.tv_nsec));
}

}  // namespace

struct Checkpointer::Parts {
  struct Part {
    std::string name;
    std::function<void(StateWriter&)> save;
    std::function<void(StateReader&)> load;
  };

  World& world;
  bool blocking = false;
  std::optional<detail::FolderLock> folder_lock;
  std::shared_ptr<detail::CheckpointWriter> writer;  // The worker's while a save runs.
  std::shared_ptr<detail::Snapshot> last_snapshot;   // The same.
  std::vector<Part> added;
  Settings settings;
  std::optional<int64_t> spared;
  std::shared_ptr<std::atomic<double>> last_save_seconds = std::make_shared<std::atomic<double>>(0);
  std::shared_ptr<std::atomic<double>> last_cpu_seconds = std::make_shared<std::atomic<double>>(0);
  std::shared_ptr<std::atomic<bool>> saving = std::make_shared<std::atomic<bool>>(false);
  detail::Worker worker;

  void add(Part part) {
    if (part.name.empty() || part.name.find('/') != std::string::npos ||
        std::ranges::find(added, part.name, &Part::name) != added.end()) {
      throw Error("a part of a checkpoint needs a name of its own, with no slash, and ", quote(part.name), " is none");
    }
    added.push_back(std::move(part));
  }

  template <class Value, class Read>
  void add_value(const std::string& name, Value& value, Read read) {
    add({.name = name,
         .save = [name, &value](StateWriter& state) { state.put(name, value); },
         .load = [name, &value, read](StateReader& state) { value = (state.*read)(name); }});
  }

  std::optional<int64_t> restore(const std::function<std::optional<detail::StoredCheckpoint>()>& find) {
    const SlowPhase phase("loading a checkpoint");
    const std::string found = on_main(world, [&]() -> std::string {
      const std::optional<detail::StoredCheckpoint> stored = find();
      return stored ? concat(stored->path.string(), '\0', detail::to_text(stored->manifest)) : "";
    });
    if (found.empty()) return std::nullopt;
    const std::string path = found.substr(0, found.find('\0'));
    detail::OpenCheckpoint checkpoint{
        .world = world, .path = path, .manifest = detail::parse_manifest(found.substr(path.size() + 1), path)};
    StateReader state(checkpoint, "");
    writer->digests_of_constants.clear();
    for (const Part& part : added) part.load(state);
    world.barrier();  // Ranks may share the memory that they just filled.
    for (const auto& action : checkpoint.afterwards) action();
    return checkpoint.manifest.step;
  }
};

Checkpointer::Checkpointer(World& world, CheckpointOptions options)
    : parts_(new Parts{.world = world, .blocking = options.blocking}) {
  if (options.folder.empty()) throw InputError("a Checkpointer needs a folder");
  if (options.keep && *options.keep < 1) throw InputError(option("keep"), " must be at least 1, or all");
  if (options.shard_bytes < 1) throw InputError(option("shard-size"), " must be at least 1 byte");
  const SlowPhase phase("claiming the checkpoint folder");
  detail::CheckpointFolder folder(options.folder);
  on_main(world, [&] {
    parts_->folder_lock.emplace(options.folder);
    folder.tidy();
  });
  parts_->writer = std::make_shared<detail::CheckpointWriter>(
      detail::CheckpointWriter{.comm = world.all_ranks().duplicate(),
                               .folder = std::move(folder),
                               .shard_bytes = static_cast<size_t>(options.shard_bytes),
                               .keep = options.keep});
}

Checkpointer::~Checkpointer() {
  if (std::uncaught_exceptions() > 0) return;
  try {
    wait();
  } catch (...) {
    std::terminate();  // The World's handler reports it. A lost checkpoint must not pass for success.
  }
}

void Checkpointer::add(const std::string& name, Weights weights, std::set<std::string> constant) {
  const auto shared = std::make_shared<Weights>(std::move(weights));
  parts_->add({.name = name,
               .save =
                   [name, shared, constant = std::move(constant)](StateWriter& state) {
                     StateWriter section = state.section(name);
                     for (const auto& [key, tensor] : shared->parameters)
                       constant.contains(key) ? section.put_constant(key, tensor) : section.put_replicated(key, tensor);
                     for (const auto& [key, tensor] : shared->buffers) section.put(key, tensor);
                   },
               .load = [name, shared](StateReader& state) { load_all_weights(state.section(name), *shared); }});
}

void Checkpointer::add(const std::string& name, Stateful& part) {
  parts_->add({.name = name,
               .save = [name, &part](StateWriter& state) { state.put_part(name, part); },
               .load = [name, &part](StateReader& state) { state.read_part(name, part); }});
}

void Checkpointer::add(const std::string& name, int64_t& value) {
  parts_->add_value(name, value, &StateReader::integer);
}
void Checkpointer::add(const std::string& name, double& value) { parts_->add_value(name, value, &StateReader::number); }
void Checkpointer::add(const std::string& name, std::string& value) {
  parts_->add_value(name, value, &StateReader::text);
}

std::optional<int64_t> Checkpointer::restore() {
  wait();
  return parts_->restore([&] { return parts_->writer->folder.newest_whole(); });
}

int64_t Checkpointer::restore(const std::filesystem::path& checkpoint) {
  wait();
  return parts_->restore([&] { return detail::locate_checkpoint(checkpoint); }).value_or(0);
}

void Checkpointer::save(int64_t step, Interim interim) {
  if (step < 0) throw Error("a checkpoint's step must not be negative, but is ", step);
  wait();
  World& world = parts_->world;
  const SlowPhase phase("taking a snapshot");
  const double started = detail::now_seconds();
  auto snapshot = std::make_shared<detail::Snapshot>(
      detail::Snapshot{.rank = world.rank(),
                       .ranks = world.size(),
                       .manifest = {.step = step, .settings = parts_->settings, .interim = interim == Interim::yes},
                       .blocks = parts_->blocking});
  if (const auto last = std::exchange(parts_->last_snapshot, snapshot)) snapshot->used_pieces = std::move(last->pieces);
  snapshot->device = world.device();
  if (const int gpu = world.device().index(); world.device().is_cuda())
    snapshot->spare_device_bytes = (detail::gpu_bytes(gpu) - detail::peak_gpu_bytes(gpu)) / 4;
  StateWriter state(*snapshot, "");
  for (const Parts::Part& part : parts_->added) part.save(state);
  snapshot->used_pieces.clear();
  snapshot->start_copies();
  *parts_->saving = true;
  parts_->worker.submit([writer = parts_->writer, snapshot, spared = parts_->spared, started,
                         seconds = parts_->last_save_seconds, cpu_seconds = parts_->last_cpu_seconds,
                         saving = parts_->saving] {
    try {
      const double cpu_before = thread_cpu_seconds();
      snapshot->finish_copies();
      writer->write(*snapshot, spared);
      ++detail::activity().saves;
      *cpu_seconds = thread_cpu_seconds() - cpu_before;
      *seconds = detail::now_seconds() - started;
      *saving = false;
    } catch (const std::exception&) {
      World::flags().raise(Flag::save_failed);
      throw;
    }
  });
  if (!parts_->blocking) return;
  wait();
  parts_->last_snapshot.reset();
}

void Checkpointer::wait() {
  // Waiting for rank 0's disk is no stall, but waiting for a frozen rank's piece is.
  const SlowPhase phase("saving a checkpoint");
  const detail::InCollective activity("saving a checkpoint");
  parts_->worker.wait();
}

bool Checkpointer::is_saving() const { return *parts_->saving; }

double Checkpointer::last_save_seconds() const { return *parts_->last_save_seconds; }

double Checkpointer::last_save_cpu_seconds() const { return *parts_->last_cpu_seconds; }

void Checkpointer::spare(std::optional<int64_t> step) { parts_->spared = step; }

void Checkpointer::describe(Settings settings) { parts_->settings = std::move(settings); }

}  // namespace lockstep
