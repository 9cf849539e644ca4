// Plain loops throughout, because the order of ATen's sums depends on the thread count.

#include <cmath>
#include <numeric>

#include <lockstep/io/statistics/scaling.h>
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

void Moments::add(const at::Tensor& values, bool sequences, bool skips_gaps) {
  const Runs runs(values.sizes().slice(1), sequences);
  const std::span<double> all = values_of<double>(skips_gaps ? values : values.nan_to_num_(0, 0, 0));
  const double count = static_cast<double>(values.size(0)) * static_cast<double>(runs.length);
  for (size_t run = origin_.size(); run < runs.count; ++run) origin_.push_back(all[((run + 1) * runs.length) - 1]);
  for (std::vector<double>* each : {&known_, &sum_, &squares_}) each->resize(runs.count);
  const auto add_value = [origin = origin_.data(), sum = sum_.data(), squares = squares_.data()](size_t run,
                                                                                                 double value) {
    sum[run] += value - origin[run];
    squares[run] += (value - origin[run]) * (value - origin[run]);
  };
  count_ += count;
  if (!skips_gaps) {
    runs.for_each_value(all, add_value);
    std::ranges::fill(known_, count_);
    return;
  }
  runs.for_each_value(all, [&](size_t run, double value) {
    if (!std::isfinite(value)) return;
    if (known_[run]++ == 0) origin_[run] = value;
    add_value(run, value);
  });
}

void Moments::add(const Moments& later) {
  count_ += later.count_;
  for (std::vector<double>* each : {&known_, &origin_, &sum_, &squares_})
    each->resize(std::max(each->size(), later.sum_.size()));
  for (size_t run = 0; run < later.sum_.size(); ++run) {
    if (later.known_[run] == 0) continue;
    if (known_[run] == 0) origin_[run] = later.origin_[run];
    const double shift = later.origin_[run] - origin_[run];
    squares_[run] += later.squares_[run] + (shift * ((2 * later.sum_[run]) + (later.known_[run] * shift)));
    sum_[run] += later.sum_[run] + (later.known_[run] * shift);
    known_[run] += later.known_[run];
  }
}

Scaling Moments::scaling() const {
  Scaling scaling;
  for (size_t run = 0; run < sum_.size(); ++run) {
    const double known = std::max(known_[run], 1.0);
    const double shift = sum_[run] / known;
    const double variance = ((squares_[run] / known) - (shift * shift)) * (known / count_);
    scaling.mean.push_back(origin_[run] + shift);
    scaling.deviation.push_back(variance > 0 ? std::sqrt(variance) : 1);
  }
  return scaling;
}

std::vector<int64_t> Moments::runs_with_gaps() const {
  std::vector<int64_t> runs;
  for (size_t run = 0; run < known_.size(); ++run) {
    if (known_[run] < count_) runs.push_back(static_cast<int64_t>(run));
  }
  return runs;
}

at::Tensor Scaler::apply(const at::Tensor& values) const {
  if (log1p_) values.log1p_();
  at::Tensor marks;
  if (!fill_.empty()) {
    const at::Tensor gaps = values.isfinite().logical_not();
    marks = gaps.index_select(1, to_tensor(marked_)).to(values.scalar_type());
    values.copy_(to_tensor(fill_).to(values.scalar_type()).where(gaps, values));
  }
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
  return marks.defined() ? at::cat({values, marks}, 1) : values;
}

}  // namespace lockstep::detail
