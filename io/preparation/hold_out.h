#pragma once

#include <lockstep/io/features/missing_values.h>

namespace lockstep::detail {

/// Rows of one file, each list in file order.
struct SplitRows {
  std::vector<int64_t> train, valid, test;
};

SplitRows hold_out(std::vector<int64_t> rows, const HoldOut& how, const DataFile& file);

}  // namespace lockstep::detail
