#pragma once

#include <filesystem>
#include <functional>
#include <initializer_list>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include <lockstep/io/safetensors.h>
#include <lockstep/runtime/world.h>

namespace lockstep {

using NamedTensors = std::vector<std::pair<std::string, at::Tensor>>;

/// The parameters and buffers of a model, in order of registration. They are the model's own tensors, not copies.
/// Pass a module, a pointer to one, or bare tensors as in `{{"x", x}, {"y", y}}` wherever Weights are wanted.
struct Weights {
  NamedTensors parameters;
  NamedTensors buffers;

  Weights() = default;
  // NOLINTBEGIN(google-explicit-constructor)
  Weights(std::initializer_list<NamedTensors::value_type> tensors) : parameters(tensors) {}

  template <class Module>
    requires requires(const Module& module) { module.named_parameters(); }
  Weights(const Module& module) {
    for (const auto& item : module.named_parameters()) parameters.emplace_back(item.key(), item.value());
    for (const auto& item : module.named_buffers()) buffers.emplace_back(item.key(), item.value());
  }

  template <class Pointer>
    requires requires(const Pointer& pointer) { pointer->named_parameters(); }
  Weights(const Pointer& pointer) : Weights(*pointer) {}
  // NOLINTEND(google-explicit-constructor)

  /// Adds `other`'s tensors as `name.<their name>`, or under their own names if `name` is empty.
  void add(const std::string& name, const Weights& other);
  /// Parameters and buffers together, like PyTorch's state_dict.
  TensorMap all() const;
  /// The names of the parameters that require no gradient, and are tied to none that does.
  std::set<std::string> frozen() const;
  /// All of them passed through `convert`, with tied ones still tied. Of a sharded one it gets this rank's piece.
  TensorMap mapped(const std::function<at::Tensor(const at::Tensor&)>& convert) const;
};

/// Whether two tensors are one weight under two names.
bool tied(const at::Tensor& first, const at::Tensor& second);

/// XXH3 of the named tensors: of each one's name, and then its values in fp32.
std::string digest_of(const TensorMap& tensors, const std::set<std::string>& names);
/// The metadata of a file that leaves frozen weights out has their digest under this key.
inline constexpr const char* omitted_weights_key = "lockstep.omitted_weights";

/// Moves the weights to the world's device and gives every rank rank 0's values. Collective.
void replicate(World& world, const Weights& weights);

struct LoadOptions {
  /// Loads what fits and reports the rest. Otherwise names and shapes must match exactly.
  bool partial = false;
  /// Taken off the file's names. A partial load also takes off `module.` and `_orig_mod.` unasked.
  std::string strip_prefix;
};

struct LoadReport {
  std::vector<std::string> loaded;
  std::vector<std::string> missing;      ///< In the model, and not in the file.
  std::vector<std::string> unexpected;   ///< In the file, and not in the model.
  std::vector<std::string> other_shape;  ///< In both, and skipped.

  std::string summary() const;
};

/// Rank 0 writes a safetensors file. Collective.
void save_weights(World& world, const Weights& weights, const std::filesystem::path& file);

/// Rank 0 reads what read_weights does, and every rank gets the weights. Collective.
/// Nothing is changed if the load is refused, and one that matches nothing always is.
LoadReport load_weights(World& world, const Weights& weights, const std::filesystem::path& source,
                        const LoadOptions& options = {});

/// The weights in a safetensors file, in the shards that an index lists, in a Hugging Face folder, or in the part
/// `section` of a checkpoint or a run's newest one.
NamedTensorFile read_weights(const std::filesystem::path& source, const std::string& section = "model");

namespace detail {
/// The same, but its tensors are left unread; see hollow_tensor.h.
NamedTensorFile open_weights(const std::filesystem::path& source, const std::string& section = "model");
}  // namespace detail

}  // namespace lockstep
