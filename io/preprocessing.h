#pragma once

#include <span>
#include <string>
#include <vector>

#include <lockstep/runtime/tensor.h>

namespace lockstep {

/// Standardises samples: each column of a row, each channel of a sample of three or more dimensions, and a sample
/// of two dimensions as a whole.
struct Scaling {
  std::vector<double> mean;
  std::vector<double> deviation;  ///< 1 for a constant.

  static Scaling fit(const at::Tensor& samples, std::span<const int64_t> rows);
  /// In place, on contiguous fp32 or fp64 samples. With nothing fitted it does nothing.
  void apply(const at::Tensor& samples) const;
};

/// What was learnt from the training rows, and must be done again to any data that the model is to read.
struct Preprocessing {
  std::vector<std::string> inputs;
  std::string label;
  std::vector<int64_t> sample_shape;
  Scaling scaling;
  /// Classes, or regression targets.
  int64_t outputs = 0;
  /// Empty where the labels are class indices.
  std::vector<std::string> class_names;

  /// It is kept as JSON in a safetensors file's metadata, under this key.
  static constexpr const char* metadata_key = "lockstep.preprocessing";
  std::string to_text() const;
  static Preprocessing from_text(const std::string& text);
};

}  // namespace lockstep
