#include <algorithm>
#include <cmath>

#include <lockstep/trainers/loop/save_interval.h>

namespace lockstep::detail {

double save_interval(double cost, int64_t failures, double seconds) {
  // This leaves room for what `cost` cannot see, such as the kernel's work on the disk.
  constexpr double affordable_share = 0.015;
  double interval = cost / affordable_share;
  // Young's interval, at which saving and doing updates again together cost the least.
  if (failures > 0) interval = std::min(interval, std::sqrt(2 * cost * seconds / static_cast<double>(failures)));
  return std::max(1.0, interval);
}

}  // namespace lockstep::detail
