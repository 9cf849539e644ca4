#pragma once

#include <filesystem>
#include <memory>

#include <lockstep/models/exported_facts.h>
#include <lockstep/models/exported_options.h>

namespace torch::nn {
class Module;
}

namespace lockstep {

class World;
struct ModelSize;

/// Reads an archive without refusing what is unsupported. A damaged one is an InputError.
ExportedFacts inspect_exported(const std::filesystem::path& archive);

/// A model from `torch.export`, run operator by operator with autograd on. Copies share the module.
class ExportedModel {
 public:
  /// The model's floating-point type becomes `type`, in its weights and in its graph. An archive that cannot be run
  /// is an InputError.
  explicit ExportedModel(const std::filesystem::path& archive, at::ScalarType type = at::kFloat,
                         const ExportedOptions& options = {});

  /// Reads those that are unread. A node's ranks have one copy of the frozen ones between them. Collective.
  void read_weights(World& world) const;
  bool has_unread_weights() const;

  /// It has the weights under their names in Python. Its mode, `train()` or `eval()`, chooses the graph.
  std::shared_ptr<torch::nn::Module> module() const;
  const ExportedFacts& facts() const;

  /// Inputs and outputs by name. The inputs' sizes must be within the exported ones.
  TensorMap forward(const TensorMap& inputs, const ExportedRequest& request = {}) const;
  /// A line on each pass: where it applies to training that asks this much, or why it does not.
  std::vector<std::string> describe_passes(const ExportedRequest& request) const;
  /// An estimate for training with such passes, if the free axes after the first are `length` long.
  ModelSize size(const ExportedRequest& request, int64_t length) const;
  /// A pass that leaves no trace in weights, buffers or random numbers, in evaluation mode if that can be had.
  TensorMap try_out(const TensorMap& inputs) const;
  /// The same on disturbed weights, so that a layer that starts at zero hides nothing.
  TensorMap probe(const TensorMap& inputs) const;

 private:
  struct Parts;
  std::shared_ptr<Parts> parts_;
};

}  // namespace lockstep
