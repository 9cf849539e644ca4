#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include <lockstep/io/dataset.h>
#include <lockstep/io/files.h>
#include <lockstep/io/images/images.h>
#include <lockstep/io/statistics/survey.h>

namespace lockstep::detail {
namespace {

// Counts in the values' own type, which the compiler can vectorise.
uint8_t marks_of_numbers(std::span<const double> values, double limit) {
  double gaps = 0;
  double negatives = 0;
  for (const double value : values) {
    gaps = std::abs(value) <= limit ? gaps : 1;
    negatives = value < 0 ? 1 : negatives;
  }
  return static_cast<uint8_t>((gaps > 0 ? Survey::gap : 0) | (negatives > 0 ? Survey::negative : 0));
}

uint8_t marks_of_ids(std::span<const double> ids, int64_t row, Survey& survey) {
  unsigned marks = 0;
  for (const double id : ids) {
    if (id != std::floor(id)) marks |= Survey::fraction;
    if (id < 0) marks |= id == ignored_label ? Survey::ignored : Survey::negative;
    if (id > survey.highest) std::tie(survey.highest, survey.row_of_highest) = std::pair(id, row);
  }
  return static_cast<uint8_t>(marks);
}

void survey_block(const SurveyRequest& request, std::span<const int64_t> rows, const at::Tensor& block,
                  Survey& survey) {
  const double limit = request.type == at::kDouble ? std::numeric_limits<double>::max()
                                                   : static_cast<double>(std::numeric_limits<float>::max());
  const at::Tensor wide = block.to(at::kDouble);
  auto* next = wide.data_ptr<double>();
  double* fitted_end = next;
  for (const int64_t row : rows) {
    const std::span<double> own(next, static_cast<size_t>(request.column.values_in(row)));
    survey.hashes.push_back(checksum_of(own.data(), own.size_bytes()));
    survey.marks.push_back(request.of == SurveyRequest::Of::token_ids ? marks_of_ids(own, row, survey)
                                                                      : marks_of_numbers(own, limit));
    if (request.fitted.defined() && request.fitted.const_data_ptr<bool>()[row])
      fitted_end = fitted_end == next ? next + own.size() : std::ranges::copy(own, fitted_end).out;
    next += own.size();
  }
  const int64_t fitted = (fitted_end - wide.data_ptr<double>()) / request.column.values->row_values();
  if (fitted == 0) return;
  const at::Tensor values = wide.narrow(0, 0, fitted);
  survey.moments.add(request.fitting.log1p ? values.log1p_() : values, request.column.is_sequences(),
                     request.fitting.skips_gaps);
}

}  // namespace

void Survey::append(const Survey& later) {
  hashes.insert(hashes.end(), later.hashes.begin(), later.hashes.end());
  marks.insert(marks.end(), later.marks.begin(), later.marks.end());
  if (later.highest > highest) std::tie(highest, row_of_highest) = std::pair(later.highest, later.row_of_highest);
  moments.add(later.moments);
}

std::optional<int64_t> Survey::first_with(unsigned wanted) const {
  const auto found = std::ranges::find_if(marks, [&](unsigned own) { return (own & wanted) != 0; });
  return found == marks.end() ? std::nullopt : std::optional(found - marks.begin());
}

std::vector<Span> stripes_of(const SurveyRequest& request) {
  constexpr int64_t least_values = int64_t{1} << 22;
  constexpr int64_t least_images = 16;
  const Column& column = request.column;
  const int64_t rows = column.rows();
  const int64_t width = std::max<int64_t>(1, column.values->row_values());
  int64_t length = column.is_sequences() ? 0 : rows;
  for (const Span& span : column.is_sequences() ? column.all_spans() : std::span<const Span>()) length += span.length;
  const int64_t worth = request.of == SurveyRequest::Of::images ? rows / least_images : length * width / least_values;
  // Each has sums for every column, and those travel.
  const int64_t most = std::min({int64_t{1024}, rows, least_values / width});
  const int64_t count = std::max<int64_t>(1, std::min(worth, most));
  std::vector<Span> stripes;
  for (int64_t i = 0; i < count; ++i)
    stripes.push_back({.begin = i * rows / count, .length = ((i + 1) * rows / count) - (i * rows / count)});
  return stripes;
}

Survey survey_stripe(const SurveyRequest& request, Span stripe) {
  std::vector<int64_t> rows(static_cast<size_t>(stripe.length));
  std::iota(rows.begin(), rows.end(), stripe.begin);
  Survey survey;
  if (request.of != SurveyRequest::Of::images) {
    request.column.for_each_block(rows, [&](std::span<const int64_t> some, const at::Tensor& block) {
      survey_block(request, some, block, survey);
    });
    return survey;
  }
  for (const int64_t row : rows) {
    const at::Tensor file = image_file(request.column, row);
    survey.hashes.push_back(checksum_of(file.const_data_ptr(), file.nbytes()));
    survey.marks.push_back(fault_of_image(file).empty() ? 0 : Survey::gap);
  }
  return survey;
}

}  // namespace lockstep::detail
