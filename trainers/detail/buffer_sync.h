#pragma once

#include <lockstep/collectives/communicator.h>
#include <lockstep/io/weights.h>

namespace lockstep::detail {

/// Gives every rank rank 0's buffers, in one broadcast.
class BufferSync {
 public:
  BufferSync(Communicator& communicator, const NamedTensors& buffers);

  /// Collective.
  void broadcast();
  /// The name of one that differs from what was last remembered, or nothing.
  std::string first_changed() const;
  /// Notes the buffers' values as good ones.
  void remember();
  /// After a non-finite pass: puts back the last good values of buffers that it has spoilt.
  void undo_damage();

 private:
  Communicator& communicator_;
  std::vector<at::Tensor> buffers_;
  std::vector<std::string> names_;
  at::Tensor packed_;
  std::vector<at::Tensor> places_;
};

}  // namespace lockstep::detail
