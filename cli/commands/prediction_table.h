#pragma once

#include <lockstep/io/data.h>

namespace lockstep::cli {

struct Predicted {
  Target target;
  const Preprocessing& learnt;
  const Unlabelled& data;
  /// As the task of make_task gives them, after `only_what_is_written`.
  at::Tensor results;
  /// If the model has several outputs: the name of the first, and the others.
  std::string name_of_results;
  TensorMap more;
  /// Each sample's count of steps or of nodes, where results are padded to the longest; and whether `results` are.
  at::Tensor lengths;
  bool each_element = false;
};

/// A CSV file has no column for each of very many classes. Then a batch's results become the likeliest class and its
/// probability, or the classes of a label set. Otherwise they stay as they are.
at::Tensor only_what_is_written(const std::filesystem::path& file, Target target, const Preprocessing& learnt,
                                const at::Tensor& results);

/// Refuses a CSV file that would have several lines for a sample, and so no place for that further output.
void require_place_for(const std::string& output, const std::filesystem::path& file, Target target);

/// As CSV or HDF5, by the name's ending. docs/predict.md has the columns.
void write_predictions(const std::filesystem::path& file, const Predicted& predicted);

}  // namespace lockstep::cli
