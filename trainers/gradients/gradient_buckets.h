#pragma once

#include <lockstep/trainers/gradients/gradient_sink.h>
#include <lockstep/trainers/parameters/flat_weights.h>

namespace lockstep::detail {

/// Adds up a rank's gradients in a flat buffer, and sends its buckets off.
/// Buckets leave in one order on every rank: each as soon as it and those before it are full.
class GradientBuckets final : public GradientSink {
 public:
  GradientBuckets(Communicator& communicator, const FlatWeights& weights, Wire wire, bool in_batches);

  /// Sends the rest and waits.
  void reduce();
  /// Gives this value to the gradients that no pass has written, in place of zero.
  void fill_unwritten(double value);
  void start_again() override;

 private:
  void after_arrival(size_t parameter) override;
  void send_next();

  Communicator& communicator_;
  Wire wire_;
  std::vector<at::Tensor> bucket_views_;
  size_t sent_ = 0;
};

}  // namespace lockstep::detail
