#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>

#include <lockstep/io/record.h>
#include <lockstep/io/state.h>
#include <lockstep/io/weights.h>
#include <lockstep/runtime/world.h>

namespace lockstep {

struct CheckpointOptions {
  /// Only rank 0 needs to see it.
  std::filesystem::path folder;
  /// How many of the newest to keep; all if unset.
  std::optional<int64_t> keep = 2;
  /// A shard holds whole tensors up to this size.
  int64_t shard_bytes = int64_t{1} << 30;
  /// A save takes no copy of weights and moments, and returns only once it is on the disk.
  bool blocking = false;
};

/// An interim checkpoint does not count towards `keep`, and is removed once there is a newer one.
enum class Interim : uint8_t { no, yes };

/// Saves and restores named parts of a program. Every call is collective. The parts must outlive it.
class Checkpointer {
 public:
  /// Refuses a folder that another job is using.
  Checkpointer(World& world, CheckpointOptions options);
  /// Waits for a save in progress; if that failed, the job ends with its message.
  ~Checkpointer();
  Checkpointer(const Checkpointer&) = delete;
  Checkpointer& operator=(const Checkpointer&) = delete;

  /// Only a restore may change the `constant` parameters. They are written once, and later checkpoints share the file.
  void add(const std::string& name, Weights weights, std::set<std::string> constant = {});
  void add(const std::string& name, Stateful& part);
  void add(const std::string& name, int64_t& value);
  void add(const std::string& name, double& value);
  void add(const std::string& name, std::string& value);

  /// Restores all parts from the last saved checkpoint that is whole, and returns its step. Returns nothing if
  /// there is no checkpoint, and throws if there are some but none is whole.
  std::optional<int64_t> restore();
  /// From that checkpoint, or the newest in that run's folder.
  int64_t restore(const std::filesystem::path& checkpoint);

  /// Copies the state and returns; the files are written in the background. Waits for the save before, if need be.
  void save(int64_t step, Interim interim = Interim::no);
  /// Returns when the last save is on the disk. If it failed, throws on every rank.
  void wait();
  /// Whether a save is still on its way to the disk. Not collective.
  bool is_saving() const;
  /// How long the last save that has ended took to reach the disk; 0 before the first. Not collective.
  double last_save_seconds() const;
  /// The processor time that it took in the background. Not collective.
  double last_save_cpu_seconds() const;

  /// Keeps the checkpoint of this step however old it grows: the best one, say.
  void spare(std::optional<int64_t> step);
  /// Recorded in each manifest, for people to read.
  void describe(Settings settings);

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace lockstep
