#include <lockstep/collectives/ranks.h>
#include <lockstep/trainers/optim/nonfinite_report.h>

namespace lockstep::detail {
namespace {

std::string first_nonfinite_parameter(const FlatWeights& weights, const at::Tensor& gradients) {
  for (size_t i = 0; i < weights.parameters().size(); ++i) {
    if (!weights.view_in(gradients, i).isfinite().all().item<bool>()) return weights.parameters()[i].name();
  }
  return "";
}

// A rank has only its slices of the sum, so none can tell whose samples spoilt them.
std::vector<std::string> faults_in_slices(const UpdateOperands& parts) {
  for (const Bucket& bucket : parts.weights.layout().buckets) {
    for (const Segment& segment : bucket.mine) {
      if (parts.gradients.narrow(0, segment.in_flat, segment.length).isfinite().all().item<bool>()) continue;
      return {
          concat("the gradient of ", quote(parts.weights.parameters()[segment.parameter].name()), " is not finite")};
    }
  }
  return {""};
}

// Outside its own slices a rank still holds its own gradients. If none of those is at fault anywhere, then a bad slice
// was spoilt by its owner.
std::vector<std::string> faults_in_whole(const FlatWeights& weights, const at::Tensor& gradients,
                                         const std::string& place) {
  const at::Tensor unreduced = gradients.clone();
  for (const Bucket& bucket : weights.layout().buckets) {
    for (const Segment& segment : bucket.mine) unreduced.narrow(0, segment.in_flat, segment.length).zero_();
  }
  std::vector<std::string> faults;
  for (const at::Tensor& each : {unreduced, gradients}) {
    const std::string name = first_nonfinite_parameter(weights, each);
    faults.push_back(name.empty() ? "" : concat("the gradient of ", quote(name), " is not finite ", place));
  }
  return faults;
}

}  // namespace

std::string describe_nonfinite(World& world, const LossAccumulator& losses_so_far, const UpdateOperands& parts) {
  const std::string here = concat("on rank ", world.rank(), " on ", world.hosts()[static_cast<size_t>(world.rank())]);
  const auto* whole = dynamic_cast<const FlatWeights*>(&parts.weights);
  std::vector<std::string> suspicions =
      whole != nullptr ? faults_in_whole(*whole, parts.gradients, concat(here, ", for ", losses_so_far.samples(false)))
                       : faults_in_slices(parts);
  const std::string bad_samples = losses_so_far.samples(true);
  suspicions.insert(suspicions.begin(),
                    bad_samples.empty() ? "" : concat("the loss is not finite ", here, ", for ", bad_samples));

  for (const std::string& suspicion : suspicions) {
    std::vector<std::string> faults = gather_bytes(world, suspicion);
    std::erase(faults, "");
    if (faults.size() == 1) return faults.front();
    if (!faults.empty()) return concat(faults.front(), " (and on ", counted(std::ssize(faults) - 1, "other rank"), ")");
  }
  return "the gradient's norm overflows on all ranks";
}

}  // namespace lockstep::detail
