#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <variant>
#include <vector>

#include <lockstep/runtime/error.h>

// A checkpoint's manifest.json; docs/checkpoint-format.md describes it.
namespace lockstep::detail {

inline constexpr int64_t checkpoint_format_version = 1;

/// A checkpoint that is not whole. An older one may still be.
class Damaged : public InputError {
 public:
  using InputError::InputError;
};

using Value = std::variant<int64_t, double, std::string>;

struct StoredTensor {
  std::string type;
  std::vector<int64_t> sizes;
  size_t shard = 0;

  size_t bytes() const;
};

struct StoredShard {
  size_t bytes = 0;
  std::string checksum;
  /// For a shard of constant tensors: the digest of their names, types, sizes and values.
  std::string constants;
};

struct Manifest {
  int64_t format_version = checkpoint_format_version;
  int64_t sequence = 0;  ///< Grows with every save into a folder, whatever the step.
  int64_t step = 0;
  std::map<std::string, std::string> settings;
  std::map<std::string, Value> values;
  std::map<std::string, StoredTensor> tensors;
  std::vector<StoredShard> shards;
  bool interim = false;  ///< Saved by the clock, to be removed once there is a newer one.
};

std::string shard_name(size_t index);

std::string to_text(const Manifest& manifest);
/// Throws Damaged if any byte has changed, and InputError for a format from a later release. `place` names it.
Manifest parse_manifest(const std::string& text, const std::string& place);

}  // namespace lockstep::detail
