#include <ATen/CPUGeneratorImpl.h>
#include <torch/nn/module.h>

#include <lockstep/collectives/node_share.h>
#include <lockstep/io/hollow_tensor.h>
#include <lockstep/models/exported/archive/contents.h>
#include <lockstep/models/exported/model/pass_report.h>
#include <lockstep/models/exported/model/size_estimate.h>
#include <lockstep/models/exported_model.h>
#include <lockstep/runtime/error.h>
#include <lockstep/runtime/option_names.h>

namespace lockstep {
namespace {

// LibTorch allows no dot in a name, so each part of one is a module of its own, as it was in Python.
std::shared_ptr<torch::nn::Module> module_of(const std::vector<exported::Weight>& weights) {
  auto root = std::make_shared<torch::nn::Module>("ExportedModel");
  std::map<std::string, std::shared_ptr<torch::nn::Module>> by_path;
  for (const auto& [name, values, is_parameter] : weights) {
    std::shared_ptr<torch::nn::Module> owner = root;
    size_t begin = 0;
    for (size_t dot = name.find('.'); dot != std::string::npos; begin = dot + 1, dot = name.find('.', begin)) {
      std::shared_ptr<torch::nn::Module>& child = by_path[name.substr(0, dot)];
      if (!child)
        child = owner->register_module(name.substr(begin, dot - begin), std::make_shared<torch::nn::Module>());
      owner = child;
    }
    if (is_parameter) {
      owner->register_parameter(name.substr(begin), values, values.requires_grad());
    } else {
      owner->register_buffer(name.substr(begin), values);
    }
  }
  return root;
}

// Each once, however many names it has.
std::vector<at::Tensor> unread_weights(const exported::Contents& contents) {
  std::vector<at::Tensor> unread;
  std::set<const void*> seen;
  for (const exported::Weight& weight : contents.weights) {
    if (detail::is_unread(weight.values) && seen.insert(weight.values.unsafeGetTensorImpl()).second)
      unread.push_back(weight.values);
  }
  return unread;
}

void read_own_copies(const exported::Contents& contents) {
  for (const at::Tensor& tensor : unread_weights(contents)) tensor.set_data(detail::read_values(tensor));
}

TensorMap run_aside(exported::Contents& contents, const TensorMap& inputs, exported::Program::Pass pass) {
  const c10::AutoGradMode no_gradients(false);
  at::Generator generator = at::detail::getDefaultCPUGenerator();
  const at::Tensor random_state = generator.get_state();
  TensorMap outputs =
      (contents.facts.cannot_evaluate.empty() ? contents.evaluation : contents.training).run(inputs, pass);
  generator.set_state(random_state);
  return outputs;
}

}  // namespace

std::string ExportedTensor::Size::describe() const {
  if (most) return is_fixed() ? concat(least) : concat(std::max<int64_t>(least, 1), " to ", *most);
  return least <= 1 ? "any" : concat(least, " or more");
}

std::string ExportedTensor::describe() const {
  std::vector<std::string> parts;
  for (const Size& size : sizes) parts.push_back(size.describe());
  return concat(c10::getDtypeNames(type).first, " [", join(parts), ']');
}

ExportedFacts inspect_exported(const std::filesystem::path& archive) {
  return exported::read_archive(archive, {}).facts;
}

struct ExportedModel::Parts {
  exported::Contents contents;
  std::shared_ptr<torch::nn::Module> module;
};

ExportedModel::ExportedModel(const std::filesystem::path& archive, at::ScalarType type, const ExportedOptions& options)
    : parts_(std::make_shared<Parts>(Parts{.contents = exported::read_archive(archive, type, options.method)})) {
  if (const auto& problems = facts().unsupported; !problems.empty()) {
    throw InputError(quote(archive.string()), ": ", problems.front(),
                     problems.size() > 1 ? concat(" `train inspect` lists ", problems.size() - 1, " more.") : "");
  }
  for (const std::string& pass : options.passes) {
    if (std::ranges::count(pass_names(), pass) == 0)
      throw InputError(option("passes"), ": ", unknown_name("pass", pass, pass_names()));
  }
  exported::Program& training = parts_->contents.training;
  training.options = options;
  parts_->contents.evaluation.options = {.passes = options.passes};
  if (options.activation_checkpointing && (facts().writes_parameters || training.optimised_for({})->checkpoints == 0)) {
    throw InputError(option("activation-checkpointing"), " cannot cover ", quote(archive.string()), ", which ",
                     facts().writes_parameters ? "writes to its weights in forward"
                                               : "has no blocks in a ModuleList or a Sequential",
                     ". Drop it, or change the model.");
  }
  if (!options.leave_weights_unread || facts().writes_parameters) read_own_copies(parts_->contents);
  try {
    parts_->module = module_of(parts_->contents.weights);
  } catch (const c10::Error& error) {
    throw InputError(quote(archive.string()), " has weights with impossible names (",
                     printable(error.what_without_backtrace()), "). Export it again.");
  }
}

void ExportedModel::read_weights(World& world) const {
  const SlowPhase phase("reading the weights");
  std::vector<at::Tensor> frozen = unread_weights(parts_->contents);
  std::erase_if(frozen, [](const at::Tensor& each) { return each.requires_grad(); });
  if (!frozen.empty()) {
    const detail::NodeShare share = detail::share_on_node(world, [&] {
      detail::NodeShare made;
      for (const at::Tensor& each : frozen) made.tensors.push_back(detail::read_values(each));
      return made;
    });
    if (share.tensors.size() != frozen.size()) throw InputError("the ranks have read different archives. Start again.");
    for (size_t i = 0; i < frozen.size(); ++i) frozen[i].set_data(share.tensors[i]);
  }
  read_own_copies(parts_->contents);
}

bool ExportedModel::has_unread_weights() const { return !unread_weights(parts_->contents).empty(); }

ModelSize ExportedModel::size(const ExportedRequest& request, int64_t length) const {
  return exported::estimate_size(parts_->contents.training, request, length);
}

std::shared_ptr<torch::nn::Module> ExportedModel::module() const { return parts_->module; }

const ExportedFacts& ExportedModel::facts() const { return parts_->contents.facts; }

std::vector<std::string> ExportedModel::describe_passes(const ExportedRequest& request) const {
  return exported::report_passes(parts_->contents.training, request);
}

TensorMap ExportedModel::forward(const TensorMap& inputs, const ExportedRequest& request) const {
  const bool training = parts_->module->is_training();
  if (const std::string& obstacle = training ? facts().cannot_train : facts().cannot_evaluate; !obstacle.empty()) {
    throw InputError(obstacle);
  }
  return (training ? parts_->contents.training : parts_->contents.evaluation)
      .run(inputs, exported::Program::Pass::real, request);
}

TensorMap ExportedModel::try_out(const TensorMap& inputs) const {
  return run_aside(parts_->contents, inputs, exported::Program::Pass::trial);
}

TensorMap ExportedModel::probe(const TensorMap& inputs) const {
  return run_aside(parts_->contents, inputs, exported::Program::Pass::probe);
}

}  // namespace lockstep
