// Collectives as point-to-point messages. Open MPI's own cannot add bf16 or fp16, count in ints, and use weak
// algorithms when they do not block.
//
// Each rank owns one part of a tensor. To reduce, every rank sends each part straight to its owner, who adds them
// in rank order; to gather, owners send their part to everyone. A rank so sends (ranks - 1) / ranks of the tensor
// each way, as in a ring, and the order of the sum never depends on timing. Long sends are posted before
// receives, for the reason that bucket_exchange.cpp gives.

#include <lockstep/collectives/common/backend.h>
#include <lockstep/collectives/common/parts.h>
#include <lockstep/collectives/common/reduce_kernel.h>
#include <lockstep/collectives/mpi/bucket_exchange.h>
#include <lockstep/collectives/shm/shared_buffers.h>
#include <lockstep/runtime/worker.h>

namespace lockstep::detail {
namespace {

class Messages {
 public:
  explicit Messages(MpiRanks ranks)
      : comm_(std::move(ranks.all)),
        buckets_(comm_, std::move(ranks.node), ranks.node_of_rank),
        spans_nodes_(std::ranges::max(ranks.node_of_rank) > 0) {}

  const MpiComm& comm() const { return comm_; }
  BucketExchange& buckets() { return buckets_; }

  void carry_out(const Operation& operation) {
    switch (operation.collective) {
      case Collective::allreduce:
        allreduce(operation);
        break;
      case Collective::reduce_scatter:
        reduce_parts(operation, operation.out());
        break;
      case Collective::all_gather:
        copy_bytes(operation.out() + (operation.input.nbytes() * static_cast<size_t>(comm_.rank())), operation.in(),
                   operation.input.nbytes());
        share_parts(operation.output);
        break;
      case Collective::gather:
        gather(operation);
        break;
      case Collective::broadcast:
        comm_.broadcast({operation.out(), operation.output.nbytes()}, operation.root);
        break;
      default:  // Agreeing on a barrier is the barrier.
        break;
    }
  }

 private:
  // Ranks start at different peers, so that no link serves all at once.
  int after(int distance) const { return (comm_.rank() + distance) % comm_.size(); }
  int before(int distance) const { return after(comm_.size() - distance); }

  // A short tensor goes whole to everyone, which saves a round. On one node both ways add in rank order, as shared
  // memory does, so a run keeps its bits when the back end changes. Across nodes, that many messages would not scale.
  void allreduce(const Operation& operation) {
    constexpr size_t latency_bound_bytes = size_t{64} << 10U;
    const at::Tensor& tensor = operation.input;
    const size_t bytes = tensor.nbytes();
    const bool folds = operation.reduce != Reduce::mean && !at::isReducedFloatingType(tensor.scalar_type());
    if (spans_nodes_ && folds && bytes <= latency_bound_bytes) {
      fold_over_ranks(comm_, {operation.out(), bytes},
                      [&](const std::byte* lower, const std::byte* higher, std::byte* result) {
                        reduce_into(result, std::array{lower, higher}, static_cast<size_t>(tensor.numel()),
                                    tensor.scalar_type(), operation.reduce);
                      });
      return;
    }
    if (bytes * static_cast<size_t>(comm_.size()) > latency_bound_bytes) {
      const Parts parts(static_cast<size_t>(tensor.numel()), comm_.size());
      reduce_parts(operation, operation.out() + (parts.begin(comm_.rank()) * tensor.itemsize()));
      share_parts(tensor);
      return;
    }
    inbox_.resize(std::max(inbox_.size(), latency_bound_bytes));
    std::vector<const std::byte*> sources(static_cast<size_t>(comm_.size()), operation.in());
    Transfers transfers(comm_);
    for (int distance = 1; distance < comm_.size(); ++distance) {
      std::byte* slot = inbox_.data() + (static_cast<size_t>(distance) * bytes);
      sources[static_cast<size_t>(before(distance))] = slot;
      transfers.receive(before(distance), slot, bytes);
      transfers.send(after(distance), operation.in(), bytes);
    }
    transfers.wait();
    reduce_into(operation.out(), sources, static_cast<size_t>(tensor.numel()), tensor.scalar_type(), operation.reduce);
  }

  // Goes in rounds, so that the inbox stays small however long the tensor is.
  void reduce_parts(const Operation& operation, std::byte* result) {
    constexpr size_t inbox_bytes = size_t{16} << 20U;
    const auto ranks = static_cast<size_t>(comm_.size());
    const size_t width = operation.input.itemsize();
    const Parts parts(static_cast<size_t>(operation.input.numel()), comm_.size());
    const size_t round = std::min(parts.longest, inbox_bytes / width / ranks);
    inbox_.resize(std::max(inbox_.size(), round * width * (ranks - 1)));
    std::vector<const std::byte*> sources(ranks);
    Transfers transfers(comm_);

    for (size_t done = 0; done < parts.longest; done += round) {
      const auto piece = [&](int rank) { return operation.in() + ((parts.begin(rank) + done) * width); };
      const auto length = [&](int rank) {
        return std::min(round, parts.length(rank) - std::min(done, parts.length(rank)));
      };
      const size_t mine = length(comm_.rank());
      sources[static_cast<size_t>(comm_.rank())] = piece(comm_.rank());
      for (int distance = 1; distance < comm_.size(); ++distance) {
        transfers.send(after(distance), piece(after(distance)), length(after(distance)) * width);
      }
      for (int distance = 1; distance < comm_.size(); ++distance) {
        std::byte* slot = inbox_.data() + (static_cast<size_t>(distance - 1) * round * width);
        sources[static_cast<size_t>(before(distance))] = slot;
        transfers.receive(before(distance), slot, mine * width);
      }
      transfers.wait();
      reduce_into(result + (done * width), sources, mine, operation.input.scalar_type(), operation.reduce);
    }
  }

  void share_parts(const at::Tensor& tensor) {
    const size_t width = tensor.itemsize();
    const Parts parts(static_cast<size_t>(tensor.numel()), comm_.size());
    const auto part = [&](int rank) {
      return static_cast<std::byte*>(tensor.data_ptr()) + (parts.begin(rank) * width);
    };
    Transfers transfers(comm_);
    for (int distance = 1; distance < comm_.size(); ++distance) {
      transfers.send(after(distance), part(comm_.rank()), parts.length(comm_.rank()) * width);
    }
    for (int distance = 1; distance < comm_.size(); ++distance) {
      transfers.receive(before(distance), part(before(distance)), parts.length(before(distance)) * width);
    }
    transfers.wait();
  }

  void gather(const Operation& operation) {
    const size_t bytes = operation.input.nbytes();
    Transfers transfers(comm_);
    if (comm_.rank() == operation.root) {
      const auto place = [&](int rank) { return operation.out() + (bytes * static_cast<size_t>(rank)); };
      copy_bytes(place(comm_.rank()), operation.in(), bytes);
      for (int distance = 1; distance < comm_.size(); ++distance) {
        transfers.receive(after(distance), place(after(distance)), bytes);
      }
    } else {
      transfers.send(operation.root, operation.in(), bytes);
    }
    transfers.wait();
  }

  MpiComm comm_;
  BucketExchange buckets_;
  bool spans_nodes_;
  std::vector<std::byte> inbox_;
};

class MpiBackend final : public Backend {
 public:
  explicit MpiBackend(MpiRanks ranks) : messages_(std::make_shared<Messages>(std::move(ranks))) {}

  std::string_view name() const override { return node() ? "shared-memory+mpi" : "mpi"; }

  void run(const Operation& operation) override {
    require_agreement(messages_->comm(), operation.signature());
    messages_->carry_out(operation);
  }

  // Messages advance only inside MPI calls, so overlap takes a thread.
  void start(const Operation& operation) override {
    if (messages_->comm().size() == 1 || operation.output.numel() == 0) return;
    if (!worker_) worker_.emplace();
    const bool reduces = operation.collective == Collective::reduce_scatter;
    std::byte* bucket = reduces ? operation.in() : operation.out();
    const std::vector<std::byte*> places = node() ? shared_.on_each_rank(*node(), bucket) : std::vector{bucket};
    worker_->submit([messages = messages_, operation, reduces, places] {
      reduces ? messages->buckets().reduce_scatter(operation, places)
              : messages->buckets().all_gather(operation, places);
    });
  }

  void finish_started() override {
    if (worker_) worker_->wait();
    messages_->buckets().meet();
  }

  at::Tensor allocate(int64_t elements, const at::TensorOptions& options, Copies copies) override {
    if (!node()) return Backend::allocate(elements, options, copies);
    at::Tensor buffer;
    std::string shortage;
    try {
      buffer = shared_.allocate(*node(), elements, options, copies);
    } catch (const NoSharedMemory& reason) {
      shortage = reason.what();
    }
    shortage = std::ranges::max(messages_->comm().all_gather(shortage));
    if (!shortage.empty()) throw NoSharedMemory(shortage);
    return buffer;
  }

 private:
  const std::optional<MpiComm>& node() const { return messages_->buckets().node(); }

  SharedBuffers shared_;
  std::shared_ptr<Messages> messages_;  // The worker's between start and finish_started.
  std::optional<Worker> worker_;
};

}  // namespace

std::shared_ptr<Backend> make_mpi_backend(MpiRanks ranks) { return std::make_shared<MpiBackend>(std::move(ranks)); }

}  // namespace lockstep::detail
