#include <fstream>

#include <lockstep/collectives/gather.h>
#include <lockstep/collectives/ranks.h>

#include "support/support.h"

namespace lockstep::test {

TEST(Gather, NothingIsPaddedOrRepeated) {
  Loader loader(world(), numbered(9), {.batch_size = 5, .shuffle = false});
  std::vector<Rows> mine;
  for (const Update& update : loader.epochs(1)) {
    for (const MicroBatch& micro : update) mine.push_back({.position = micro.position, .values = micro["x"]});
  }
  const at::Tensor all = gather_for_metrics(world(), mine);
  EXPECT_EQ(all.numel(), 9);
  EXPECT_EQ(all.mean().item<double>(), 4.0);
}

TEST(Gather, RaggedRowsComeBackInOrderWithTheirShapesAndTypes) {
  const auto row_of = [](int64_t sample) { return at::full({1 + (sample % 3)}, sample, at::kShort); };
  for (const int64_t samples : {1, 7, 8, 9, 97}) {
    Loader loader(world(), numbered(samples), {.batch_size = 4, .shuffle = false});
    std::vector<Rows> mine;
    for (const Update& update : loader.epochs(1)) {
      for (const MicroBatch& micro : update) {
        for (const int64_t row : micro.rows) mine.push_back({.position = row, .values = row_of(row).unsqueeze(0)});
      }
    }
    const std::vector<at::Tensor> rows = gather_ragged(world(), mine);
    const at::Tensor padded = gather_for_metrics(world(), mine);
    ASSERT_EQ(std::ssize(rows), samples);
    for (int64_t sample = 0; sample < samples; ++sample) {
      const at::Tensor& row = rows[static_cast<size_t>(sample)];
      EXPECT_TRUE(same_bits(row, row_of(sample)));
      EXPECT_EQ(row.scalar_type(), at::kShort);
      EXPECT_TRUE(same_bits(padded[sample].masked_select(padded[sample].ne(-100)), row));
    }
  }
}

TEST(Gather, ASampleGivenTwiceIsAnError) {
  const Rows pair{.position = 0, .values = doubles({1, 2})};
  EXPECT_TRUE(refuses([&] { gather_for_metrics(world(), {pair, pair}); }, "twice"));
  EXPECT_FALSE(gather_for_metrics(world(), {}).defined());
}

TEST(Ranks, SmallValuesTravel) {
  const int last = world().size() - 1;
  EXPECT_EQ(reduce(world(), world().rank(), Reduce::max), last);
  EXPECT_EQ(broadcast_object(world(), world().rank(), last), last);
  EXPECT_EQ(gather_objects(world(), 10 * world().rank()).back(), 10 * last);
  EXPECT_EQ(gather_objects(world(), std::string(world().rank(), 'a')).back(), std::string(last, 'a'));
  EXPECT_TRUE(refuses([] { on_main(world(), []() -> std::string { throw InputError("rank 0's"); }); }, "rank 0's"));
}

TEST(Ranks, OneRanksTriggerReachesAllOnce) {
  EXPECT_FALSE(check_trigger(world()));
  if (world().rank() == world().size() - 1) set_trigger();
  EXPECT_TRUE(check_trigger(world()));
  EXPECT_FALSE(check_trigger(world()));
}

TEST(Ranks, MainGoesFirst) {
  const Scratch scratch;
  world().main_first([&] {
    EXPECT_EQ(std::filesystem::exists(scratch / "cache"), !world().is_main());
    const std::ofstream cache(scratch / "cache");
  });
}

}  // namespace lockstep::test
