#pragma once

#include <span>
#include <string>
#include <vector>

#include <ATen/core/Generator.h>

#include <lockstep/runtime/tensor.h>

namespace lockstep {

/// A label that counts for no loss and no metric.
inline constexpr int64_t ignored_label = -100;

/// Fields by name, each with one row for each sample.
using Batch = TensorMap;
/// The fields of one sample.
using Sample = TensorMap;

/// The samples that one micro-batch takes.
struct Selection {
  std::span<const int64_t> rows;
  int64_t position = 0;     ///< Of the first, in the epoch's order.
  uint64_t epoch_seed = 0;  ///< From the seed, the loader and the epoch.

  /// A generator for augmenting the i-th of them, the same on any rank count and after any resume.
  at::Generator generator(size_t i) const;
};

/// Each loader makes its batches on a thread of its own, so calls may overlap. Draw random numbers from the
/// selection's generators, never from LibTorch's global one, which belongs to the training thread.
class Dataset {
 public:
  Dataset() = default;
  virtual ~Dataset() = default;
  Dataset(const Dataset&) = delete;
  Dataset& operator=(const Dataset&) = delete;

  virtual int64_t size() const = 0;
  virtual Batch batch(const Selection& selection) const = 0;
  /// Takes all samples out of a batch, for a rank that has none but must make a pass.
  virtual void make_empty(Batch& batch) const;
  /// Each sample's row in the files that it came from, if there are any.
  virtual at::Tensor file_rows() const { return {}; }
  /// A digest of the content. A resume is refused if it has changed.
  virtual std::string fingerprint() const { return ""; }
  /// Whether an earlier release gave this content that fingerprint.
  virtual bool had_fingerprint(const std::string& /*saved*/) const { return false; }
  /// For held-out data: how many of its samples the training data has too. The scores report it.
  virtual int64_t also_in_training() const { return 0; }
};

/// A data set in memory: CPU tensors of equally many rows.
class TensorDataset final : public Dataset {
 public:
  explicit TensorDataset(TensorMap fields);

  int64_t size() const override { return fields_.begin()->second.size(0); }
  Batch batch(const Selection& selection) const override;
  std::string fingerprint() const override;

 private:
  TensorMap fields_;
};

/// A data set that yields one sample at a time.
class SampleDataset : public Dataset {
 public:
  virtual Sample sample(int64_t row, at::Generator& generator) const = 0;
  /// Stacks each field. Override it to pad.
  virtual Batch collate(const std::vector<Sample>& samples) const;

  Batch batch(const Selection& selection) const final;
};

/// The given rows of a contiguous CPU tensor. Unlike index_select, it never starts threads.
at::Tensor take_rows(const at::Tensor& tensor, std::span<const int64_t> rows);

}  // namespace lockstep
