#include <lockstep/models/detail/built_in.h>
#include <lockstep/models/detail/perceptron.h>

namespace lockstep::detail {

Model make_mlp(ModelOptions& options, const ModelShape& shape) {
  auto mlp = std::make_shared<Perceptron>();
  mlp->add_layers(c10::multiply_integers(shape.sample), options.sizes("hidden", "256,256"), shape.outputs,
                  options.fraction("dropout", 0));
  return scoring(mlp);
}

}  // namespace lockstep::detail
