#include <lockstep/models/detail/built_in.h>
#include <lockstep/runtime/error.h>

namespace lockstep {

Model make_model(const std::string& name, ModelOptions& options, const ModelShape& shape) {
  const std::map<std::string, Model (*)(ModelOptions&, const ModelShape&)> makers{{"mlp", detail::make_mlp},
                                                                                  {"cnn", detail::make_cnn}};
  std::vector<std::string> names;
  for (const auto& [known, make] : makers) {
    names.push_back(known);
    if (known != name) continue;
    Model model = make(options, shape);
    options.refuse_unknown(name);
    return model;
  }
  throw InputError("--model: ", unknown_name("model", name, names));
}

}  // namespace lockstep
