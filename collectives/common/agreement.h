#pragma once

#include <compare>
#include <cstdint>
#include <functional>
#include <span>

#include <c10/core/ScalarType.h>

#include <lockstep/collectives/reduce.h>
#include <lockstep/runtime/mpi.h>

// Making sure that all ranks are in the same collective, before any data moves.
namespace lockstep::detail {

enum class Collective : uint8_t { barrier, allreduce, reduce_scatter, all_gather, gather, broadcast, buckets };

const char* name_of(Collective collective);

struct Signature {
  int64_t elements = 0;
  int root = 0;
  Collective collective = Collective::barrier;
  c10::ScalarType type = c10::kByte;
  Reduce reduce = Reduce::sum;

  std::strong_ordering operator<=>(const Signature&) const = default;
};

[[noreturn]] void throw_mismatch(int rank, const Signature& called, int other_rank, const Signature& other_called);

/// Throws on every rank unless all passed the same signature. Also a barrier.
void require_agreement(const MpiComm& comm, const Signature& mine);

/// Folds a short value over all ranks in log2(ranks) exchanges. `combine(lower, higher, result)` always gets the
/// lower ranks' share first, so that every rank ends with the same bits.
using Combine = std::function<void(const std::byte*, const std::byte*, std::byte*)>;
void fold_over_ranks(const MpiComm& comm, std::span<std::byte> value, const Combine& combine);

}  // namespace lockstep::detail
