#pragma once

#include <lockstep/io/data.h>

namespace lockstep::cli {

struct Predicted {
  Target target;
  const Preprocessing& learnt;
  const Unlabelled& data;
  /// As the task of make_task gives them.
  at::Tensor results;
};

/// As CSV or HDF5, by the name's ending. docs/predict.md has the columns.
void write_predictions(const std::filesystem::path& file, const Predicted& predicted);

}  // namespace lockstep::cli
