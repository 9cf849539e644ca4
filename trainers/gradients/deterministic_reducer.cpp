#include <lockstep/collectives/ranks.h>
#include <lockstep/runtime/option_names.h>
#include <lockstep/trainers/gradients/deterministic_reducer.h>
#include <lockstep/trainers/kernels/update_kernels.h>

namespace lockstep::detail {
namespace {

// Ranks come to a round at different points of their loops, so two sums at once would wait for each other.
const DeterministicReducer* in_progress = nullptr;

}  // namespace

double squares_of(const at::Tensor& gradient) {
  const auto length = static_cast<size_t>(gradient.numel());
  return gradient.scalar_type() == at::kDouble ? sum_of_squares(gradient.const_data_ptr<double>(), length)
                                               : sum_of_squares(gradient.const_data_ptr<float>(), length);
}

void require_reproducible_world(const World& world) {
  if (world.options().threads == 0) {
    throw InputError("reproducible needs WorldOptions::threads to be set, as the default changes with the rank count.");
  }
  if (world.device().is_cuda()) {
    throw InputError(option("reproducible"), " is for CPUs, as NCCL adds in an order of its own. Drop it, or use ",
                     option("device", "cpu"), ".");
  }
}

DeterministicReducer::DeterministicReducer(World& world, Communicator& communicator, const FlatWeights& weights,
                                           GradientBuckets& gradients)
    : world_(world), communicator_(communicator), weights_(weights), gradients_(gradients) {
  require_reproducible_world(world);
}

DeterministicReducer::~DeterministicReducer() {
  if (in_progress == this) in_progress = nullptr;
}

void DeterministicReducer::add_pass(const MicroBatch& micro) {
  if (const DeterministicReducer* other = std::exchange(in_progress, this); other != nullptr && other != this) {
    throw Error("reproducible optimizers must take turns: call one's step() before the backward() of another.");
  }
  if (micro.rows.empty() || micro.index / world_.size() != rounds_) {
    throw Error(
        "reproducible needs every micro-batch of a Loader's update, in order. To leave one out, give it weight 0.");
  }
  int64_t writes = 0;
  for (const Parameter& parameter : weights_.parameters()) writes += parameter.tensor()._version();
  if (std::exchange(writes_to_weights_, writes).value_or(writes) != writes) {
    throw InputError(option("reproducible"),
                     " cannot cover a model that writes to its weights in forward, as what a micro-batch sees would ",
                     "depend on the rank count. Drop it.");
  }
  ++rounds_;
  if (!micro.last) round(/*more=*/true);
}

void DeterministicReducer::finish() {
  while (round(/*more=*/false)) {
  }
  has_sum_ = false;
  rounds_ = 0;
  if (in_progress == this) in_progress = nullptr;
  writes_to_weights_.reset();
}

bool DeterministicReducer::round(bool more) {
  const bool any_more = reduce(world_, more ? 1 : 0, Reduce::max) > 0;
  // Adding minus zero changes no bit, and adding zero would change a minus zero.
  gradients_.fill_unwritten(-0.0);
  if (has_sum_) gradients_.values().add_(so_far_);
  gradients_.reduce();
  for (const Bucket& bucket : weights_.layout().buckets) {
    communicator_.start_all_gather(gradients_.values().narrow(0, bucket.begin, bucket.length));
  }
  communicator_.finish_started();
  if (!any_more) return false;
  gradients_.start_again();
  if (world_.is_main()) {
    if (!so_far_.defined()) so_far_ = gradients_.values().new_empty(gradients_.values().sizes());
    so_far_.copy_(gradients_.values());
    has_sum_ = true;
  }
  return true;
}

std::optional<double> DeterministicReducer::sum_of_squares() const {
  double total = 0;
  for (size_t i = 0; world_.is_main() && i < weights_.parameters().size(); ++i)
    total += squares_of(weights_.view_in(gradients_.values(), i));
  return total;
}

}  // namespace lockstep::detail
