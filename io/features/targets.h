#pragma once

#include <lockstep/io/features/inputs.h>

namespace lockstep::detail {

/// One file's labels, as the target `y`.
class Targets {
 public:
  Targets() = default;
  virtual ~Targets() = default;
  Targets(const Targets&) = delete;
  Targets& operator=(const Targets&) = delete;

  virtual int64_t rows() const = 0;
  virtual void find_missing(MissingValues& missing_values) const = 0;
  virtual void learn(RowSpan training_rows, Preprocessing& learnt) const = 0;
  virtual Feed feed(RowSpan rows, const Preprocessing& learnt) = 0;
};

/// Null where the target is the input itself. `source` names the fields of the labels.
std::unique_ptr<Targets> read_targets(const InputSource& source, const Inputs& inputs, const Preprocessing& learnt);

/// For the targets that have a value for each token.
std::unique_ptr<Targets> read_token_targets(const InputSource& source, const Inputs& inputs);

}  // namespace lockstep::detail
