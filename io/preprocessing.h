#pragma once

#include <string>
#include <vector>

#include <lockstep/runtime/tensor.h>

namespace lockstep {

/// Standardises samples: each column of a row, each channel of a sample of three or more dimensions, a sample
/// of two dimensions as a whole, and each feature of a sequence of vectors. Empty if nothing was fitted.
struct Scaling {
  std::vector<double> mean;
  std::vector<double> deviation;  ///< 1 for a constant.
};

/// What was learnt from the training rows, and must be done again to any data that the model is to read.
struct Preprocessing {
  /// The first two tokens of a vocabulary.
  static constexpr int64_t padding_token = 0;
  static constexpr int64_t unknown_token = 1;

  /// Of the rules by which files are read. Weights keep the one that they were trained under, and those that name none
  /// have 0. There, inputs are rounded before they are scaled, text is not normalised, a string is read like a cell of
  /// a table, a regression target of -100 does not count, and long rows are cut and short ones padded unasked.
  int64_t revision = newest_revision;
  static constexpr int64_t newest_revision = 1;

  /// In the order in which the model takes them.
  std::vector<std::string> inputs;
  std::string label;
  /// For sequences it starts with the longest length.
  std::vector<int64_t> sample_shape;
  /// What the values of a sample stand for, where the file said so: the genes.
  std::vector<std::string> element_names;
  bool log1p = false;
  bool per_sample = false;
  Scaling scaling;
  /// Of each regression target. The model learns scaled values, and gives them back in the file's units.
  Scaling target_scaling;

  /// The longest sequence; 0 if the samples are no sequences.
  int64_t max_length = 0;
  /// That length was asked for, so longer rows are cut.
  bool cuts_rows = false;
  /// Users come back to items, so those that they have seen are ranked too.
  bool ranks_seen_items = false;
  /// `characters`, `words`, `kmer:K`, `items` or `ids`; empty for numbers.
  std::string tokens;
  /// Each token's text, by its id. Empty for `ids`.
  std::vector<std::string> vocabulary;
  int64_t vocabulary_size = 0;
  int64_t pad_token = padding_token;

  /// Classes, tokens or regression targets.
  int64_t outputs = 0;
  /// Empty where the labels are class indices.
  std::vector<std::string> class_names;
  bool ignores_label_case = false;

  /// Takes flat samples back to the units of the file, as far as that can be done: `per_sample` cannot be undone.
  at::Tensor unscale(const at::Tensor& samples) const;

  /// It is kept as JSON in a safetensors file's metadata, under this key.
  static constexpr const char* metadata_key = "lockstep.preprocessing";
  std::string to_text() const;
  static Preprocessing from_text(const std::string& text);
};

}  // namespace lockstep
