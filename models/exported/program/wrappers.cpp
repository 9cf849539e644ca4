#include <ATen/autocast_mode.h>

#include <lockstep/models/exported/program/wrappers.h>
#include <lockstep/runtime/seeds.h>
#include <lockstep/trainers/precision.h>
#include <lockstep/trainers/recompute.h>
#include <lockstep/trainers/weight_use.h>

namespace lockstep::exported {
namespace {

Values run_under_autocast(const Node& node, const Values& settings, Values operands, const Execution& how) {
  const bool on = settings.at(2).toBool();
  std::optional<Autocast> scope;
  // As in eager mode, one that names GPUs does nothing to CPU tensors.
  if (!on || !how.device.is_cpu() || settings[0].toStringRef() != "cuda") {
    const auto type =
        settings[1].isNone() ? at::autocast::get_autocast_dtype(how.device.type()) : settings[1].toScalarType();
    const Precision reduced = type == at::kHalf ? Precision::fp16 : Precision::bf16;
    scope.emplace(how.device, on && at::isReducedFloatingType(type) ? reduced : Precision::fp32);
  }
  return execute(node.graphs.front(), std::move(operands), how);
}

// Only tensors go through `recompute`. Sizes, and the buffers that the block writes to, go around it.
Values run_with_checkpoint(const Node& node, const Values& buffers, Values operands, const Execution& how) {
  Weights written;
  for (const c10::IValue& buffer : buffers) written.buffers.emplace_back("", buffer.toTensor());
  std::vector<size_t> places;
  std::vector<at::Tensor> inputs;
  for (size_t i = 0; i < operands.size(); ++i) {
    if (!operands[i].isTensor() ||
        std::ranges::any_of(buffers, [&](const c10::IValue& each) { return each.is(operands[i]); }))
      continue;
    places.push_back(i);
    inputs.push_back(std::exchange(operands[i], {}).toTensor());
  }
  const auto others = std::make_shared<Values>();
  const CheckpointedFunction block = [=, &node](const std::vector<at::Tensor>& given) {
    Values arguments = operands;
    for (size_t i = 0; i < given.size(); ++i) arguments[places[i]] = given[i];
    std::vector<at::Tensor> tensors;
    for (c10::IValue& result : * others = execute(node.graphs.front(), std::move(arguments), how)) {
      if (result.isTensor()) tensors.push_back(std::exchange(result, at::Tensor()).toTensor());
    }
    return tensors;
  };
  const std::vector<at::Tensor> tensors = recompute(written, block, inputs);
  Values results = *others;
  for (auto next = tensors.begin(); c10::IValue& result : results) {
    if (result.isTensor()) result = *next++;
  }
  return results;
}

}  // namespace

Values run_wrapper(const Node& node, Values arguments, const Execution& outer) {
  const auto first_operand = arguments.begin() + static_cast<ptrdiff_t>(node.settings);
  Values operands(std::make_move_iterator(first_operand), std::make_move_iterator(arguments.end()));
  arguments.resize(node.settings);
  Execution how{.device = outer.device,
                .sample_seeds = outer.sample_seeds,
                .drops_plain_masks = outer.drops_plain_masks,
                .owner = outer.owner};
  if (node.kind == Node::Kind::checkpoint) return run_with_checkpoint(node, arguments, std::move(operands), how);

  // Dropout is keyed by its slot, and an archive's inner graphs number theirs afresh.
  for (uint64_t& seed : how.sample_seeds)
    seed = derive_seed(seed, Stream::pass, {node.outputs.empty() ? -1 : static_cast<int64_t>(node.outputs.front())});
  if (node.kind == Node::Kind::autocast) return run_under_autocast(node, arguments, std::move(operands), how);
  const c10::IValue& setting = arguments.front();
  const bool on = setting.isTensor() ? detail::solid(setting.toTensor()).is_nonzero() : setting.toScalar().toBool();
  if (node.kind == Node::Kind::cond) return execute(node.graphs[on ? 0 : 1], std::move(operands), how);
  const c10::AutoGradMode gradients(on);
  return execute(node.graphs.front(), std::move(operands), how);
}

}  // namespace lockstep::exported
