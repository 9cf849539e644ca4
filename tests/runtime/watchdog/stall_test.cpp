#include <gtest/gtest.h>

#include <lockstep/runtime/job/slurm.h>
#include <lockstep/runtime/watchdog/stall_detector.h>

namespace lockstep::detail {

TEST(Stall, ASlowPhaseExcusesOnlyItsOwnRankAndOnlyWhileItAnswers) {
  StallDetector judge({"a", "b", "c"}, 0, {.collective = "barrier", .update = 3}, 0);
  judge.hear(1, {.slow_phase = "loading"}, 100);
  judge.hear(2, {.collective = "barrier"}, 100);
  EXPECT_FALSE(judge.judge(100, 2));

  judge.hear(1, {.slow_phase = "loading"}, 110);
  judge.hear(2, {}, 110);
  EXPECT_EQ(judge.judge(110, 2)->message,
            "rank 2 on c is busy in its own code, and has kept rank 0 on a waiting for 10 s in barrier at update 3");
  judge.hear(2, {.collective = "barrier"}, 130);
  EXPECT_TRUE(judge.judge(130, 2)->message.starts_with("rank 1 on b does not answer"));
  EXPECT_EQ(judge.judge(130, 2)->seconds, 20);
}

TEST(Stall, ASlowDiskIsNoDeadlock) {
  const RankStatus saving{.collective = "saving", .slow_phase = "saving"};
  StallDetector judge({"a", "b"}, 0, saving, 0);
  judge.hear(1, saving, 1000);
  EXPECT_FALSE(judge.judge(1000, 2));
}

TEST(Slurm, ReadsTheTimeLeft) {
  EXPECT_EQ(parse_slurm_time("4:05"), 245);
  EXPECT_EQ(parse_slurm_time("2-01:00:30"), (49 * 3600) + 30);
  EXPECT_FALSE(parse_slurm_time("UNLIMITED"));
}

}  // namespace lockstep::detail
