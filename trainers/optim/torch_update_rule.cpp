#include <sstream>

#include <torch/optim/optimizer.h>
#include <torch/serialize/archive.h>

#include <lockstep/trainers/optim/update_rule.h>

namespace lockstep::detail {
namespace {

// Every rank gets the whole gradient and makes the whole update, with any LibTorch optimizer.
class TorchUpdateRule final : public UpdateRule {
 public:
  TorchUpdateRule(UpdateOperands parts, const OptimizerOptions& options) : parts_(std::move(parts)) {
    std::vector<at::Tensor> tensors;
    for (const Parameter& parameter : parts_.weights.parameters()) tensors.push_back(parameter.tensor());
    optimizer_ = options.torch_optimizer(tensors);
    if (!optimizer_) throw InputError("OptimizerOptions::torch_optimizer made no optimizer");
    for (const auto& group : optimizer_->param_groups()) rates_.push_back(group.options().get_lr());
  }

  at::Tensor sum_of_squares() const override { return norm_of_own_slices(parts_).to(at::kDouble).square(); }

  std::optional<double> own_rate() const override { return rates_.at(0); }

  void apply(const UpdatePlan& plan) override {
    const auto& weights = dynamic_cast<const FlatWeights&>(parts_.weights);
    for (const Bucket& bucket : weights.layout().buckets) {
      parts_.communicator.start_all_gather(parts_.gradients.narrow(0, bucket.begin, bucket.length));
    }
    parts_.communicator.finish_started();
    parts_.gradients.mul_(plan.gradient_scale);

    for (size_t i = 0; i < weights.parameters().size(); ++i) {
      weights.parameters()[i].tensor().mutable_grad() =
          plan.parameters[i] ? weights.view_in(parts_.gradients, i) : at::Tensor();
    }
    for (size_t i = 0; i < rates_.size(); ++i)
      optimizer_->param_groups()[i].options().set_lr(plan.scheduled(rates_[i]));
    optimizer_->step();
    for (const Parameter& parameter : weights.parameters()) parameter.tensor().mutable_grad().reset();
    blend_own_slices(parts_, plan);
  }

  void save(StateWriter& state) const override {
    if (parts_.communicator.rank() != 0) return;
    torch::serialize::OutputArchive archive;
    optimizer_->save(archive);
    std::ostringstream stream;
    archive.save_to(stream);
    std::string bytes = std::move(stream).str();
    state.put("libtorch_archive", at::from_blob(bytes.data(), {std::ssize(bytes)}, at::kByte));
  }

  void load(StateReader& state) override {
    const at::Tensor bytes = state.tensor("libtorch_archive");
    torch::serialize::InputArchive archive;
    archive.load_from(static_cast<const char*>(bytes.const_data_ptr()), bytes.nbytes(), parts_.communicator.device());
    optimizer_->load(archive);
  }

 private:
  UpdateOperands parts_;
  std::unique_ptr<torch::optim::Optimizer> optimizer_;
  std::vector<double> rates_;
};

}  // namespace

std::unique_ptr<UpdateRule> make_torch_update_rule(UpdateOperands parts, const OptimizerOptions& options) {
  return std::make_unique<TorchUpdateRule>(std::move(parts), options);
}

}  // namespace lockstep::detail
