#include <numeric>

#include <lockstep/trainers/kernels/parallel.h>
#include <lockstep/trainers/optim/update_rule.h>

namespace lockstep::detail {
namespace {

// Work is cut into blocks that stay in cache from the optimizer to the average, and that threads can share out.
// The cuts do not depend on the thread count, and so neither does the norm.
std::vector<Segment> blocks_of(const Bucket& bucket) {
  constexpr int64_t longest = 16384;
  std::vector<Segment> blocks;
  for (const Segment& segment : bucket.mine) {
    for (int64_t done = 0; done < segment.length; done += longest) {
      blocks.push_back({.parameter = segment.parameter,
                        .in_parameter = segment.in_parameter + done,
                        .in_flat = segment.in_flat + done,
                        .in_shard = segment.in_shard + done,
                        .length = std::min(longest, segment.length - done)});
    }
  }
  return blocks;
}

template <class Real>
class CpuUpdateRule final : public ShardedUpdateRule {
 public:
  CpuUpdateRule(UpdateOperands parts, Formula formula) : ShardedUpdateRule(std::move(parts), formula) {
    for (const Bucket& bucket : parts_.weights.layout().buckets) {
      const std::vector<Segment>& blocks = blocks_.emplace_back(blocks_of(bucket));
      all_blocks_.insert(all_blocks_.end(), blocks.begin(), blocks.end());
    }
  }

  at::Tensor sum_of_squares() const override {
    const Real* gradients = data(parts_.gradients);
    std::vector<double> sums(all_blocks_.size());
    // Backwards, as the last to be reduced are still in cache.
    for_each_in_parallel(sums.size(), [&](size_t i) {
      const Segment& block = all_blocks_[sums.size() - 1 - i];
      sums[i] = detail::sum_of_squares(gradients + block.in_flat, static_cast<size_t>(block.length));
    });
    return at::full({}, std::accumulate(sums.begin(), sums.end(), 0.0), at::kDouble);
  }

  // Each bucket's all-gather travels while the next bucket is updated.
  void apply(const UpdatePlan& plan) override {
    for (size_t bucket = 0; bucket < blocks_.size(); ++bucket) {
      apply_to(bucket, plan);
      start_sharing(bucket);
    }
    parts_.communicator.finish_started();
  }

 private:
  static Real* data(const at::Tensor& tensor) { return static_cast<Real*>(tensor.data_ptr()); }

  void apply_to(size_t bucket, const UpdatePlan& plan) {
    for_each_in_parallel(blocks_[bucket].size(), [&](size_t i) {
      const Segment& block = blocks_[bucket][i];
      const auto moment = [&](size_t which) {
        return which < moments_.size() ? data(moments_[which]) + block.in_shard : nullptr;
      };
      const UpdateArrays<Real> arrays{.weights = data(parts_.weights.values()) + block.in_flat,
                                      .gradients = data(parts_.gradients) + block.in_flat,
                                      .first = moment(0),
                                      .second = moment(1),
                                      .length = static_cast<size_t>(block.length)};
      if (const auto& coefficients = plan.parameters[block.parameter]) update(arrays, *coefficients);
      if (plan.average.defined()) {
        blend(data(plan.average) + block.in_shard, arrays.weights, arrays.length, plan.average_decay);
      }
    });
  }

  std::vector<std::vector<Segment>> blocks_;
  std::vector<Segment> all_blocks_;
};

}  // namespace

std::unique_ptr<UpdateRule> make_cpu_update_rule(UpdateOperands parts, Formula formula) {
  if (parts.gradients.scalar_type() == at::kDouble)
    return std::make_unique<CpuUpdateRule<double>>(std::move(parts), formula);
  return std::make_unique<CpuUpdateRule<float>>(std::move(parts), formula);
}

}  // namespace lockstep::detail
