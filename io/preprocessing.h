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

/// An input that is one of some names. In `x`, the numbers come first, then the marks of their gaps, then a zero or
/// a one for each name of each such input, and last the ids of those that are embedded.
struct Category {
  /// Its place among the inputs.
  int64_t input = 0;
  /// The empty name is a gap.
  std::vector<std::string> names;
  /// Its id counts from 1, and is 0 for a name that training has not seen.
  bool embedded = false;
};

/// How an image becomes a square of red, green and blue from 0 to 1, before it is scaled.
struct ImageFit {
  /// The square's side; 0 if the inputs are no images.
  int64_t size = 0;
  /// The share of the image's shorter side that the square covers; with 0, the whole image is stretched to it.
  double crop = 1;
  bool bicubic = false;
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
  std::vector<Category> categories;
  bool ignores_category_case = false;
  bool fills_gaps = false;
  /// What fills the gaps of each number, after `log1p`; and which of the numbers have a mark that says so.
  std::vector<double> fill;
  std::vector<int64_t> marked;
  ImageFit image;
  /// Of each regression target. The model learns scaled values, and gives them back in the file's units.
  Scaling target_scaling;

  /// Of a sample's regression targets, if they have several dimensions.
  std::vector<int64_t> target_shape;
  /// The targets are for each step of a sequence, or for each node; `outputs` counts those of one.
  bool targets_each_element = false;
  /// The samples are graphs, and `sample_shape` has the most nodes that one had.
  bool graphs = false;

  /// For a series, as in SeriesOptions; otherwise 0. `sample_shape` then starts with the window, and `outputs` and
  /// `target_scaling` of a regression are for all the horizon.
  int64_t window = 0;
  int64_t horizon = 0;
  std::string series, time;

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
