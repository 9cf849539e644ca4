#pragma once

#include <string>
#include <vector>

#include <c10/util/ArrayRef.h>

namespace lockstep::detail {

/// The bytes of an array of these sizes. An InputError, about `what`, if there are none or more than can be.
int64_t checked_bytes(c10::IntArrayRef sizes, size_t element_bytes, const std::string& what);

/// 0, 1, 2 and so on.
std::vector<int64_t> first_rows(int64_t count);

}  // namespace lockstep::detail
