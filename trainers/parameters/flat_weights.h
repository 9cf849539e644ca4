#pragma once

#include <lockstep/collectives/communicator.h>
#include <lockstep/trainers/parameters/weight_store.h>

namespace lockstep::detail {

/// A GPU's launches cost more than the overlap that small buckets would bring.
int64_t usual_bucket_bytes(const std::vector<Parameter>& parameters, bool on_gpu);

/// The trained parameters, moved into one buffer that every rank has whole.
class FlatWeights final : public WeightStore {
 public:
  FlatWeights(Communicator& communicator, const std::vector<Parameter>& parameters, int64_t bucket_bytes,
              Copies copies);
  /// Leaves each rank with weights of its own.
  ~FlatWeights() override;

  /// A parameter's place in any buffer of this layout, in its own shape.
  at::Tensor view_in(const at::Tensor& flat, size_t parameter) const;

  std::vector<at::Tensor> tensors_of(const at::Tensor& shard) const override;
  void reclaim() override;
  void even_out() override;

 private:
  void bind(size_t parameter) const;

  Communicator& communicator_;
  std::vector<at::Tensor> places_;
  bool shared_;
};

}  // namespace lockstep::detail
