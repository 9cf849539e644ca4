#include <algorithm>

#include <lockstep/models/detail/built_in.h>
#include <lockstep/runtime/error.h>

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
  throw InputError("--model: ", unknown_name("model", name, names), " An exported model's name ends in .pt2.");
}

}  // namespace

ModelShape ModelShape::of(const Preprocessing& learnt, Target target) {
  return {
      .sample = learnt.sample_shape, .outputs = learnt.outputs, .vocabulary = learnt.vocabulary_size, .target = target};
}

bool ModelShape::scores_each_token() const {
  return target == Target::tags || target == Target::next_token || target == Target::next_item;
}

ModelNeeds needs_of_model(const std::string& name, Target target) {
  maker_of(name);
  if (name != "transformer" && ModelShape{.target = target}.scores_each_token()) {
    throw InputError("--model ", name, " gives one result for each sample, and this --task needs one for each token. ",
                     "Use --model transformer.");
  }
  if (name == "vae" && target != Target::inputs)
    throw InputError("--model vae rebuilds its input. Add --task autoencode.");
  if (name == "transformer" && target == Target::inputs) {
    throw InputError("--model transformer cannot rebuild its input. Use --model vae, or --task language-model.");
  }
  return {.form = name == "transformer" ? ModelNeeds::Form::sequences : ModelNeeds::Form::numbers};
}

Model make_model(const std::string& name, ModelOptions& options, const ModelShape& shape) {
  needs_of_model(name, shape.target);
  Model model = maker_of(name)(options, shape);
  options.refuse_unknown(name);
  return model;
}

}  // namespace lockstep
