#include <algorithm>

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/ops/arange.h>

#include <lockstep/models/exported/program/executor.h>
#include <lockstep/models/exported/program/program.h>
#include <lockstep/runtime/error.h>
#include <lockstep/runtime/seeds.h>
#include <lockstep/trainers/operators.h>
#include <lockstep/trainers/weight_use.h>

namespace lockstep::exported {
namespace {

using Kind = Program::Input::Kind;

const at::Tensor& checked(const TensorMap& given, const ExportedTensor& spec) {
  const auto found = given.find(spec.name);
  if (found == given.end()) throw InputError("the exported model's input ", quote(spec.name), " was not given.");
  const at::Tensor& tensor = found->second;
  if (!std::ranges::equal(spec.sizes, tensor.sizes(),
                          [](const auto& range, int64_t size) { return range.admits(size); })) {
    throw InputError("the model was exported for an input ", quote(spec.name), " of ", spec.describe(),
                     ", and got the shape ", tensor.sizes(),
                     ". Export it for that shape or with dynamic sizes, or change the data; `train inspect FILE` lists "
                     "the inputs that a file gives.");
  }
  return tensor;
}

at::Tensor disturbed(const at::Tensor& weight) {
  if (detail::is_unread(weight)) {
    return detail::unread_tensor(weight.sizes(), weight.scalar_type(), [weight](int64_t begin, int64_t count) {
      return disturbed(detail::read_range(weight, begin, count));
    });
  }
  if (weight.any().item<bool>()) return weight;
  return at::arange(weight.numel(), weight.options()).cos().div(10).view(weight.sizes());
}

at::Tensor argument_for(const Program::Input& input, at::Tensor tensor, Program::Pass pass) {
  if (pass == Program::Pass::probe && input.kind == Kind::parameter) tensor = disturbed(tensor);
  // Backward needs the values that forward saw, and the caller may have other uses for a batch.
  const bool spared =
      input.replaced_by || (input.use.written && (input.kind == Kind::given || pass != Program::Pass::real));
  return spared ? detail::solid(tensor).clone() : tensor;
}

at::Tensor divisor(const at::Tensor& labels, const c10::IValue& class_weights, int64_t ignore_index) {
  // A mean with probabilities for labels is over the samples, whatever the weights.
  if (labels.is_floating_point())
    return at::scalar_tensor(labels.numel() / labels.size(labels.dim() > 1 ? 1 : 0), at::kDouble);
  const at::Tensor counts = labels.ne(ignore_index);
  if (!class_weights.isTensor() || !class_weights.toTensor().defined()) return counts.sum(at::kDouble);
  return (detail::solid(class_weights.toTensor()).detach().to(labels.device()).take((labels * counts).to(at::kLong)) *
          counts)
      .sum(at::kDouble);
}

TensorMap by_name(const std::vector<Program::Output>& outputs, const Values& results, c10::Device device) {
  TensorMap named;
  for (const auto& [spec, index, labels] : outputs) {
    if (results[index].isNone()) continue;
    named[spec.name] = detail::upload(detail::solid(results[index].toTensor()), device);
    if (labels && spec.ignore_index)
      named[divisor_of(spec.name)] = divisor(results[*labels].toTensor(), results[*labels + 1], *spec.ignore_index);
  }
  return named;
}

c10::Device device_of(const std::vector<Program::Input>& inputs, const TensorMap& given) {
  const auto weight = std::ranges::find(inputs, Kind::parameter, &Program::Input::kind);
  if (weight != inputs.end()) return weight->tensor.device();
  return given.empty() ? at::kCPU : given.begin()->second.device();
}

std::vector<uint64_t> seeds_for(const TensorMap& given, const ExportedRequest& request) {
  if (!request.sample_seeds.empty()) return request.sample_seeds;
  at::Generator generator = at::detail::getDefaultCPUGenerator();
  const std::scoped_lock lock(generator.mutex());
  Random random(generator.get<at::CPUGeneratorImpl>()->random64());
  const bool has_samples = !given.empty() && given.begin()->second.dim() > 0;
  std::vector<uint64_t> seeds(
      static_cast<size_t>(std::max<int64_t>(1, has_samples ? given.begin()->second.size(0) : 1)));
  for (uint64_t& seed : seeds) seed = random.next();
  return seeds;
}

}  // namespace

void Program::tap_cross_entropies() {
  for (Output& output : outputs) {
    const Node* node =
        output.spec.sizes.empty() ? only_mean_cross_entropy(graph, graph.outputs[output.index]) : nullptr;
    if (node == nullptr) continue;
    output.spec.ignore_index = node->argument("ignore_index")->constant.toInt();
    output.spec.labels = labels_of(graph, *node);
    output.labels = graph.outputs.size();
    graph.outputs.insert(graph.outputs.end(), {*node->argument("target"), *node->argument("weight")});
  }
  graph.plan_lifetimes();
}

std::shared_ptr<const OptimisedGraph> Program::optimised_for(const ExportedRequest& request) {
  auto& made = optimised[{request.unwanted, request.streamed, request.labels.defined()}];
  if (made) return made;
  Graph asked = graph;
  std::optional<Operand> scores;
  for (const Output& output : outputs) {
    if (output.spec.name == request.streamed) scores = asked.outputs[output.index];
    const bool may_go = output.spec.name == request.streamed || request.unwanted.contains(output.spec.name);
    if (may_go && !options.passes.empty()) asked.outputs[output.index] = {};
  }
  if (scores && request.labels.defined()) append_cross_entropy(asked, *scores);
  const bool has_one_loss = std::ranges::count_if(asked.nodes, is_cross_entropy) == 1;
  OptimisedGraph result(std::move(asked), options);
  result.streams_scores = scores && has_one_loss && std::ranges::count(result.chunked_scores, scores->slot) > 0;
  return made = scores && !result.streams_scores ? optimised_for({.unwanted = request.unwanted})
                                                 : std::make_shared<const OptimisedGraph>(std::move(result));
}

TensorMap Program::run(const TensorMap& given, Pass pass, const ExportedRequest& request,
                       std::vector<const Node*>* stops) {
  const std::shared_ptr<const OptimisedGraph> chosen = optimised_for(request);
  const c10::Device device = device_of(inputs, given);
  std::vector<c10::IValue> arguments;
  std::vector<std::pair<const Input*, int64_t>> versions;
  for (Input& input : inputs) {
    if (input.kind == Kind::fixed) {
      arguments.emplace_back();
      continue;
    }
    if (input.kind == Kind::constant && input.tensor.device() != device) input.tensor = input.tensor.to(device);
    const bool on_host = input.kind == Kind::given && chosen->applies("rows") &&
                         request.on_host.contains(input.spec.name) &&
                         at::isIntegralType(input.spec.type, /*includeBool=*/true) && !input.use.written;
    const at::Tensor& tensor =
        input.kind == Kind::given ? checked(on_host ? request.on_host : given, input.spec) : input.tensor;
    arguments.emplace_back(argument_for(input, tensor, pass));
    if (input.kind == Kind::constant && input.use.written)
      versions.emplace_back(&input, arguments.back().toTensor()._version());
  }
  std::vector<c10::IValue> watched = versions.empty() ? std::vector<c10::IValue>() : arguments;
  const bool adds_loss = chosen->graph.inputs.size() > inputs.size();
  if (adds_loss) arguments.emplace_back(request.labels.reshape(-1));
  const bool draws = chosen->has_dropout && device.is_cpu();
  const Values results = execute(chosen->graph, std::move(arguments),
                                 {.device = device,
                                  .sample_seeds = draws ? seeds_for(given, request) : std::vector<uint64_t>(),
                                  .drops_plain_masks = chosen->applies("causal-mask"),
                                  .skips_rows = chosen->applies("rows"),
                                  .checkpoints = chosen->checkpoints > 0,
                                  .score_sink = chosen->streams_scores ? request.sink : nullptr,
                                  .owner = chosen,
                                  .stops = stops});

  for (const auto& [input, version] : versions) {
    if (watched[static_cast<size_t>(input - inputs.data())].toTensor()._version() != version)
      refuse_changing_constant(input->spec.name);
  }
  for (const Input& input : inputs) {
    if (input.replaced_by && pass == Pass::real)
      input.tensor.variable_data().copy_(results[*input.replaced_by].toTensor().detach());
  }
  TensorMap named = by_name(outputs, results, device);
  if (adds_loss) named.emplace("loss", results.back().toTensor());
  return named;
}

void refuse_changing_constant(const std::string& name) {
  throw InputError("the exported model changes ", quote(name),
                   ", which is not in its state_dict, so a resume would lose that. ",
                   "Register it as a persistent buffer.");
}

}  // namespace lockstep::exported
