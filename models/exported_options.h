#pragma once

#include <set>
#include <string>
#include <vector>

#include <lockstep/runtime/tensor.h>
#include <lockstep/trainers/loss.h>

namespace lockstep {

/// The names of the passes that make an exported graph faster; docs/passes.md describes them.
const std::vector<std::string>& pass_names();

struct ExportedOptions {
  /// With none, the graph runs as it was exported. Any choice gives the same results, up to rounding.
  std::vector<std::string> passes = pass_names();
  /// Keeps only the input of each numbered module, such as a transformer's layer, and runs it again during backward.
  bool activation_checkpointing = false;
  /// The parameters take no memory until ExportedModel::read_weights or a Trainer reads them. With sharding, each rank
  /// then reads only its slices.
  bool leave_weights_unread = false;
  /// Runs in place of forward, and only in evaluation mode. The facts then list its inputs and outputs.
  std::string method = "forward";
};

/// What one forward pass may leave out, and what helps it to. All of it is optional.
struct ExportedRequest {
  /// The inputs on the CPU, from which a pass on a GPU works out the rows that it needs.
  TensorMap on_host;
  /// For dropout, a seed for each sample. By default they are drawn from PyTorch's generator.
  std::vector<uint64_t> sample_seeds;
  /// Outputs that need not be returned.
  std::set<std::string> unwanted;
  /// An output that is wanted only for a cross-entropy, and for the `sink`. It is left out if both can have it in
  /// chunks.
  std::string streamed;
  ScoreSink sink;
  /// That cross-entropy is the model's own, or else the mean one against these labels, which is then returned as
  /// `loss`.
  at::Tensor labels;
};

}  // namespace lockstep
