#pragma once

#include <lockstep/io/arrays/column.h>
#include <lockstep/io/preprocessing.h>

namespace lockstep::detail {

/// Does to numeric inputs what a Preprocessing says.
class Scaler {
 public:
  explicit Scaler(const Preprocessing& learnt)
      : scaling_(learnt.scaling),
        log1p_(learnt.log1p),
        per_sample_(learnt.per_sample),
        sequences_(learnt.max_length > 0) {}

  /// The mean and the deviation of these rows, after the logarithm if there is one. MissingValues count as 0.
  Scaling fit(const Column& column, std::span<const int64_t> rows) const;
  /// In place, on contiguous fp32 or fp64 values as Column::take gives them.
  void apply(const at::Tensor& values) const;

 private:
  Scaling scaling_;
  bool log1p_;
  bool per_sample_;
  bool sequences_;
};

}  // namespace lockstep::detail
