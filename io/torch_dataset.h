#pragma once

#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include <lockstep/io/dataset.h>
#include <lockstep/runtime/error.h>

namespace lockstep {

/// Presents a torch::data data set, with any transforms and collation that it was mapped through, as a Dataset.
/// Examples become the fields `x` and `y`; a data set may also yield a Batch. It must not draw from LibTorch's global
/// generator: for augmentation, write a SampleDataset.
template <class TorchDataset>
std::shared_ptr<const Dataset> from_torch(TorchDataset source) {
  class Adapter final : public Dataset {
   public:
    explicit Adapter(TorchDataset&& wrapped) : source_(std::move(wrapped)) {
      const auto samples = source_.size();
      if (!samples) throw InputError("a data set needs a size, so that the ranks can share it out");
      size_ = static_cast<int64_t>(*samples);
    }

    int64_t size() const override { return size_; }

    Batch batch(const Selection& selection) const override {
      const std::scoped_lock lock(mutex_);
      auto examples = source_.get_batch(std::vector<size_t>(selection.rows.begin(), selection.rows.end()));
      if constexpr (std::is_convertible_v<decltype(examples), Batch>) {
        return examples;
      } else if constexpr (requires { examples.target; }) {
        return {{"x", examples.data}, {"y", examples.target}};
      } else {
        std::vector<at::Tensor> inputs;
        std::vector<at::Tensor> targets;
        for (const auto& example : examples) {
          inputs.push_back(example.data);
          targets.push_back(example.target);
        }
        return {{"x", at::stack(inputs)}, {"y", at::stack(targets)}};
      }
    }

   private:
    int64_t size_ = 0;
    // LibTorch's get_batch is not const, and each loader calls it from a thread of its own.
    mutable std::mutex mutex_;
    mutable TorchDataset source_;
  };
  return std::make_shared<Adapter>(std::move(source));
}

}  // namespace lockstep
