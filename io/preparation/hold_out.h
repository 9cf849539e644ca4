#pragma once

#include <lockstep/io/features/missing_values.h>

namespace lockstep::detail {

/// Rows of one file, each list in file order.
struct SplitRows {
  std::vector<int64_t> train, valid, test;
};

/// With `loose`, names that differ only in letter case, width, outer spaces or a full stop are one group.
enum class GroupNames : uint8_t { exact, loose };

SplitRows hold_out(std::vector<int64_t> rows, const HoldOut& how, const DataFile& file, GroupNames names);

}  // namespace lockstep::detail
