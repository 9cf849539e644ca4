// Plain loops throughout, because the order of ATen's sums depends on the thread count.

#include <cmath>
#include <numeric>

#include <lockstep/io/features/scaling.h>
#include <lockstep/runtime/error.h>

namespace lockstep::detail {
namespace {

// A row is `count` runs of `length` values, each run with its own mean and deviation.
struct Runs {
  size_t count;
  size_t length;

  Runs(at::IntArrayRef row_shape, bool sequences) {
    const auto values = static_cast<size_t>(c10::multiply_integers(row_shape));
    count = sequences ? values : static_cast<size_t>(row_shape.size() == 2 ? 1 : row_shape.front());
    length = values / count;
  }

  template <class Number, class Visit>
  void for_each_value(std::span<Number> values, Visit visit) const {
    for (Number* row = values.data(); row != values.data() + values.size(); row += count * length) {
      if (length == 1) {  // The common case, in a loop that is vectorised.
        for (size_t run = 0; run < count; ++run) visit(run, row[run]);
        continue;
      }
      for (size_t run = 0; run < count; ++run) {
        for (size_t i = 0; i < length; ++i) visit(run, row[(run * length) + i]);
      }
    }
  }
};

template <class Number>
void standardise_each(std::span<Number> values, size_t length) {
  for (; !values.empty(); values = values.subspan(length)) {
    const std::span<Number> run = values.first(length);
    const double mean = std::accumulate(run.begin(), run.end(), 0.0) / static_cast<double>(length);
    double squares = 0;
    for (const Number value : run) squares += (value - mean) * (value - mean);
    const double deviation = squares > 0 ? std::sqrt(squares / static_cast<double>(length)) : 1;
    for (Number& value : run) value = static_cast<Number>((value - mean) / deviation);
  }
}

}  // namespace

Scaling Scaler::fit(const Column& column, std::span<const int64_t> rows) const {
  const Runs runs(column.values->row_shape(), sequences_);
  // Sums are taken about the first value, which keeps the variance exact for a constant and accurate far from zero.
  std::vector<double> origin;
  std::vector<double> sum(runs.count);
  std::vector<double> squares(runs.count);
  double count = 0;
  column.for_each_block(rows, [&](std::span<const int64_t> /*rows*/, const at::Tensor& block) {
    const at::Tensor wide = block.to(at::kDouble).nan_to_num_(0, 0, 0);
    const std::span<double> values = values_of<double>(log1p_ ? wide.log1p_() : wide);
    for (size_t run = origin.size(); run < runs.count; ++run) origin.push_back(values[((run + 1) * runs.length) - 1]);
    runs.for_each_value(values, [&](size_t run, double value) {
      sum[run] += value - origin[run];
      squares[run] += (value - origin[run]) * (value - origin[run]);
    });
    count += static_cast<double>(block.size(0)) * static_cast<double>(runs.length);
  });

  Scaling scaling;
  for (size_t run = 0; run < runs.count; ++run) {
    const double shift = sum[run] / count;
    const double variance = (squares[run] / count) - (shift * shift);
    scaling.mean.push_back(origin[run] + shift);
    scaling.deviation.push_back(variance > 0 ? std::sqrt(variance) : 1);
  }
  return scaling;
}

void Scaler::apply(const at::Tensor& values) const {
  if (log1p_) values.log1p_();
  const Runs runs(values.sizes().slice(1), sequences_);
  if (!scaling_.mean.empty() && (runs.count != scaling_.mean.size() || runs.count != scaling_.deviation.size())) {
    throw InputError("the saved scaling has ", scaling_.mean.size(), " entries, which does not fit samples of shape ",
                     values.sizes().slice(1));
  }
  const auto scale = [&]<class Number>(std::span<Number> all) {
    if (per_sample_) standardise_each(all, static_cast<size_t>(values.size(-1)));
    if (scaling_.mean.empty()) return;
    runs.for_each_value(
        all, [mean = scaling_.mean.data(), deviation = scaling_.deviation.data()](size_t run, Number& value) {
          value = static_cast<Number>((value - mean[run]) / deviation[run]);
        });
  };
  values.scalar_type() == at::kDouble ? scale(values_of<double>(values)) : scale(values_of<float>(values));
}

}  // namespace lockstep::detail
