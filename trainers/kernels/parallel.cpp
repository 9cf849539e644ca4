// A file of its own, as at::parallel_for is serial unless its caller is compiled with OpenMP.

#include <ATen/Parallel.h>

#include <lockstep/trainers/kernels/parallel.h>

namespace lockstep::detail {

void for_each_in_parallel(size_t count, const std::function<void(size_t)>& work) {
  at::parallel_for(0, static_cast<int64_t>(count), 2, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) work(static_cast<size_t>(i));
  });
}

}  // namespace lockstep::detail
