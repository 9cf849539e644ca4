#include <algorithm>

#include <lockstep/models/builtin/built_in.h>
#include <lockstep/runtime/error.h>
#include <lockstep/runtime/memory.h>
#include <lockstep/runtime/option_names.h>

namespace lockstep {
namespace {

using Maker = Model (*)(ModelOptions&, const ModelShape&);

Maker maker_of(const std::string& name) {
  const std::map<std::string, Maker> makers{{"cnn", detail::make_cnn},
                                            {"eegnet", detail::make_eegnet},
                                            {"mlp", detail::make_mlp},
                                            {"transformer", detail::make_transformer},
                                            {"vae", detail::make_vae}};
  std::vector<std::string> names;
  for (const auto& [known, make] : makers) {
    if (known == name) return make;
    names.push_back(known);
  }
  throw InputError(option("model"), ": ", unknown_name("model", name, names),
                   " An exported model's name ends in .pt2.");
}

// In fp64, since fp32 cannot tell apart targets that lie close together and far from zero.
void give_scores_in_file_units(Model& model, const ModelShape& shape) {
  const auto for_each_output = [&](const std::vector<double>& values) {
    return at::tensor(values, at::kDouble).repeat_interleave(shape.outputs / std::ssize(values));
  };
  model.target_deviations = for_each_output(shape.target_scaling.deviation);
  model.forward = [scaled = std::move(model.forward),
                   units = at::stack({for_each_output(shape.target_scaling.mean), model.target_deviations})](
                      const Batch& batch) mutable {
    ModelOutput output = scaled(batch);
    units = units.to(output.scores.device());
    output.scores = (output.scores.to(at::kDouble) * units[1]) + units[0];
    return output;
  };
}

}  // namespace

void ModelShape::require_room_for_weights(const ModelSize& size) {
  require_memory(4 * size.parameters, "the model's weights", "Choose smaller options.");
}

ModelShape ModelShape::of(const Preprocessing& learnt, Target target) {
  std::vector<int64_t> embedded;
  for (const Category& each : learnt.categories) {
    if (each.embedded) embedded.push_back(std::ssize(each.names) + 1);
  }
  return {.sample = learnt.sample_shape,
          .outputs = learnt.outputs,
          .vocabulary = learnt.vocabulary_size,
          .target = target,
          .target_scaling = learnt.target_scaling,
          .embedded = std::move(embedded),
          .targets_each_element = learnt.targets_each_element};
}

bool ModelShape::scores_each_token() const {
  return target == Target::tags || target == Target::next_token || target == Target::next_item ||
         target == Target::target_tokens || targets_each_element;
}

ModelNeeds needs_of_model(const std::string& name, Target target) {
  maker_of(name);
  if (target == Target::target_tokens) {
    throw InputError(option("task", "seq2seq"), " needs an encoder and a decoder, and no built-in model has those. ",
                     "Make an archive with `lockstep prepare`, and name it with ", option("model"), ".");
  }
  if (name != "transformer" && ModelShape{.target = target}.scores_each_token()) {
    throw InputError(option("model"), " ", name, " gives one result for each sample, and this ", option("task"),
                     " needs one for each token. ", "Use ", option("model", "transformer"), ".");
  }
  if (name == "vae" && target != Target::inputs)
    throw InputError(option("model", "vae"), " rebuilds its input. Add ", option("task", "autoencode"), ".");
  if (name == "transformer" && target == Target::inputs) {
    throw InputError(option("model", "transformer"), " cannot rebuild its input. Use ", option("model", "vae"), ", or ",
                     option("task", "language-model"), ".");
  }
  return {.form = name == "transformer" ? ModelNeeds::Form::sequences : ModelNeeds::Form::numbers,
          .embeds_categories = name == "mlp"};
}

// Every maker reports its size before it allocates, and is stopped there.
ModelSize size_of_model(const std::string& name, ModelOptions& options, ModelShape shape) {
  struct Reported : std::exception {
    ModelSize size;
  };
  shape.require_room = [](const ModelSize& size) {
    Reported reported;
    reported.size = size;
    throw Reported(reported);
  };
  try {
    make_model(name, options, shape);
  } catch (const Reported& reported) {
    return reported.size;
  }
  throw Error("the model ", quote(name), " did not report its size");
}

Model make_model(const std::string& name, ModelOptions& options, const ModelShape& shape) {
  needs_of_model(name, shape.target);
  Model model = maker_of(name)(options, shape);
  options.refuse_unknown(name);
  model.scores_each_step = shape.targets_each_element;
  if (!shape.target_scaling.mean.empty()) give_scores_in_file_units(model, shape);
  return model;
}

}  // namespace lockstep
