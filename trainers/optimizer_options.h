#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include <lockstep/collectives/reduce.h>
#include <lockstep/runtime/tensor.h>
#include <lockstep/trainers/precision.h>
#include <lockstep/trainers/schedule.h>

namespace torch::optim {
class Optimizer;
}

namespace lockstep {

/// With PyTorch's formulas and defaults.
enum class Algorithm : uint8_t { adamw, adam, sgd, adagrad, rmsprop };

/// Parameters with a rate or a decay of their own. The first group that matches a name has it.
struct ParameterGroup {
  /// A shell pattern over the whole name, as in `encoder.*` or `*.bias`.
  std::string pattern;
  std::optional<double> lr;
  /// Applies to all of the group, whatever their dimensions.
  std::optional<double> weight_decay;
};

/// Averaged weights. With s earlier updates, the average acts when s is a multiple of `every`. It copies the weights
/// while s <= `after` and the first time after, and then decays by min(`decay`, 1 - (1 + s - `after`)^(-2/3)).
struct EmaOptions {
  double decay = 0.9999;
  int64_t after = 100;
  int64_t every = 10;
};

struct LossScaleOptions {
  double initial = 65536;
  double growth = 2;
  double backoff = 0.5;
  /// Updates without an overflow before the scale grows.
  int64_t interval = 2000;
};

enum class OnNonfinite : uint8_t { stop, skip };

struct OptimizerOptions {
  Algorithm algorithm = Algorithm::adamw;
  double lr = 1e-3;
  /// Skips parameters of fewer than two dimensions.
  double weight_decay = 0;
  /// For SGD and RMSprop.
  double momentum = 0;
  bool nesterov = false;
  /// Adam's (0.9 and 0.999). `beta2` is also RMSprop's alpha (0.99).
  std::optional<double> beta1;
  std::optional<double> beta2;
  /// 1e-8, and 1e-10 for Adagrad.
  std::optional<double> eps;
  /// The limit of the global gradient norm; 0 is none.
  double clip = 0;

  std::vector<ParameterGroup> groups;
  /// Patterns of parameters that are not trained.
  std::vector<std::string> freeze;
  /// Parameters whose last dimension is the two parts of complex numbers, and so does not count for weight decay.
  std::set<std::string> complex_pairs;
  Schedule schedule;
  std::optional<EmaOptions> ema;

  /// fp16 brings a loss scale, with its defaults unless `loss_scale` is set.
  Precision precision = Precision::fp32;
  std::optional<LossScaleOptions> loss_scale;
  OnNonfinite on_nonfinite = OnNonfinite::stop;

  /// Makes a LibTorch optimizer to use in place of `algorithm` and its settings. Its state is not sharded.
  std::function<std::unique_ptr<torch::optim::Optimizer>(std::vector<at::Tensor> parameters)> torch_optimizer;

  /// One copy of the weights serves all ranks of a CPU node, and a GPU casts them all at once for mixed precision. Only
  /// for a model that never writes to them in forward.
  bool share_weights = false;
  /// By default 8 MB on CPUs. On GPUs it is a quarter of the gradients, from 8 MB to 256 MB.
  std::optional<int64_t> bucket_bytes;
  /// How gradients travel between CPU nodes, or between GPUs.
  Wire wire = Wire::exact;
  /// The same bits on any rank count, for one global batch, micro-batch size and count of threads a rank.
  bool reproducible = false;
};

}  // namespace lockstep
