// Runs an exported graph, for test_passes.py to compare with PyTorch.
//
//   run_graph ARCHIVE SETTING CASE...
//
// A SETTING is `all`, `none` or a pass, and then any of +outputs, +checkpoints, +bf16 and +second. Each CASE is a
// safetensors file of inputs. CASE.out gets the outputs, and the gradients of `loss` under their weights' names; with
// +second they are those of the sum of the squared gradients.

#include <algorithm>

#include <torch/csrc/autograd/autograd.h>
#include <torch/nn/module.h>

#include <lockstep/io/weights.h>
#include <lockstep/models/exported_model.h>
#include <lockstep/trainers/precision.h>

namespace {

using namespace lockstep;

TensorMap gradients_of(const at::Tensor& loss, const NamedTensors& parameters, bool keep_graph) {
  std::vector<at::Tensor> leaves;
  for (const auto& [name, leaf] : parameters) leaves.push_back(leaf);
  const auto found = torch::autograd::grad({loss}, leaves, {}, keep_graph, keep_graph, /*allow_unused=*/true);
  TensorMap named;
  for (size_t i = 0; i < found.size(); ++i) {
    if (found[i].defined()) named[parameters[i].first] = found[i];
  }
  return named;
}

}  // namespace

int main(int argc, char** argv) {
  const std::vector<std::string> words(argv + 1, argv + argc);
  const std::vector<std::string> setting = split(words.at(1), '+');
  const auto has = [&](const char* word) { return std::ranges::count(setting, word) > 0; };
  ExportedOptions options{.activation_checkpointing = has("checkpoints")};
  if (!has("all")) options.passes = split(has("none") ? "" : setting.front());
  const ExportedModel model(words.at(0), at::kFloat, options);
  ExportedRequest request;
  for (const ExportedTensor& output : model.facts().outputs) {
    if (output.name != "loss" && !has("outputs")) request.unwanted.insert(output.name);
  }
  for (const std::string& line : model.describe_passes(request)) log(Level::info, line);

  const NamedTensors parameters = Weights(model.module()).parameters;
  for (const std::string& file : std::span(words).subspan(2)) {
    const TensorMap inputs = read_safetensors(file).tensors;
    request.sample_seeds.clear();
    for (int64_t sample = 0; sample < inputs.begin()->second.size(0); ++sample) request.sample_seeds.push_back(sample);
    TensorMap results = [&] {
      const Autocast autocast(at::kCPU, has("bf16") ? Precision::bf16 : Precision::fp32);
      return model.forward(inputs, request);
    }();
    TensorMap gradients = gradients_of(results.at("loss"), parameters, has("second"));
    if (has("second")) {
      at::Tensor squares = results.at("loss") * 0;
      for (const auto& [name, gradient] : gradients) squares = squares + gradient.square().sum();
      gradients = gradients_of(squares, parameters, /*keep_graph=*/false);
    }
    results.merge(gradients);
    for (auto& [name, values] : results) values = values.detach().to(at::kFloat).clone(at::MemoryFormat::Contiguous);
    write_safetensors(file + ".out", {.tensors = results});
  }
}
