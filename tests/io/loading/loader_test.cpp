#include <numeric>
#include <set>

#include <ATen/ops/rand.h>

#include <lockstep/collectives/gather.h>

#include "support/support.h"

namespace lockstep::test {
namespace {

// What the next epoch yields of `observe`, in the epoch's order.
at::Tensor epoch_of(Loader& loader, const std::function<at::Tensor(const MicroBatch&)>& observe) {
  std::vector<Rows> mine;
  for (const Update& update : loader.epochs(loader.epochs_done() + 1)) {
    for (const MicroBatch& micro : update) mine.push_back({.position = micro.position, .values = observe(micro)});
  }
  return gather_for_metrics(world(), mine);
}

at::Tensor rows_of(const MicroBatch& micro) { return micro["x"]; }

struct Noisy : SampleDataset {
  int64_t size() const override { return 23; }
  Sample sample(int64_t row, at::Generator& generator) const override {
    return {{"x", at::full({1 + (row % 2)}, row, at::kDouble) + at::rand({1}, generator)}};
  }
  Batch collate(const std::vector<Sample>& samples) const override {
    std::vector<at::Tensor> firsts;
    for (const Sample& each : samples) firsts.push_back(each.at("x")[0]);
    return {{"x", at::stack(firsts)}};
  }
};

}  // namespace

TEST(Loader, OrderAndRandomnessDoNotDependOnTheRankCount) {
  const auto observe = [](const MicroBatch& micro) {
    return at::stack({micro["x"].cpu(), at::rand({micro.size()}, at::kDouble)}, 1);
  };
  const auto data = std::make_shared<Noisy>();
  Loader spread(world(), data, {.batch_size = 3, .global_batch = 10});
  Loader alone(world(), data, {.batch_size = 3, .global_batch = 10, .prefetch = 0, .main_only = true});
  const at::Tensor first = epoch_of(spread, observe);
  EXPECT_TRUE(same_bits(first, epoch_of(alone, observe)));
  EXPECT_TRUE(same_bits(std::get<0>(first.select(1, 0).floor().sort()), at::arange(23, at::kDouble)));
  EXPECT_FALSE(same_bits(first, epoch_of(spread, observe)));
}

TEST(Loader, MicroBatchJGoesToRankJModRanks) {
  Loader loader(world(), numbered(11), {.batch_size = 2, .global_batch = 11, .shuffle = false});
  int64_t expected = world().rank();
  for (const MicroBatch& micro : loader.next()) {
    EXPECT_EQ(micro.index, expected);
    EXPECT_EQ(micro.rows.front(), 2 * expected);
    expected += world().size();
    EXPECT_EQ(micro.last, expected >= 6);
  }
  EXPECT_GE(expected, 6);
}

TEST(Loader, SamplersAreKeptAndDropLastDrops) {
  Loader subset(world(), numbered(20), {.global_batch = 2, .sampler = subset_sampler({3, 5, 19})});
  EXPECT_EQ(epoch_of(subset, rows_of).sum().item<double>(), 27);
  Loader weighted(world(), numbered(3), {.global_batch = 64, .sampler = weighted_sampler({1, 0, 3}, 4000)});
  const at::Tensor drawn = epoch_of(weighted, rows_of);
  EXPECT_EQ(drawn.eq(1).sum().item<int>(), 0);
  EXPECT_NEAR(drawn.eq(2).sum().item<int>(), 3000, 100);
  Loader distinct(world(), numbered(4), {.global_batch = 2, .sampler = weighted_sampler({1, 0, 3, 9}, 3, false)});
  EXPECT_EQ(epoch_of(distinct, rows_of).sum().item<double>(), 5);
  Loader dropping(world(), numbered(11), {.global_batch = 4, .drop_last = true});
  EXPECT_EQ(epoch_of(dropping, rows_of).numel(), 8);
}

TEST(Loader, ContradictionsAreRefused) {
  EXPECT_TRUE(refuses([] { Loader(world(), numbered(4), {.accumulate = 2, .global_batch = 4}); }, "one of them"));
  EXPECT_TRUE(refuses([] { Loader(world(), numbered(4), {.batch_size = 8, .global_batch = 4}); }, "more than"));
  EXPECT_TRUE(refuses([] { Loader(world(), numbered(4), {.sampler = subset_sampler({4})}).next(); }, "row 4"));
}

}  // namespace lockstep::test
