#pragma once

#include <span>
#include <vector>

#include <lockstep/runtime/flags.h>
#include <lockstep/trainers/kernels/exact_sum.h>

namespace lockstep::detail {

/// What one rank's micro-batches add up to; after the allreduce, all ranks'.
struct Totals {
  enum Sum : uint8_t { weight, factors };
  enum Field : uint8_t { squares = 2 * sum_bins, samples, passes, passes_squared, changed_buffers, first_flag };
  static constexpr size_t first_touched = first_flag + Flags::count;

  explicit Totals(size_t parameters) : values(first_touched + parameters) {}
  void add(Sum sum, double term) { add_exactly(values, sum, term); }
  double operator[](Sum sum) const { return exact_total(values, sum); }
  double& operator[](Field field) { return values[field]; }
  std::span<double> flags() { return std::span(values).subspan(first_flag, Flags::count); }
  std::span<double> touched() { return std::span(values).subspan(first_touched); }

  std::vector<double> values;
};

}  // namespace lockstep::detail
