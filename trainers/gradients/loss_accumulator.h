#pragma once

#include <span>

#include <lockstep/collectives/communicator.h>
#include <lockstep/io/record.h>
#include <lockstep/runtime/streams.h>
#include <lockstep/trainers/loss.h>

namespace lockstep::detail {

/// Scalars on their way to the host, for one wait however many there are.
class ReadBack {
 public:
  ReadBack(const std::vector<at::Tensor>& scalars, Communicator& device);

  /// A rank that is alone does not wait for what was queued after these, and so stays ahead of its GPU. With others
  /// it waits for all, since only here would the watchdog see that one of them has frozen.
  std::vector<double> wait() const;

 private:
  static std::vector<at::Tensor> start_copies(std::vector<at::Tensor> scalars);

  Communicator& device_;
  std::vector<at::Tensor> on_host_;
  StreamPoint copied_;
};

/// Collects the losses of this rank's micro-batches, and turns them into weighted means over all ranks.
///
/// Ranks need not know the same names; an idle one knows none. The first time that a name appears anywhere, the
/// ranks take an extra round to agree on it.
class LossAccumulator {
 public:
  void add(const Loss& loss, std::span<const int64_t> rows);

  /// Each micro-batch's `loss`, without its parts.
  std::vector<at::Tensor> losses() const;
  /// The scalars to read back, and then their values in the same order.
  std::vector<at::Tensor> scalars() const;
  void resolve(std::span<const double> values);

  /// Sums `others` over all ranks, in the same allreduce as the losses, and returns their means. Collective.
  Scores settle(World& world, std::vector<double>& others);
  /// The samples of this rank whose loss is not finite, or else all of them, for a message.
  std::string samples(bool only_nonfinite) const;
  void clear();

 private:
  struct Entry {
    TensorMap losses;
    double weight = 0;
    std::vector<int64_t> rows;
    Scores values;
  };

  std::vector<double> sums() const;
  std::vector<std::string> unknown_names() const;

  std::vector<Entry> entries_;
  std::vector<std::string> names_{"loss"};  // The same on all ranks.
};

}  // namespace lockstep::detail
