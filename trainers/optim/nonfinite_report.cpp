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

}  // namespace

std::string describe_nonfinite(World& world, const LossAccumulator& losses_so_far, const UpdateOperands& parts) {
  // Outside its own slices a rank still holds its own gradients. If none of those is at fault anywhere, then a bad
  // slice was spoilt by its owner.
  const at::Tensor unreduced = parts.gradients.clone();
  for (const Bucket& bucket : parts.weights.layout().buckets) {
    for (const Segment& segment : bucket.mine) unreduced.narrow(0, segment.in_flat, segment.length).zero_();
  }
  const std::string here = concat("on rank ", world.rank(), " on ", world.hosts()[static_cast<size_t>(world.rank())]);
  const auto gradient_fault = [&](const at::Tensor& gradients) {
    const std::string name = first_nonfinite_parameter(parts.weights, gradients);
    return name.empty() ? ""
                        : concat("the gradient of ", quote(name), " is not finite ", here, ", for ",
                                 losses_so_far.samples(false));
  };
  const std::string bad_samples = losses_so_far.samples(true);
  const std::array suspicions{bad_samples.empty() ? "" : concat("the loss is not finite ", here, ", for ", bad_samples),
                              gradient_fault(unreduced), gradient_fault(parts.gradients)};

  for (const std::string& suspicion : suspicions) {
    std::vector<std::string> faults = gather_bytes(world, suspicion);
    std::erase(faults, "");
    if (faults.size() == 1) return faults.front();
    if (!faults.empty()) return concat(faults.front(), " (and on ", counted(std::ssize(faults) - 1, "other rank"), ")");
  }
  return "the gradient's norm overflows on all ranks";
}

}  // namespace lockstep::detail
