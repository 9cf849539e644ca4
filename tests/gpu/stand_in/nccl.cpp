// An NCCL that really moves and adds, over MPI, in whatever memory it is given. Every call is done when it returns.

#include <algorithm>
#include <cstring>
#include <vector>

#include <c10/util/BFloat16.h>
#include <c10/util/Half.h>
#include <mpi.h>
#include <nccl.h>

#include "stand_in.h"

namespace stand_in {

struct Communicator {
  MPI_Comm mpi = MPI_COMM_NULL;
  size_t size = 0;
  size_t rank = 0;
};

namespace {

thread_local int open_groups = 0;
thread_local std::vector<MPI_Request> in_group;

int counted() { return count(nccl_calls) + (open_groups == 0 ? count(nccl_groups) : 0); }

template <class Action>
int with_type(ncclDataType_t type, Action action) {
  switch (type) {
    case ncclFloat64:
      return action(double{});
    case ncclFloat32:
      return action(float{});
    case ncclFloat16:
      return action(c10::Half{});
    case ncclBfloat16:
      return action(c10::BFloat16{});
    case ncclInt64:
      return action(int64_t{});
    case ncclInt32:
      return action(int32_t{});
    case ncclInt8:
      return action(int8_t{});
    default:
      return action(uint8_t{});
  }
}

int bytes_of(size_t elements, ncclDataType_t type) {
  return with_type(type, [&](auto one) { return static_cast<int>(elements * sizeof one); });
}

// `of_ranks` has each rank's elements, one rank after another.
template <class Number>
int combine(const Number* of_ranks, Number* out, size_t elements, ncclRedOp_t how, size_t ranks) {
  using Wide = std::conditional_t<std::is_class_v<Number>, float, Number>;
  for (size_t i = 0; i < elements; ++i) {
    Wide total = of_ranks[i];
    for (size_t rank = 1; rank < ranks; ++rank) {
      const Wide next = of_ranks[(rank * elements) + i];
      total = how == ncclMin ? std::min(total, next)
                             : (how == ncclMax ? std::max(total, next) : static_cast<Wide>(total + next));
    }
    out[i] = static_cast<Number>(how == ncclAvg ? static_cast<Wide>(total / static_cast<Wide>(ranks)) : total);
  }
  return counted();
}

using Exchange = decltype(&MPI_Allgather);

int reduce(Exchange exchange, const void* in, void* out, size_t elements, ncclDataType_t type, ncclRedOp_t how,
           const Communicator& comm) {
  return with_type(type, [&]<class Number>(Number) {
    std::vector<Number> of_ranks(elements * comm.size);
    const int bytes = bytes_of(elements, type);
    exchange(in, bytes, MPI_BYTE, of_ranks.data(), bytes, MPI_BYTE, comm.mpi);
    return combine(of_ranks.data(), static_cast<Number*>(out), elements, how, comm.size);
  });
}

}  // namespace

// An id is the world rank of the communicator's first rank.
STAND_IN(ncclGetUniqueId, ncclUniqueId* out) { return MPI_Comm_rank(MPI_COMM_WORLD, reinterpret_cast<int*>(out)); }
STAND_IN(ncclCommInitRankConfig, Communicator** out, int size, ncclUniqueId id, int rank) {
  int first = 0;
  std::memcpy(&first, &id, sizeof first);
  *out = new Communicator{.size = static_cast<size_t>(size), .rank = static_cast<size_t>(rank)};
  // All ranks make their communicators at once, whether those are of the job, of a node or across nodes.
  return MPI_Comm_split(MPI_COMM_WORLD, first, rank, &(*out)->mpi) + counted();
}
STAND_IN(ncclCommDestroy, Communicator* comm) {
  MPI_Comm_free(&comm->mpi);
  delete comm;
  return 0;
}
IGNORED(ncclCommAbort)
IGNORED(ncclCommFinalize)
STAND_IN(ncclCommGetAsyncError, Unused, ncclResult_t* out) { return give(out, ncclSuccess); }

STAND_IN(ncclGroupStart) { return open_groups++ == 0 ? count(nccl_groups) : 0; }
STAND_IN(ncclGroupEnd) {
  if (--open_groups > 0) return 0;
  MPI_Waitall(static_cast<int>(in_group.size()), in_group.data(), MPI_STATUSES_IGNORE);
  in_group.clear();
  return 0;
}

STAND_IN(ncclAllReduce, void* in, void* out, size_t elements, ncclDataType_t type, ncclRedOp_t how,
         Communicator* comm) {
  return reduce(MPI_Allgather, in, out, elements, type, how, *comm);
}
STAND_IN(ncclReduceScatter, void* in, void* out, size_t elements, ncclDataType_t type, ncclRedOp_t how,
         Communicator* comm) {
  return reduce(MPI_Alltoall, in, out, elements, type, how, *comm);
}
STAND_IN(ncclAllGather, void* in, char* out, size_t elements, ncclDataType_t type, Communicator* comm) {
  const int bytes = bytes_of(elements, type);
  std::memmove(out + (static_cast<size_t>(bytes) * comm->rank), in, static_cast<size_t>(bytes));
  return MPI_Allgather(MPI_IN_PLACE, 0, MPI_BYTE, out, bytes, MPI_BYTE, comm->mpi) + counted();
}
STAND_IN(ncclBroadcast, void* in, void* out, size_t elements, ncclDataType_t type, int root, Communicator* comm) {
  std::memmove(out, in, static_cast<size_t>(bytes_of(elements, type)));
  return MPI_Bcast(out, bytes_of(elements, type), MPI_BYTE, root, comm->mpi) + counted();
}

// Outside a group, the real ones could wait for each other for ever.
STAND_IN(ncclSend, void* in, size_t elements, ncclDataType_t type, int peer, Communicator* comm) {
  if (open_groups == 0) return ncclInvalidUsage;
  return MPI_Isend(in, bytes_of(elements, type), MPI_BYTE, peer, 0, comm->mpi, &in_group.emplace_back()) + counted();
}
STAND_IN(ncclRecv, void* out, size_t elements, ncclDataType_t type, int peer, Communicator* comm) {
  if (open_groups == 0) return ncclInvalidUsage;
  return MPI_Irecv(out, bytes_of(elements, type), MPI_BYTE, peer, 0, comm->mpi, &in_group.emplace_back()) + counted();
}

}  // namespace stand_in
