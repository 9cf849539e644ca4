#pragma once

#include <algorithm>
#include <fstream>
#include <iomanip>

#include <lockstep/runtime/world.h>

// The contender's side of jobs.py.
namespace bench {

/// Calls `carry_out` with the parts of each order, and prints the numbers that it returns.
template <class CarryOut>
void take_orders(lockstep::World& world, const std::string& name, const std::filesystem::path& folder,
                 CarryOut carry_out) {
  std::ifstream orders(folder / lockstep::concat(name, '-', world.rank()));
  for (std::string order; orders >> order;) {
    std::ostringstream line;
    line << std::setprecision(16);
    for (const double number : carry_out(lockstep::split(order, ':'))) line << ' ' << number;
    world.print("result", line.str());
  }
}

inline double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

}  // namespace bench
