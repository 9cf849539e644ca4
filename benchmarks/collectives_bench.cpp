// Times Lockstep's collectives, or MPI's own, on fp32 values. collectives.py starts it.
//
//   collectives_bench lockstep|mpi FOLDER
//
// An order is OPERATION:BYTES:REPEATS, and its answer the seconds of one call.

#include <chrono>

#include <mpi.h>

#include <lockstep/collectives/communicator.h>

#include "orders.h"

namespace {

using namespace lockstep;

std::function<void()> call_of(Communicator& communicator, bool with_mpi, const std::string& operation,
                              const at::Tensor& whole) {
  const at::Tensor part = at::zeros({whole.numel() / communicator.size()});
  void* all = whole.data_ptr();
  void* mine = part.data_ptr();
  const auto total = static_cast<int>(whole.numel());
  const auto share = static_cast<int>(part.numel());
  const std::map<std::string, std::array<std::function<void()>, 2>> calls{
      {"allreduce",
       {[=, &communicator] { communicator.allreduce(whole); },
        [=] { MPI_Allreduce(MPI_IN_PLACE, all, total, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD); }}},
      {"reduce-scatter",
       {[=, &communicator] { communicator.reduce_scatter(whole, part); },
        [=, keep = part] { MPI_Reduce_scatter_block(all, mine, share, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD); }}},
      {"all-gather",
       {[=, &communicator] { communicator.all_gather(part, whole); },
        [=, keep = part] { MPI_Allgather(mine, share, MPI_FLOAT, all, share, MPI_FLOAT, MPI_COMM_WORLD); }}}};
  return calls.at(operation).at(with_mpi ? 1 : 0);
}

}  // namespace

int main(int argc, char** argv) {
  World world({.device = DeviceChoice::cpu, .threads = 1});
  const std::vector<std::string> words(argv + 1, argv + argc);
  if (words.size() != 2) throw InputError("usage: collectives_bench lockstep|mpi FOLDER");
  Communicator communicator(world);
  bench::take_orders(world, words[0], words[1], [&](const std::vector<std::string>& order) {
    const at::Tensor whole = at::zeros({std::stoll(order.at(1)) / 4});
    const std::function<void()> call = call_of(communicator, words[0] == "mpi", order.at(0), whole);
    const int repeats = std::stoi(order.at(2));
    for (int i = 0; i <= repeats / 10; ++i) call();
    const auto started = std::chrono::steady_clock::now();
    for (int i = 0; i < repeats; ++i) call();
    return std::vector{std::chrono::duration<double>(std::chrono::steady_clock::now() - started).count() / repeats};
  });
}
