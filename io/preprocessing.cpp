#include <algorithm>
#include <cmath>

#include <nlohmann/json.hpp>

#include <lockstep/io/dataset.h>
#include <lockstep/io/preprocessing.h>
#include <lockstep/runtime/error.h>

namespace lockstep {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Scaling, mean, deviation)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Preprocessing, inputs, label, sample_shape, scaling, outputs, class_names)

namespace {

// A sample is `count` runs of `length` values, each run with its own mean and deviation.
struct Runs {
  size_t count;
  size_t length;

  explicit Runs(const at::Tensor& samples)
      : count(static_cast<size_t>(samples.dim() == 3 ? 1 : samples.size(1))),
        length(static_cast<size_t>(c10::multiply_integers(samples.sizes().slice(1))) / count) {}
};

template <class Number, class Visit>
void for_each_value(const at::Tensor& samples, Visit visit) {
  const Runs runs(samples);
  auto* value = samples.data_ptr<Number>();
  for (int64_t row = 0; row < samples.size(0); ++row) {
    for (size_t run = 0; run < runs.count; ++run) {
      for (size_t i = 0; i < runs.length; ++i) visit(run, *value++);
    }
  }
}

}  // namespace

// Plain loops, because the order of ATen's sums depends on the thread count.
Scaling Scaling::fit(const at::Tensor& samples, std::span<const int64_t> rows) {
  constexpr size_t block_rows = 256;
  const Runs runs(samples);
  // Sums are taken about the first value, which keeps the variance exact for a constant and accurate far from zero.
  std::vector<double> origin(runs.count);
  std::vector<double> sum(runs.count);
  std::vector<double> squares(runs.count);
  for_each_value<double>(take_rows(samples, rows.first(1)).to(at::kDouble),
                         [&](size_t run, double value) { origin[run] = value; });
  for (size_t done = 0; done < rows.size(); done += block_rows) {
    const at::Tensor block = take_rows(samples, rows.subspan(done, std::min(block_rows, rows.size() - done)));
    for_each_value<double>(block.to(at::kDouble), [&](size_t run, double value) {
      sum[run] += value - origin[run];
      squares[run] += (value - origin[run]) * (value - origin[run]);
    });
  }

  Scaling scaling;
  const auto count = static_cast<double>(rows.size() * runs.length);
  for (size_t run = 0; run < runs.count; ++run) {
    const double shift = sum[run] / count;
    const double variance = (squares[run] / count) - (shift * shift);
    scaling.mean.push_back(origin[run] + shift);
    scaling.deviation.push_back(variance > 0 ? std::sqrt(variance) : 1);
  }
  return scaling;
}

void Scaling::apply(const at::Tensor& samples) const {
  if (mean.empty()) return;
  if (Runs(samples).count != mean.size() || deviation.size() != mean.size()) {
    throw InputError("the saved scaling has ", mean.size(), " entries, which does not fit samples of shape ",
                     samples.sizes().slice(1));
  }
  const auto scale = [&]<class Number>(size_t run, Number& value) {
    value = static_cast<Number>((value - mean[run]) / deviation[run]);
  };
  samples.scalar_type() == at::kDouble ? for_each_value<double>(samples, scale) : for_each_value<float>(samples, scale);
}

std::string Preprocessing::to_text() const {
  return nlohmann::json(*this).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

Preprocessing Preprocessing::from_text(const std::string& text) {
  try {
    return nlohmann::json::parse(text).get<Preprocessing>();
  } catch (const nlohmann::json::exception& error) {
    throw InputError("the weights' ", metadata_key, " metadata is damaged (", printable(error.what()), ")");
  }
}

}  // namespace lockstep
