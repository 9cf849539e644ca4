// Rank 0 learns which pieces each rank holds, lays out the shards, and then asks for one chunk after another and
// writes it to its place. So it holds one chunk at a time, and the others only answer. A last request ends the save.

#include <algorithm>

#include <fcntl.h>
#include <nlohmann/json.hpp>

#include <lockstep/io/checkpoint/checkpoint_writer.h>
#include <lockstep/io/files.h>
#include <lockstep/io/files/tensor_types.h>
#include <lockstep/io/hdf5/hdf5.h>
#include <lockstep/runtime/mpi.h>

namespace lockstep::detail {
namespace {

constexpr size_t chunk_bytes = size_t{4} << 20U;

/// Part of the `piece`-th piece that a rank listed. No bytes means that the save is over.
struct Request {
  size_t piece = 0;
  size_t offset = 0;
  size_t bytes = 0;
};

struct HeldPiece {
  int rank = 0;
  size_t index = 0;   ///< In that rank's list.
  size_t offset = 0;  ///< In the tensor, in bytes.
  size_t bytes = 0;
};

using Catalogue = std::map<std::string, std::vector<HeldPiece>>;

void send_to(const MpiComm& comm, int rank, const void* data, size_t bytes) {
  Transfers transfers(comm);
  transfers.send(rank, data, bytes);
  transfers.wait();
}

void receive_from(const MpiComm& comm, int rank, void* data, size_t bytes) {
  Transfers transfers(comm);
  transfers.receive(rank, data, bytes);
  transfers.wait();
}

void send_text(const MpiComm& comm, int rank, const std::string& text) {
  const size_t length = text.size();
  send_to(comm, rank, &length, sizeof length);
  send_to(comm, rank, text.data(), length);
}

std::string receive_text(const MpiComm& comm, int rank) {
  size_t length = 0;
  receive_from(comm, rank, &length, sizeof length);
  std::string text(length, '\0');
  receive_from(comm, rank, text.data(), length);
  return text;
}

// This rank's pieces, and their list for rank 0.
struct Holdings {
  std::vector<at::Tensor> pieces;
  std::string list;

  explicit Holdings(const Snapshot& snapshot) {
    nlohmann::json entries = nlohmann::json::array();
    for (const auto& [name, of_tensor] : snapshot.pieces) {
      for (const auto& [offset, values] : of_tensor) {
        pieces.push_back(values.view(-1).view(at::kByte));
        entries.push_back({name, static_cast<size_t>(offset) * values.itemsize(), values.nbytes()});
      }
    }
    nlohmann::json::to_msgpack(entries, list);
  }

  at::Tensor on_host(const Request& request) const {
    return pieces.at(request.piece)
        .narrow(0, static_cast<int64_t>(request.offset), static_cast<int64_t>(request.bytes))
        .cpu();
  }
};

std::string serve(const MpiComm& comm, const Holdings& mine) {
  send_text(comm, 0, mine.list);
  for (Request request;;) {
    receive_from(comm, 0, &request, sizeof request);
    if (request.bytes == 0) return receive_text(comm, 0);
    send_to(comm, 0, mine.on_host(request).const_data_ptr(), request.bytes);
  }
}

Catalogue collect_catalogue(const MpiComm& comm, const Holdings& mine) {
  Catalogue catalogue;
  for (int rank = 0; rank < comm.size(); ++rank) {
    size_t index = 0;
    for (const auto& entry : nlohmann::json::from_msgpack(rank == 0 ? mine.list : receive_text(comm, rank))) {
      catalogue[entry[0]].push_back({.rank = rank, .index = index++, .offset = entry[1], .bytes = entry[2]});
    }
  }
  return catalogue;
}

void require_covered(const std::string& name, const StoredTensor& tensor, std::vector<HeldPiece>& pieces) {
  std::ranges::sort(pieces, {}, &HeldPiece::offset);
  size_t covered = 0;
  bool seamless = true;
  for (const HeldPiece& piece : pieces) {
    seamless = seamless && piece.offset == covered;
    covered += piece.bytes;
  }
  if (!seamless || covered != tensor.bytes())
    throw Error("the ranks' pieces of ", quote(name), " do not cover it once");
}

using ShardPlan = std::vector<Hdf5File::Reserved>;

enum class Content : uint8_t { constant, changing };

// The next shards. Tensors stay whole, so one that is larger than the limit has a shard to itself.
std::vector<ShardPlan> plan_shards(Snapshot& snapshot, Content content, size_t limit) {
  std::vector<ShardPlan> shards(1);
  size_t filled = 0;
  for (auto& [name, tensor] : snapshot.manifest.tensors) {
    if (snapshot.constants.contains(name) != (content == Content::constant)) continue;
    if (filled > 0 && filled + tensor.bytes() > limit) {
      shards.emplace_back();
      filled = 0;
    }
    filled += tensor.bytes();
    tensor.shard = snapshot.manifest.shards.size() + shards.size() - 1;
    shards.back().push_back({.name = name, .sizes = tensor.sizes, .type = tensor_type_named(tensor.type).type});
  }
  return shards;
}

// Brings the bytes of a tensor to rank 0, a chunk at a time and in order.
struct Collector {
  const MpiComm& comm;
  const Holdings& mine;
  const Manifest& manifest;
  Catalogue catalogue;
  std::vector<std::byte> chunk;

  void stream(const std::string& name, const std::function<void(size_t offset, const void*, size_t bytes)>& take) {
    require_covered(name, manifest.tensors.at(name), catalogue[name]);
    for (const HeldPiece& piece : catalogue[name]) {
      for (size_t done = 0; done < piece.bytes; done += chunk_bytes) {
        const Request request{.piece = piece.index, .offset = done, .bytes = std::min(chunk_bytes, piece.bytes - done)};
        if (piece.rank == 0) {
          take(piece.offset + done, mine.on_host(request).const_data_ptr(), request.bytes);
          continue;
        }
        chunk.resize(std::max(chunk.size(), request.bytes));
        send_to(comm, piece.rank, &request, sizeof request);
        receive_from(comm, piece.rank, chunk.data(), request.bytes);
        take(piece.offset + done, chunk.data(), request.bytes);
      }
    }
  }
};

StoredShard write_shard(const fs::path& path, const ShardPlan& tensors, Collector& collector) {
  const std::vector<size_t> offsets = Hdf5File::lay_out(path, tensors);
  const File file(path, O_WRONLY);
  for (size_t i = 0; i < tensors.size(); ++i) {
    collector.stream(tensors[i].name, [&](size_t offset, const void* data, size_t bytes) {
      file.write_at(offsets[i] + offset, data, bytes);
    });
    file.start_sync();
  }
  StoredShard shard{.bytes = file.size(), .checksum = checksum_of_file(path)};
  file.sync();
  file.close();
  return shard;
}

void write_changing_shards(const fs::path& folder, Snapshot& snapshot, size_t limit, Collector& collector) {
  std::vector<StoredShard>& shards = snapshot.manifest.shards;
  for (const ShardPlan& tensors : plan_shards(snapshot, Content::changing, limit))
    shards.push_back(write_shard(folder / shard_name(shards.size()), tensors, collector));
}

const std::string& digest_of_constants(CheckpointWriter& writer, const ShardPlan& tensors, Collector& collector) {
  std::vector<std::string> names;
  for (const Hdf5File::Reserved& each : tensors) names.push_back(each.name);
  std::string& digest = writer.digests_of_constants[names];
  if (!digest.empty()) return digest;
  Checksum checksum;
  for (const auto& [name, sizes, type] : tensors) {
    checksum.add(concat(name, type, at::IntArrayRef(sizes)));
    collector.stream(name, [&](size_t /*offset*/, const void* data, size_t bytes) { checksum.add(data, bytes); });
  }
  return digest = checksum.hex();
}

// Not all file systems have links. And a file that has come to harm must not be handed on.
bool link_whole_shard(const fs::path& earlier, const StoredShard& shard, const fs::path& path) {
  std::error_code problem;
  try {
    if (checksum_of_file(earlier) != shard.checksum) return false;
  } catch (const Error&) {
    return false;
  }
  fs::create_hard_link(earlier, path, problem);
  return !problem;
}

void add_constant_shards(CheckpointWriter& writer, const fs::path& folder, Snapshot& snapshot, Collector& collector) {
  if (snapshot.constants.empty()) return;
  const StoredCheckpoint last = writer.folder.last_published().value_or(StoredCheckpoint());
  std::vector<StoredShard>& shards = snapshot.manifest.shards;
  for (const ShardPlan& tensors : plan_shards(snapshot, Content::constant, writer.shard_bytes)) {
    const size_t index = shards.size();
    const std::string name = shard_name(index);
    const std::string& digest = digest_of_constants(writer, tensors, collector);
    const bool linked = index < last.manifest.shards.size() && last.manifest.shards[index].constants == digest &&
                        link_whole_shard(last.path / name, last.manifest.shards[index], folder / name);
    shards.push_back(linked ? last.manifest.shards[index] : write_shard(folder / name, tensors, collector));
    shards.back().constants = digest;
  }
}

std::string reason_for(const std::exception& error) {
  const auto* of_files = dynamic_cast<const fs::filesystem_error*>(&error);
  if (of_files == nullptr) return error.what();
  return concat("cannot write ", quote_path(of_files->path1()), ": ", of_files->code().message());
}

}  // namespace

void CheckpointWriter::write(Snapshot& snapshot, std::optional<int64_t> spared_step) {
  const Holdings mine(snapshot);
  std::string failure;
  if (comm.rank() != 0) {
    failure = serve(comm, mine);
  } else {
    Collector collector{
        .comm = comm, .mine = mine, .manifest = snapshot.manifest, .catalogue = collect_catalogue(comm, mine)};
    fs::path temporary;
    try {
      temporary = folder.begin(snapshot.manifest.step);
      add_constant_shards(*this, temporary, snapshot, collector);
      write_changing_shards(temporary, snapshot, shard_bytes, collector);
      folder.publish(temporary, snapshot.manifest);
      folder.rotate(keep, spared_step);
    } catch (const std::exception& error) {
      failure = concat("rank 0 on ", host_name(), ": ", reason_for(error));
      std::error_code ignored;
      if (!temporary.empty()) fs::remove_all(temporary, ignored);
    }
    for (int rank = 1; rank < comm.size(); ++rank) {
      const Request over;
      send_to(comm, rank, &over, sizeof over);
      send_text(comm, rank, failure);
    }
  }
  if (!failure.empty()) {
    throw JobError("saving the checkpoint of update ", snapshot.manifest.step, " failed on ", failure,
                   ". Earlier checkpoints are untouched; make room or mend the folder, and start the job again.");
  }
}

}  // namespace lockstep::detail
