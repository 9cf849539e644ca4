
#include <gtest/gtest.h>

#include <lockstep/runtime/device/placement.h>
#include <lockstep/runtime/text.h>

namespace lockstep::detail {

TEST(Placement, ARankTakesItsOwnGpu) {
  EXPECT_EQ(pick_gpu(3, 1, {}).index, 0);
  EXPECT_EQ(pick_gpu(3, 4, {}).index, 3);
  EXPECT_EQ(pick_gpu(2, 8, {1, 2, 7}).index, 7);
  EXPECT_EQ(pick_gpu(0, 0, {}).obstacle, "no GPU is visible");
  EXPECT_FALSE(pick_gpu(3, 8, {1, 2, 7}).index);
  EXPECT_FALSE(pick_gpu(2, 4, {1, 2, 7}).index);
}

TEST(Placement, TwoRanksOnOneGpuAreRefused) {
  EXPECT_EQ(gpu_conflict({"a", "b", "a"}, 1), "");
  EXPECT_EQ(gpu_conflict({"a", "b", "a"}, 2), "local ranks 0 and 2 would share one GPU");
}

TEST(Placement, RanksBoundToOneCoreGetOneThreadAndAHint) {
  const CoreShare share = share_cores({{0}, {1}}, 1, 8, 0);
  EXPECT_EQ(share.threads, 1);
  EXPECT_FALSE(share.crowded);
  EXPECT_NE(share.hint.find("--map-by slot:PE=4"), std::string::npos) << share.hint;
  EXPECT_EQ(share_cores({{0}, {1}}, 1, 2, 0).hint, "");
}

TEST(Placement, UnboundRanksSplitTheCores) {
  const std::vector<int> all{0, 1, 2, 3, 4, 5};
  EXPECT_EQ(share_cores({all, all, all}, 0, 6, 0).threads, 2);
  EXPECT_EQ(share_cores({all, all, all}, 0, 6, 0).hint, "");
  EXPECT_EQ(share_cores({all}, 0, 2, 0).threads, 2) << "a container's quota counts";
  EXPECT_TRUE(share_cores({{0, 1}, {0, 1}, {0, 1}}, 0, 2, 0).crowded);
  EXPECT_EQ(share_cores({all, all}, 0, 6, 5).threads, 5);
  EXPECT_NE(share_cores({all, all}, 0, 6, 5).hint, "");
}

TEST(Text, UsersTextCannotSteerATerminal) {
  EXPECT_EQ(quote("a\x1b[2J\nb"), "'a\\x1b[2J\\x0ab'");
  EXPECT_EQ(counted(1234567, "row"), "1,234,567 rows");
  EXPECT_EQ(suggestion("epocs", {"seed", "epochs"}), "Did you mean 'epochs'? ");
  EXPECT_FALSE(parse_number("1.5x"));
}

}  // namespace lockstep::detail
