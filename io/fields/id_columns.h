#pragma once

#include <functional>
#include <unordered_set>

#include <lockstep/io/fields/data_file.h>

// Two signs that a column is an id: its name, and whole numbers that never repeat. Neither depends on the rows' order.
namespace lockstep::detail {

/// A column's values, for as long as they are whole numbers that have not repeated.
class DistinctIntegers {
 public:
  /// Returns whether they still are.
  bool add(double value);
  /// Measurements that lay this close would repeat, in all but one table in 3,000.
  bool too_close_for_chance() const;

 private:
  std::unordered_set<int64_t> seen_;
};

IdColumns find_id_columns(const Names& among, const std::function<Names(const std::string&)>& cells_of,
                          const std::function<bool(const std::string&)>& too_close_for_chance);

}  // namespace lockstep::detail
