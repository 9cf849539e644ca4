#pragma once

#include <lockstep/models/model.h>

namespace lockstep::detail {

Model make_mlp(ModelOptions& options, const ModelShape& shape);
Model make_cnn(ModelOptions& options, const ModelShape& shape);
Model make_eegnet(ModelOptions& options, const ModelShape& shape);
Model make_transformer(ModelOptions& options, const ModelShape& shape);
Model make_vae(ModelOptions& options, const ModelShape& shape);

/// A module that maps the input `x` to scores, and never writes to its weights.
template <class Module>
Model scoring(const std::shared_ptr<Module>& module) {
  return {.module = module,
          .forward = [module](const Batch& batch) { return ModelOutput{.scores = module->forward(batch.at("x"))}; },
          .leaves_weights_alone = true};
}

}  // namespace lockstep::detail
