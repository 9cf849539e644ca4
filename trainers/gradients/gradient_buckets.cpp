#include <lockstep/trainers/gradients/gradient_buckets.h>

namespace lockstep::detail {

GradientBuckets::GradientBuckets(Communicator& communicator, const FlatWeights& weights, Wire wire, bool in_batches)
    : GradientSink(weights, in_batches), communicator_(communicator), wire_(wire) {
  values_ = communicator.allocate(weights.layout().total, weights.values().scalar_type());
  for (const Bucket& bucket : weights.layout().buckets)
    bucket_views_.push_back(values_.narrow(0, bucket.begin, bucket.length));
  for (size_t parameter = 0; parameter < slots_.size(); ++parameter)
    slots_[parameter].gradient = weights.view_in(values_, parameter);
}

void GradientBuckets::after_arrival(size_t /*parameter*/) {
  if (!pass_.sends || (in_batches_ && communicator_.size() == 1)) return;
  const std::vector<Bucket>& buckets = weights_.layout().buckets;
  while (sent_ < buckets.size() && is_complete(buckets[sent_])) send_next();
}

void GradientBuckets::send_next() {
  copy_queued();
  for (const size_t parameter : weights_.layout().buckets[sent_].parameters) {
    if (!std::exchange(slots_[parameter].written, true)) slots_[parameter].gradient.zero_();
  }
  communicator_.start_reduce_scatter(bucket_views_[sent_++], wire_);
}

void GradientBuckets::reduce() {
  while (sent_ < bucket_views_.size()) send_next();
  communicator_.finish_started();
}

void GradientBuckets::fill_unwritten(double value) {
  for (Slot& slot : slots_) {
    if (!std::exchange(slot.written, true)) slot.gradient.fill_(value);
  }
}

void GradientBuckets::start_again() {
  GradientSink::start_again();
  sent_ = 0;
}

}  // namespace lockstep::detail
