#include <ATen/ops/ones.h>

#include <lockstep/models/exported/model/pass_report.h>
#include <lockstep/runtime/error.h>

namespace lockstep::exported {
namespace {

std::string why_not(const std::string& pass) {
  static const std::map<std::string, std::string> reasons{
      {"gelu", "no GELU that is spelt out or uses tanh"},
      {"rms-norm", "no RMS norm that is spelt out"},
      {"swiglu", "no product with a SiLU"},
      {"rotary", "no rotary embedding that swaps halves"},
      {"embedding-rows", "no plain embedding"},
      {"chunked-loss", "no linear layer whose scores go only to a cross-entropy without class weights or smoothing"},
      {"causal-mask", "no scaled_dot_product_attention"},
      {"rows", "no attention, and no linear layer on sequences"}};
  return concat("does not apply, as there is ", reasons.at(pass));
}

// Whether a rule holds depends on the sizes, so this tries the graph on a small batch of ones.
std::string rows_report(Program& program, ExportedRequest request) {
  TensorMap inputs;
  for (const Program::Input& input : program.inputs) {
    if (input.kind != Program::Input::Kind::given) continue;
    std::vector<int64_t> shape;
    for (const auto& size : input.spec.sizes)
      shape.push_back(std::clamp<int64_t>(shape.empty() ? 2 : 5, size.least, size.most.value_or(INT32_MAX)));
    inputs[input.spec.name] = at::ones(shape, input.spec.type);
    if (request.labels.defined() && inputs.size() == 1 && shape.size() > 1)
      request.labels = at::ones({shape[0], shape[1]}, at::kLong);
  }
  request.sample_seeds.resize(
      inputs.empty() || inputs.begin()->second.dim() == 0 ? 1 : static_cast<size_t>(inputs.begin()->second.size(0)));
  std::vector<const Node*> stops;
  try {
    const c10::AutoGradMode no_gradients(false);
    program.run(inputs, Program::Pass::trial, request, &stops);
  } catch (const Error& error) {
    return concat("could not be tried on a batch of ones: ", error.what());
  }
  if (stops.empty()) return "applies throughout";
  return concat("applies only after ", stops.back()->describe(), ", which needs all rows",
                stops.size() > 1 ? concat(", as do ", stops.size() - 1, " before it") : "");
}

}  // namespace

std::vector<std::string> report_passes(Program& program, const ExportedRequest& request) {
  std::vector<std::string> lines;
  const auto optimised = program.optimised_for(request);
  for (const std::string& pass : program.options.passes) {
    const int64_t count = optimised->counts.at(pass);
    lines.push_back(concat(pass, ": ",
                           count == 0 ? why_not(pass)
                                      : (pass == "rows" ? rows_report(program, request)
                                                        : concat("applies in ", counted(count, "place")))));
  }
  return lines;
}

}  // namespace lockstep::exported
