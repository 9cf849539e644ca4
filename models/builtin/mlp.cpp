#include <lockstep/models/builtin/built_in.h>
#include <lockstep/models/builtin/perceptron.h>

namespace lockstep::detail {

Model make_mlp(ModelOptions& options, const ModelShape& shape) {
  const int64_t inputs = c10::multiply_integers(shape.sample);
  const std::vector<int64_t> hidden = options.sizes("hidden", "256,256");
  shape.require_room(Perceptron::measure(inputs, hidden, shape.outputs));
  auto mlp = std::make_shared<Perceptron>();
  mlp->add_layers(inputs, hidden, shape.outputs, options.fraction("dropout", 0));
  return scoring(mlp);
}

}  // namespace lockstep::detail
