#include <ATen/ops/arange.h>

#include <lockstep/collectives/communicator.h>

#include "support/support.h"

namespace lockstep::test {
namespace {

constexpr std::array types{at::kFloat, at::kDouble, at::kBFloat16, at::kHalf, at::kLong,
                           at::kInt,   at::kShort,  at::kChar,     at::kByte};
// On both sides of each size at which a back end changes its method.
constexpr std::array<int64_t, 7> sizes{0, 1, 7, 1024, 4097, 32768, 131073};

// Small whole numbers, which every type holds and adds exactly.
at::Tensor values_of(int rank, int64_t size) { return (at::arange(size) * (rank + 1) + rank) % 13; }

at::Tensor of_all_ranks(int64_t size) {
  std::vector<at::Tensor> all;
  for (int rank = 0; rank < world().size(); ++rank) all.push_back(values_of(rank, size));
  return at::stack(all).to(at::kDouble);
}

at::Tensor reduced(const at::Tensor& all, Reduce reduce) {
  if (reduce == Reduce::min) return all.amin(0);
  if (reduce == Reduce::max) return all.amax(0);
  return reduce == Reduce::sum ? all.sum(0) : all.mean(0);
}

void for_each_case(const std::function<void(Communicator&, const at::TensorOptions&, int64_t)>& check) {
  Communicator communicator(world());
  for (const at::ScalarType type : types) {
    for (const int64_t size : sizes) {
      SCOPED_TRACE(concat(type, ' ', size));
      check(communicator, at::TensorOptions(type).device(world().device()), size);
    }
  }
}

}  // namespace

TEST(Collectives, AllreduceAndReduceScatter) {
  for_each_case([](Communicator& communicator, const at::TensorOptions& options, int64_t size) {
    const int64_t whole = size * world().size();
    const at::Tensor all = of_all_ranks(whole);
    for (const Reduce reduce : {Reduce::sum, Reduce::mean, Reduce::min, Reduce::max}) {
      const at::ScalarType type = options.dtype().toScalarType();
      if (reduce == Reduce::mean && !at::isFloatingType(type)) continue;
      const double tolerance = reduce == Reduce::mean && world().device().is_cuda() ? 0.1 : 0;
      const at::Tensor expected = reduced(all, reduce).to(type);
      const at::Tensor mine = all[world().rank()].to(options, false, /*copy=*/true);
      const at::Tensor part = at::empty({size}, options);
      communicator.reduce_scatter(mine, part, reduce);
      EXPECT_TRUE(close(part, expected.narrow(0, size * world().rank(), size), tolerance));
      communicator.allreduce(mine.narrow(0, 0, size), reduce);
      EXPECT_TRUE(close(mine.narrow(0, 0, size), expected.narrow(0, 0, size), tolerance));
    }
  });
}

TEST(Collectives, GathersAndBroadcast) {
  for_each_case([](Communicator& communicator, const at::TensorOptions& options, int64_t size) {
    const int root = world().size() - 1;
    const at::Tensor all = of_all_ranks(size).to(options.dtype());
    const at::Tensor mine = values_of(world().rank(), size).to(options);
    const at::Tensor joined = at::zeros(all.sizes(), options);
    communicator.gather(mine, world().rank() == root ? joined : at::Tensor(), root);
    EXPECT_TRUE(same_bits(joined, world().rank() == root ? all : at::zeros_like(all)));
    communicator.all_gather(mine, joined.zero_());
    EXPECT_TRUE(same_bits(joined, all));
    communicator.broadcast(mine, root);
    EXPECT_TRUE(same_bits(mine, all[root]));
    communicator.barrier();
  });
}

TEST(Collectives, EveryRankGetsTheSameBits) {
  Communicator communicator(world());
  for (const int64_t size : {5, 100'001}) {
    const at::Tensor values = noise({size}, world().rank()).to(world().device(), at::kFloat);
    communicator.allreduce(values);
    EXPECT_TRUE(same_on_all_ranks(values));
  }
}

TEST(Collectives, BothCpuBackEndsGiveTheSameBits) {
  Communicator messages(world(), Transport::mpi);
  Communicator memory(world(), Transport::shared_memory);
  for (const int64_t size : {50, 100'001}) {
    const std::array sums{noise({size}, world().rank()), noise({size}, world().rank())};
    messages.allreduce(sums[0]);
    memory.allreduce(sums[1]);
    EXPECT_TRUE(same_bits(sums[0], sums[1]));
  }
}

TEST(Collectives, StartedExchangesWorkInPlace) {
  Communicator communicator(world());
  const int64_t bucket = int64_t{1000} * world().size();
  const at::Tensor buffer = communicator.allocate(2 * bucket, at::kFloat);
  buffer.copy_(values_of(world().rank(), 2 * bucket));
  for (const at::Tensor& each : buffer.split(bucket)) communicator.start_reduce_scatter(each);
  communicator.finish_started();
  for (const at::Tensor& each : buffer.split(bucket)) communicator.start_all_gather(each);
  communicator.finish_started();
  EXPECT_TRUE(same_bits(buffer, of_all_ranks(2 * bucket).sum(0).to(at::kFloat)));
}

TEST(Collectives, BadArgumentsAreNamed) {
  Communicator communicator(world());
  const at::Tensor square = at::zeros({2, 2}, at::TensorOptions(at::kLong).device(world().device()));
  EXPECT_TRUE(refuses([&] { communicator.allreduce(square.t()); }, "not contiguous"));
  EXPECT_TRUE(refuses([&] { communicator.allreduce(square, Reduce::mean); }, "floating-point"));
  EXPECT_TRUE(refuses([&] { communicator.all_gather(square, square[0]); }, "does not fit"));
  EXPECT_TRUE(refuses([&] { communicator.broadcast(square, world().size()); }, "root"));
}

TEST(HugeCollectives, PastTwoToTheThirtyOneElements) {
  constexpr int64_t size = (int64_t{1} << 31) + 5;
  Communicator communicator(world());
  const at::Tensor values = at::full({size}, world().rank() + 1, at::kByte);
  const auto all_are = [&](int value) {
    const std::span bytes(values.const_data_ptr<uint8_t>(), size);
    return std::cmp_equal(bytes[0], value) && std::memcmp(bytes.data(), bytes.data() + 1, size - 1) == 0;
  };
  communicator.allreduce(values);
  EXPECT_TRUE(all_are(world().size() * (world().size() + 1) / 2));
  communicator.broadcast(values.fill_(world().rank() + 7));
  EXPECT_TRUE(all_are(7));
}

}  // namespace lockstep::test
