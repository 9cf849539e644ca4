#pragma once

#include <lockstep/io/arrays/serializer.h>
#include <lockstep/io/preprocessing.h>

namespace lockstep::detail {

/// The sums that a mean and a deviation are made of, for each run of a row's values that shares them.
/// They are taken about the first value, which keeps the variance exact for a constant and accurate far from zero.
class Moments {
 public:
  /// `values` is in fp64, and as Column::take gives it. Its gaps count as 0 unless they are skipped.
  void add(const at::Tensor& values, bool sequences, bool skips_gaps);
  void add(const Moments& later);

  /// Skipped gaps count as the mean.
  Scaling scaling() const;
  std::vector<int64_t> runs_with_gaps() const;

  void travel(Serializer& serializer) { serializer.carry_all(count_, known_, origin_, sum_, squares_); }

 private:
  double count_ = 0;
  std::vector<double> known_, origin_, sum_, squares_;
};

/// Does to numeric inputs what a Preprocessing says.
class Scaler {
 public:
  explicit Scaler(const Preprocessing& learnt)
      : scaling_(learnt.scaling),
        fill_(learnt.fill),
        marked_(learnt.marked),
        log1p_(learnt.log1p),
        per_sample_(learnt.per_sample),
        sequences_(learnt.max_length > 0) {}

  /// Changes contiguous fp32 or fp64 values as Column::take gives them, and returns them with the marks of their gaps.
  at::Tensor apply(const at::Tensor& values) const;

 private:
  Scaling scaling_;
  std::vector<double> fill_;
  std::vector<int64_t> marked_;
  bool log1p_;
  bool per_sample_;
  bool sequences_;
};

}  // namespace lockstep::detail
