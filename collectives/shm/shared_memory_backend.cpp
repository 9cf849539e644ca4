// Collectives among the ranks of one node, with no messages.
//
// Time passes in rounds. In a round every rank writes to its own mailbox, all meet, and then they read each other's.
// A rank has two mailboxes and uses them in turn: it can return to one only after a further meeting, which the others
// reach only when they have read it. So a round needs a single meeting.
//
// Buffers from allocate() are mapped by all ranks, and are read where they lie.

#include <atomic>

#include <lockstep/collectives/common/backend.h>
#include <lockstep/collectives/common/parts.h>
#include <lockstep/collectives/common/reduce_kernel.h>
#include <lockstep/collectives/shm/shared_buffers.h>
#include <lockstep/runtime/activity.h>

namespace lockstep::detail {
namespace {

constexpr size_t cache_line = 64;
constexpr size_t mailbox_bytes = size_t{128} << 10U;  // Small enough to be read from cache.

struct Mailbox {
  alignas(cache_line) Signature signature;
  alignas(cache_line) std::array<std::byte, mailbox_bytes> data;
};

struct RankSlot {
  alignas(cache_line) uint64_t meetings;  // How many this rank has come to; accessed atomically.
  std::array<Mailbox, 2> mailboxes;
};

class SharedMemoryBackend final : public Backend {
 public:
  explicit SharedMemoryBackend(MpiComm comm)
      : comm_(std::move(comm)),
        rank_(comm_.rank()),
        ranks_(comm_.size()),
        slots_(comm_, sizeof(RankSlot), ranks_),
        sources_(static_cast<size_t>(ranks_)) {}

  std::string_view name() const override { return "shared-memory"; }

  void run(const Operation& operation) override {
    signature_ = operation.signature();
    if (signature_.elements == 0) {
      meet();
    } else if (operation.collective == Collective::allreduce) {
      allreduce(operation);
    } else if (operation.collective == Collective::reduce_scatter) {
      reduce_scatter(operation);
    } else {
      distribute(operation);
    }
  }

  at::Tensor allocate(int64_t elements, const at::TensorOptions& options, Copies copies) override {
    return buffers_.allocate(comm_, elements, options, copies);
  }

  // The cores do the work either way, so nothing is gained by starting early. Waiting saves meetings.
  void start(const Operation& operation) override { started_.push_back(operation); }

  void finish_started() override {
    signature_ = {.elements = std::ssize(started_), .collective = Collective::buckets};
    meet();
    for (const Operation& operation : std::exchange(started_, {})) exchange_in_place(operation);
    meet();
  }

 private:
  RankSlot& slot(int rank) const { return *reinterpret_cast<RankSlot*>(slots_.part(rank)); }
  std::byte* outbox() const { return slot(rank_).mailboxes[(meetings_ + 1) % 2].data.data(); }
  Mailbox& posted_by(int rank) const { return slot(rank).mailboxes[meetings_ % 2]; }

  void meet() {
    slot(rank_).mailboxes[++meetings_ % 2].signature = signature_;
    std::atomic_ref(slot(rank_).meetings).store(meetings_, std::memory_order_release);
    Backoff backoff;
    for (int other = 0; other < ranks_; ++other) {
      while (std::atomic_ref(slot(other).meetings).load(std::memory_order_acquire) < meetings_) backoff.pause();
    }
    for (int other = 1; other < ranks_; ++other) {
      if (posted_by(other).signature != posted_by(0).signature) {
        throw_mismatch(0, posted_by(0).signature, other, posted_by(other).signature);
      }
    }
  }

  // Reduces what all ranks posted at `offset`. This rank's own share is read from `own` instead.
  void reduce_posted(std::byte* result, size_t offset, const std::byte* own, size_t count) {
    for (int other = 0; other < ranks_; ++other) {
      sources_[static_cast<size_t>(other)] = other == rank_ ? own : posted_by(other).data.data() + offset;
    }
    reduce_into(result, sources_, count, signature_.type, signature_.reduce);
  }

  void allreduce(const Operation& operation) {
    constexpr size_t latency_bound_bytes = size_t{8} << 10U;
    const size_t total = operation.input.nbytes();
    if (total <= latency_bound_bytes) {
      copy_bytes(outbox(), operation.out(), total);
      meet();
      reduce_posted(operation.out(), 0, operation.out(), static_cast<size_t>(operation.input.numel()));
      return;
    }
    for (size_t done = 0; done < total; done += mailbox_bytes) {
      allreduce_by_parts(operation.out() + done, std::min(mailbox_bytes, total - done), operation.input.itemsize());
    }
  }

  // Each rank reduces one part, and writes the result back over what the others posted. Those cache lines are with it
  // already, so each moves between two cores only there and back.
  void allreduce_by_parts(std::byte* data, size_t bytes, size_t width) {
    const Parts parts(bytes / width, ranks_);
    const size_t mine = parts.begin(rank_) * width;
    const size_t rest = parts.begin(rank_ + 1) * width;
    std::byte* posted = outbox();
    copy_bytes(posted, data, mine);
    copy_bytes(posted + rest, data + rest, bytes - rest);
    meet();
    reduce_posted(data + mine, mine, data + mine, parts.length(rank_));
    for (int other = 0; other < ranks_; ++other) {
      if (other != rank_) copy_bytes(posted_by(other).data.data() + mine, data + mine, rest - mine);
    }
    meet();
    copy_bytes(data, posted, mine);
    copy_bytes(data + rest, posted + rest, bytes - rest);
  }

  void reduce_scatter(const Operation& operation) {
    const size_t width = operation.input.itemsize();
    const size_t part = operation.output.nbytes();
    const size_t slot = mailbox_bytes / static_cast<size_t>(ranks_) / width * width;
    for (size_t done = 0; done < part; done += slot) {
      const size_t bytes = std::min(slot, part - done);
      const auto piece = [&](int rank) { return operation.in() + (part * static_cast<size_t>(rank)) + done; };
      for (int other = 0; other < ranks_; ++other) {
        if (other != rank_) copy_bytes(outbox() + (slot * static_cast<size_t>(other)), piece(other), bytes);
      }
      meet();
      reduce_posted(operation.out() + done, slot * static_cast<size_t>(rank_), piece(rank_), bytes / width);
    }
  }

  // Broadcast, gather and all-gather differ only in who posts and who reads.
  void distribute(const Operation& operation) {
    const bool one_sender = operation.collective == Collective::broadcast;
    const bool reads = operation.collective != Collective::gather || rank_ == operation.root;
    const size_t total = operation.input.nbytes();
    for (size_t done = 0; done < total; done += mailbox_bytes) {
      const size_t bytes = std::min(mailbox_bytes, total - done);
      if (!one_sender || rank_ == operation.root) copy_bytes(outbox(), operation.in() + done, bytes);
      meet();
      for (int sender = 0; reads && sender < ranks_; ++sender) {
        if (one_sender && sender != operation.root) continue;
        const std::byte* from = sender == rank_ ? operation.in() + done : posted_by(sender).data.data();
        copy_bytes(operation.out() + (one_sender ? 0 : total * static_cast<size_t>(sender)) + done, from, bytes);
      }
    }
  }

  void exchange_in_place(const Operation& operation) {
    if (operation.output.numel() == 0) return;
    const std::vector<std::byte*> places = buffers_.on_each_rank(comm_, operation.out());
    if (operation.collective == Collective::reduce_scatter) {
      sources_.assign(places.begin(), places.end());
      reduce_into(operation.out(), sources_, static_cast<size_t>(operation.output.numel()),
                  operation.output.scalar_type(), operation.reduce);
      return;
    }
    // With one copy for the node, every part is in place already and nothing is copied.
    const size_t part = operation.input.nbytes();
    for (size_t other = 0; other < places.size(); ++other)
      copy_bytes(operation.out() + (part * other), places[other] + (part * other), part);
  }

  MpiComm comm_;
  int rank_;
  int ranks_;
  SharedSegment slots_;
  uint64_t meetings_ = 0;
  Signature signature_;
  std::vector<const std::byte*> sources_;
  SharedBuffers buffers_;
  std::vector<Operation> started_;
};

}  // namespace

std::shared_ptr<Backend> make_shared_memory_backend(MpiComm comm) {
  return std::make_shared<SharedMemoryBackend>(std::move(comm));
}

}  // namespace lockstep::detail
