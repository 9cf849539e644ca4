#pragma once

#include <cstddef>
#include <functional>

namespace lockstep::detail {

/// Calls `work(i)` for each i below `count`, spread over LibTorch's threads.
void for_each_in_parallel(size_t count, const std::function<void(size_t)>& work);

}  // namespace lockstep::detail
