// A LibTorch module's layers cannot be swapped, so aten::batch_norm itself is replaced in the dispatcher. The new
// kernel is ordinary tensor arithmetic around one differentiable allreduce, and autograd does the rest.

#include <ATen/ops/batch_norm_native.h>
#include <ATen/ops/instance_norm_native.h>
#include <torch/csrc/autograd/custom_function.h>
#include <torch/library.h>

#include <lockstep/collectives/communicator.h>
#include <lockstep/trainers/buffers/running_statistics.h>
#include <lockstep/trainers/precision.h>
#include <lockstep/trainers/sync_batch_norm.h>

namespace lockstep {
namespace {

using Optional = std::optional<at::Tensor>;

Communicator* communicator = nullptr;
thread_local int pauses = 0;

// The gradient of a sum over ranks is the sum of their gradients.
struct SumOverRanks : torch::autograd::Function<SumOverRanks> {
  static at::Tensor forward(torch::autograd::AutogradContext* /*context*/, const at::Tensor& mine) {
    if (communicator == nullptr) throw Error("the SyncBatchNorm ended between a forward pass and its backward pass");
    at::Tensor sum = mine.clone(at::MemoryFormat::Contiguous);
    communicator->allreduce(sum);
    return sum;
  }

  static torch::autograd::variable_list backward(torch::autograd::AutogradContext* /*context*/,
                                                 const torch::autograd::variable_list& gradients) {
    return {apply(gradients.front())};
  }
};

bool has(const Optional& tensor) { return tensor && tensor->defined(); }

void track(const Optional& running, const at::Tensor& seen, double momentum) {
  if (has(running)) running->detach().lerp_(seen.detach().to(running->scalar_type()), momentum);
}

at::Tensor batch_norm(const at::Tensor& input, const Optional& weight, const Optional& bias,
                      const Optional& running_mean, const Optional& running_var, bool training, double momentum,
                      double eps, bool cudnn_enabled) {
  if (!training || pauses > 0 || communicator == nullptr) {
    const auto measure = [&](const at::Tensor& mean, const at::Tensor& variance) {
      return at::native::batch_norm(input, weight, bias, mean, variance, training, /*momentum=*/1, eps, cudnn_enabled);
    };
    if (training && pauses == 0 && has(running_mean) && input.numel() > 0) {
      if (const auto output = detail::run_and_note(*running_mean, momentum, measure)) return *output;
    }
    return at::native::batch_norm(input, weight, bias, running_mean, running_var, training, momentum, eps,
                                  cudnn_enabled);
  }
  if (communicator->size() == 1 && input.numel() > input.size(1)) {
    return at::native::batch_norm(input, weight, bias, running_mean, running_var, training, momentum, eps,
                                  cudnn_enabled);
  }
  const Autocast off(input.device(), Precision::fp32);
  const at::Tensor x = at::isReducedFloatingType(input.scalar_type()) ? input.to(at::kFloat) : input;
  std::vector<int64_t> over{0};
  std::vector<int64_t> per_channel(x.sizes().size(), 1);
  per_channel.at(1) = x.size(1);
  for (int64_t dimension = 2; dimension < x.dim(); ++dimension) over.push_back(dimension);
  const auto spread = [&](const at::Tensor& values) { return values.to(x.scalar_type()).view(per_channel); };

  // Each rank sums about its own mean, so that fp32 loses nothing; the sums about zero are formed in fp64.
  const int64_t local_count = x.numel() / x.size(1);
  const at::Tensor origin = x.detach().sum(over) / std::max<int64_t>(local_count, 1);
  const at::Tensor centred = x - spread(origin);
  const at::Tensor shift = origin.to(at::kDouble);
  const at::Tensor first = centred.sum(over).to(at::kDouble);
  const at::Tensor second = centred.square().sum(over).to(at::kDouble);
  const at::Tensor sums = SumOverRanks::apply(
      at::stack({first + (shift * local_count), second + (shift * ((2 * first) + (shift * local_count))),
                 at::full(shift.sizes(), local_count, shift.options())}));
  const at::Tensor count = sums[2].detach();
  const at::Tensor mean = sums[0] / count;
  const at::Tensor variance = ((sums[1] / count) - mean.square()).clamp_min(0);
  track(running_mean, mean, momentum);
  track(running_var, variance * count / (count - 1).clamp_min(1), momentum);

  const at::Tensor gain = has(weight) ? (variance + eps).rsqrt() * *weight : (variance + eps).rsqrt();
  const at::Tensor offset = has(bias) ? *bias + ((shift - mean) * gain) : (shift - mean) * gain;
  return spread(offset).addcmul(centred, spread(gain)).to(input.scalar_type());
}

// Instance norm is built on batch norm, but its statistics are each sample's own.
at::Tensor instance_norm(const at::Tensor& input, const Optional& weight, const Optional& bias,
                         const Optional& running_mean, const Optional& running_var, bool use_input_stats,
                         double momentum, double eps, bool cudnn_enabled) {
  const SyncBatchNorm::Pause pause;
  if (input.size(0) == 0) return input.clone();
  return at::native::instance_norm(input, weight, bias, running_mean, running_var, use_input_stats, momentum, eps,
                                   cudnn_enabled);
}

}  // namespace

detail::OperatorOverride detail::override_batch_norm(c10::Device device) {
  return override_operators("batch norm", autograd_key(device), [](torch::Library& kernels) {
    kernels.impl("batch_norm", lockstep::batch_norm);
    kernels.impl("instance_norm", lockstep::instance_norm);
  });
}

struct SyncBatchNorm::Interception {
  explicit Interception(World& world)
      : own(world), kernels(detail::override_batch_norm(world.device())), declared(world) {}

  Communicator own;
  detail::OperatorOverride kernels;
  CommunicatingForward declared;
};

SyncBatchNorm::SyncBatchNorm(World& world) {
  if (communicator != nullptr) throw Error("a SyncBatchNorm exists already, and one serves all models");
  interception_ = std::make_unique<Interception>(world);
  communicator = &interception_->own;
}

SyncBatchNorm::~SyncBatchNorm() { communicator = nullptr; }

SyncBatchNorm::Pause::Pause() { ++pauses; }

SyncBatchNorm::Pause::~Pause() { --pauses; }

}  // namespace lockstep
