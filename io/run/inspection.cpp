#include <algorithm>

#include <torch/version.h>

#include <lockstep/collectives/communicator.h>
#include <lockstep/io/checkpoint/checkpoint_folder.h>
#include <lockstep/io/files.h>
#include <lockstep/io/files/safetensors_index.h>
#include <lockstep/io/hdf5/hdf5.h>
#include <lockstep/io/inspection.h>
#include <lockstep/runtime/mpi.h>

namespace lockstep {
namespace {

CheckpointReport inspect(const std::filesystem::path& path) {
  try {
    const detail::Manifest manifest = detail::verify_checkpoint(path).manifest;
    CheckpointReport report{.path = path,
                            .format_version = manifest.format_version,
                            .step = manifest.step,
                            .sequence = manifest.sequence,
                            .shards = std::ssize(manifest.shards),
                            .settings = manifest.settings};
    for (const detail::StoredShard& shard : manifest.shards) report.bytes += static_cast<int64_t>(shard.bytes);
    for (const auto& [name, tensor] : manifest.tensors)
      report.tensors.push_back({.name = name, .type = tensor.type, .shape = tensor.sizes});
    return report;
  } catch (const detail::Damaged& damage) {
    return {.path = path, .damage = damage.what()};
  }
}

}  // namespace

std::vector<CheckpointReport> inspect_checkpoints(const std::filesystem::path& path) {
  if (detail::is_checkpoint(path)) return {inspect(path)};
  std::vector<CheckpointReport> reports;
  for (const std::filesystem::path& each : detail::checkpoints_of(path).list()) reports.push_back(inspect(each));
  if (reports.empty())
    throw InputError(detail::quote_path(path), " holds no checkpoint. Name a checkpoint or a run's folder.");
  std::ranges::sort(reports, {},
                    [](const CheckpointReport& report) { return std::pair(report.sequence, report.path); });
  return reports;
}

std::optional<std::vector<std::string>> safetensors_names(const std::filesystem::path& path) {
  if (!std::filesystem::is_regular_file(path)) return std::nullopt;
  if (path.extension() != ".safetensors" && !detail::is_safetensors(detail::read_unpacked(path, 16)))
    return std::nullopt;
  std::vector<std::string> names;
  for (const auto& [name, entry] : detail::index_safetensors(path).entries) names.push_back(name);
  return names;
}

std::string library_versions() {
  return concat("Lockstep " LOCKSTEP_VERSION ", LibTorch " TORCH_VERSION ", ", detail::mpi_version(), ", HDF5 ",
                detail::hdf5_version(), ", ", detail::nccl_version());
}

}  // namespace lockstep
