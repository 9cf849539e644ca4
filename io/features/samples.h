#pragma once

#include <lockstep/io/arrays/column.h>
#include <lockstep/io/arrays/serializer.h>
#include <lockstep/io/dataset.h>
#include <lockstep/io/images/images.h>
#include <lockstep/io/preprocessing.h>

namespace lockstep::detail {

/// How a column becomes a field of each batch. Values keep their stored type, bytes for images, until then.
struct Feed {
  /// Categories are ids, and are put beside the numbers of the same name. Images are the bytes of their files.
  /// The last three are of graphs: their counts of nodes, which come first; rows that are put end to end; and such
  /// rows of node indices, which are shifted and transposed.
  enum class Holds : uint8_t { values, categories, images, node_counts, joined, node_indices };

  std::string name;
  Holds holds = Holds::values;
  Column column;
  /// If `column` has a part of each row of another: that one, whose survey will do for both. It does not travel.
  Column cut_from;
  at::ScalarType type = at::kLong;
  bool zero_missing = false;
  /// Values of -100 become NaN.
  bool hides_ignored = false;
  /// The values were parsed or joined, in more precision than the batches have. Format 1's fingerprint is of this type.
  at::ScalarType fingerprint_type = at::ScalarType::Undefined;
  /// By what was learnt from the training rows.
  bool scaled = false;
  /// Sequences are padded with `padding` to `length`, or with 0 to the batch's longest.
  double padding = 0;
  int64_t length = 0;
  /// Above 0, ids become vectors of this width.
  int64_t one_hot = 0;
  /// Names for the mask of a sequence, and for the same tensor again.
  std::string mask;
  std::string alias;

  void travel(Serializer& serializer) {
    serializer.carry_all(name, holds, column.values, column.spans, type, zero_missing, hides_ignored, fingerprint_type,
                         scaled, padding, length, one_hot, mask, alias);
  }
};

/// Tells a fingerprint that is made of the rows' hashes from one of format 1, which took a pass of its own.
inline constexpr const char* fingerprint_prefix = "rows-";

/// With these, a split's `rows` are places in `order`. A sample has the rows of `length` places from there, and its
/// target those of the next `horizon`.
struct Windows {
  /// The file's rows, one series after another.
  at::Tensor order;
  int64_t length = 0;
  int64_t horizon = 0;
};

/// Some rows of some columns.
struct Split {
  std::vector<Feed> feeds;
  /// Undefined if there are none.
  at::Tensor rows;
  int64_t also_in_training = 0;
  std::string fingerprint;
  Augmentation augmentation;
  Windows windows;

  bool has_rows() const { return rows.defined() && rows.numel() > 0; }
  void travel(Serializer& serializer) {
    serializer.carry_all(feeds, rows, also_in_training, fingerprint, augmentation.crop, augmentation.flip,
                         windows.order, windows.length, windows.horizon);
  }
};

/// Null if the split has no rows. Images are decoded by so many `workers`.
std::shared_ptr<const Dataset> make_samples(Split split, const Preprocessing& learnt, int workers = 1);

}  // namespace lockstep::detail
