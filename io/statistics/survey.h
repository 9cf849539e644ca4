#pragma once

#include <lockstep/io/arrays/column.h>
#include <lockstep/io/statistics/scaling.h>

// One pass over a column that finds all that is needed of it before training.
namespace lockstep::detail {

/// How moments are taken.
struct Fitting {
  bool log1p = false;
  bool skips_gaps = false;
};

struct SurveyRequest {
  enum class Of : uint8_t { numbers, token_ids, images };

  Column column;
  Of of = Of::numbers;
  /// Numbers that this type cannot hold are gaps.
  at::ScalarType type = at::kDouble;
  /// For each row, whether it counts for the moments. Undefined if none are wanted.
  at::Tensor fitted;
  Fitting fitting;

  void travel(Serializer& serializer) {
    serializer.carry_all(column.values, column.spans, of, type, fitted, fitting.log1p, fitting.skips_gaps);
  }
};

struct Survey {
  /// What a row has. A damaged image is a gap. Ids are not negative for being -100, but `ignored`.
  enum Mark : uint8_t { gap = 1, negative = 2, fraction = 4, ignored = 8 };

  /// Of each row's values, whatever type they are stored in.
  std::vector<uint64_t> hashes;
  std::vector<uint8_t> marks;
  /// For ids.
  double highest = 0;
  int64_t row_of_highest = 0;
  Moments moments;

  void append(const Survey& later);
  /// The first row with any of these marks.
  std::optional<int64_t> first_with(unsigned wanted) const;

  void travel(Serializer& serializer) { serializer.carry_all(hashes, marks, highest, row_of_highest, moments); }
};

/// The parts in which a column is surveyed. They depend on its shape alone, and so the sums on no rank count.
std::vector<Span> stripes_of(const SurveyRequest& request);
Survey survey_stripe(const SurveyRequest& request, Span stripe);

}  // namespace lockstep::detail
