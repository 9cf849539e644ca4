#include <array>
#include <bit>
#include <cstring>

#include <lockstep/collectives/common/agreement.h>
#include <lockstep/runtime/error.h>

namespace lockstep::detail {
namespace {

std::string describe(const Signature& call) {
  constexpr std::array<const char*, 4> reductions{"sum", "mean", "min", "max"};
  if (call.collective == Collective::barrier || call.collective == Collective::buckets) {
    return name_of(call.collective);
  }
  const bool reduces = call.collective == Collective::allreduce || call.collective == Collective::reduce_scatter;
  const bool has_root = call.collective == Collective::gather || call.collective == Collective::broadcast;
  return concat(
      name_of(call.collective), reduces ? concat(" (", reductions.at(static_cast<size_t>(call.reduce)), ")") : "",
      " of ", counted(call.elements, concat(call.type, " element")), has_root ? concat(" with root ", call.root) : "");
}

// Two calls that differ, if any do.
struct Extremes {
  Signature least;
  Signature greatest;
  int least_rank = 0;
  int greatest_rank = 0;
};

void widen(const std::byte* lower, const std::byte* higher, std::byte* result) {
  Extremes both;
  Extremes other;
  std::memcpy(&both, lower, sizeof both);
  std::memcpy(&other, higher, sizeof other);
  if (other.least < both.least) std::tie(both.least, both.least_rank) = std::tie(other.least, other.least_rank);
  if (other.greatest > both.greatest) {
    std::tie(both.greatest, both.greatest_rank) = std::tie(other.greatest, other.greatest_rank);
  }
  std::memcpy(result, &both, sizeof both);
}

}  // namespace

const char* name_of(Collective collective) {
  constexpr std::array<const char*, 7> names{"barrier", "allreduce", "reduce-scatter",         "all-gather",
                                             "gather",  "broadcast", "the exchange of buckets"};
  return names.at(static_cast<size_t>(collective));
}

void throw_mismatch(int rank, const Signature& called, int other_rank, const Signature& other_called) {
  throw Error("mismatched collectives: rank ", rank, " called ", describe(called), ", but rank ", other_rank,
              " called ", describe(other_called), ". All ranks must make the same calls in the same order.");
}

void require_agreement(const MpiComm& comm, const Signature& mine) {
  Extremes calls{.least = mine, .greatest = mine, .least_rank = comm.rank(), .greatest_rank = comm.rank()};
  fold_over_ranks(comm, std::as_writable_bytes(std::span(&calls, 1)), widen);
  if (calls.least != calls.greatest) {
    throw_mismatch(calls.least_rank, calls.least, calls.greatest_rank, calls.greatest);
  }
}

// Recursive doubling among the largest power of two of the ranks, the core. Each rank beyond the core hands its
// value to a rank in it first, and is handed the result at the end.
void fold_over_ranks(const MpiComm& comm, std::span<std::byte> value, const Combine& combine) {
  const int rank = comm.rank();
  const auto core = static_cast<int>(std::bit_floor(static_cast<unsigned>(comm.size())));
  Transfers transfers(comm);
  if (rank >= core) {
    transfers.send(rank - core, value.data(), value.size());
    transfers.wait();
    transfers.receive(rank - core, value.data(), value.size());
    transfers.wait();
    return;
  }
  std::vector<std::byte> theirs(value.size());
  const bool has_outsider = rank + core < comm.size();
  if (has_outsider) {
    transfers.receive(rank + core, theirs.data(), theirs.size());
    transfers.wait();
    combine(value.data(), theirs.data(), value.data());
  }
  for (int distance = 1; distance < core; distance *= 2) {
    const bool is_lower = rank / distance % 2 == 0;
    const int partner = is_lower ? rank + distance : rank - distance;
    transfers.receive(partner, theirs.data(), theirs.size());
    transfers.send(partner, value.data(), value.size());
    transfers.wait();
    combine(is_lower ? value.data() : theirs.data(), is_lower ? theirs.data() : value.data(), value.data());
  }
  if (has_outsider) {
    transfers.send(rank + core, value.data(), value.size());
    transfers.wait();
  }
}

}  // namespace lockstep::detail
