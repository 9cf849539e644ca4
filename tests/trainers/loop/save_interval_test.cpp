#include <gtest/gtest.h>

#include <lockstep/trainers/loop/save_interval.h>

namespace lockstep::test {

TEST(SaveInterval, KeepsTheCostSmallWhileFailuresAreRare) {
  EXPECT_DOUBLE_EQ(detail::save_interval(1.5, 0, 30), 100);
  EXPECT_DOUBLE_EQ(detail::save_interval(1.5, 3, 86400), 100);
  EXPECT_DOUBLE_EQ(detail::save_interval(0.001, 5, 30), 1);
}

TEST(SaveInterval, LosesTheLeastTimeWhenFailuresAreFrequent) {
  const auto lost_share = [](double interval) { return (2 / interval) + (interval / 2 / 150); };
  const double chosen = detail::save_interval(2, 4, 600);
  for (const double other : {0.99 * chosen, 1.01 * chosen, 100.0}) EXPECT_LT(lost_share(chosen), lost_share(other));
}

}  // namespace lockstep::test
