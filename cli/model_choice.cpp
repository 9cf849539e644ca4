#include <lockstep/cli/model_choice.h>
#include <lockstep/cli/translate.h>

namespace lockstep::cli {

ModelChoice::ModelChoice(Options& options, const TaskKind& task)
    : name_(options.text("model")), task_(task), given_(model_option_values(options)), options_(given_) {}

void ModelChoice::ask_of(DataOptions& data) {
  data.needs = needs_of_model(name_, task_.target);
  if (task_.has_classes() && given_.contains("classes")) data.classes = options_.size("classes", 0);
  if (given_.contains("vocabulary")) data.vocabulary = options_.size("vocabulary", 0);
}

ModelShape ModelChoice::shape(const Preprocessing& learnt) const { return ModelShape::of(learnt, task_.target); }

Model ModelChoice::build(const Preprocessing& learnt) { return make_model(name_, options_, shape(learnt)); }

}  // namespace lockstep::cli
