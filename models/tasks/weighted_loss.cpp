#include <algorithm>

#include <ATen/ops/cross_entropy_loss.h>

#include <lockstep/models/supervised_task.h>
#include <lockstep/models/tasks.h>
#include <lockstep/runtime/option_names.h>

namespace lockstep {
namespace {

class WeightedLoss {
 public:
  WeightedLoss(const Model& model, const CrossEntropyOptions& options)
      : forward_(model.forward), shifts_labels_(model.shifts_labels), smoothing_(options.label_smoothing) {
    if (!options.class_weights.empty()) weights_ = on_device_ = at::tensor(options.class_weights, at::kDouble);
  }

  ModelOutput operator()(ModelRequest request) {
    request.wants_scores = true;
    request.takes_cross_entropy = false;
    request.score_sink = nullptr;
    ModelOutput output = forward_(request);
    if (!request.contains("y")) return output;
    if (!output.scores.defined()) refuse("returns no scores");
    const auto labels_in = [&](const Batch& batch) {
      return (shifts_labels_ ? batch.at("y").slice(1, 1) : batch.at("y")).flatten();
    };
    const at::Tensor on_host = labels_in(request.on_host.empty() ? request : request.on_host).cpu();
    const at::Tensor counted = on_host.masked_select(on_host.ne(ignored_label));
    at::Tensor scores = (shifts_labels_ ? output.scores.slice(1, 0, -1) : output.scores).flatten(0, -2);
    if (at::isReducedFloatingType(scores.scalar_type())) scores = scores.to(at::kFloat);
    if (output.loss.defined() && counted.numel() > 0 && !std::exchange(has_compared_, true))
      require_plain_loss(output.loss, cross_entropy(scores.detach(), on_host).value);

    if (weights_.defined()) on_device_ = on_device_.to(scores.options());
    output.loss =
        at::cross_entropy_loss(scores, labels_in(request), on_device_, at::Reduction::Mean, ignored_label, smoothing_);
    // The mean divides by this, so an update's micro-batches must count by it too.
    output.weight = weights_.defined() ? weights_.index_select(0, counted).sum().item<double>()
                                       : static_cast<double>(counted.numel());
    return output;
  }

 private:
  [[noreturn]] static void refuse(const char* why) {
    throw InputError(option("class-weights"), " and ", option("label-smoothing"),
                     " change a plain cross-entropy, and the model ", why,
                     ". Drop them, and put them into the model's own loss.");
  }

  static void require_plain_loss(const at::Tensor& own, const at::Tensor& plain) {
    const double tolerance = own.element_size() < 4 ? 2e-2 : 1e-3;
    if (std::abs(own.item<double>() - plain.item<double>()) > tolerance * std::max(1e-2, plain.item<double>()))
      refuse("has another loss");
  }

  decltype(Model::forward) forward_;
  bool shifts_labels_;
  double smoothing_;
  at::Tensor weights_, on_device_;
  bool has_compared_ = false;
};

}  // namespace

std::vector<double> balanced_class_weights(const std::vector<int64_t>& counts) {
  const auto present = static_cast<double>(std::ssize(counts) - std::ranges::count(counts, 0));
  const auto total = static_cast<double>(c10::sum_integers(counts));
  std::vector<double> weights;
  for (const int64_t count : counts) weights.push_back(count > 0 ? total / (present * static_cast<double>(count)) : 1);
  return weights;
}

Model with_cross_entropy(Model model, const CrossEntropyOptions& options) {
  if (!options.class_weights.empty() || options.label_smoothing > 0) model.forward = WeightedLoss(model, options);
  return model;
}

}  // namespace lockstep
