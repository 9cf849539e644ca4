#include <ATen/ops/_amp_foreach_non_finite_check_and_unscale.h>
#include <ATen/ops/add.h>
#include <ATen/ops/linalg_vector_norm.h>

#include <lockstep/trainers/optim/device_clipping.h>

namespace lockstep::detail {

DeviceClipper::DeviceClipper(Communicator& communicator, double clip)
    : communicator_(communicator),
      clip_(clip),
      one_(at::full({}, 1, at::TensorOptions(at::kFloat).device(communicator.device()))),
      skip_(at::zeros({}, one_.options())) {}

ClipDecision DeviceClipper::decide(const at::Tensor& own_norm, const std::vector<at::Tensor>& own_losses,
                                   double factors) {
  std::vector<at::Tensor> checked;
  for (const at::Tensor& loss : own_losses) {
    const at::ScalarType type = at::isReducedFloatingType(loss.scalar_type()) ? at::kFloat : loss.scalar_type();
    checked.push_back(loss.variable_data().reshape({}).to(own_norm.device(), type));
  }
  ClipDecision decision{.norm = own_norm, .skip = skip_};
  if (communicator_.size() > 1) {
    // Zero times a loss that is not finite is NaN, and so the norm tells the other ranks of it.
    for (const at::Tensor& loss : std::exchange(checked, {})) own_norm.add_(loss, 0);
    const at::Tensor of_ranks = own_norm.new_empty({communicator_.size()});
    communicator_.all_gather(own_norm, of_ranks);
    decision.norm = at::linalg_vector_norm(of_ranks);
  }

  checked.push_back(decision.norm);
  if (!std::exchange(skip_is_zero_, false)) skip_.zero_();
  at::_amp_foreach_non_finite_check_and_unscale_(checked, skip_, one_);
  // As PyTorch clips, by limit / (norm + 1e-6) if that is below 1.
  decision.divisor =
      clip_ > 0 ? at::add(at::full({}, 1e-6 * factors / clip_, own_norm.scalar_type()), decision.norm, 1 / clip_)
                      .clamp_min_(factors)
                : own_norm.new_full({}, factors);
  return decision;
}

}  // namespace lockstep::detail
