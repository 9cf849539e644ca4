#include <algorithm>
#include <cmath>

#include <lockstep/cli/setup/loss_choice.h>

namespace lockstep::cli {

LossChoice::LossChoice(Options& options, const TaskKind& task) : place_(options.place("class-weights")) {
  const bool has_one_class = task.target == Target::classes || task.target == Target::tags;
  if (has_one_class) weights_ = options.text("class-weights");
  if (has_one_class || task.target == Target::next_token || task.target == Target::target_tokens)
    smoothing_ = options.optional_number("label-smoothing").value_or(0);
  if (smoothing_ < 0 || smoothing_ >= 1) options.refuse("label-smoothing", "from 0 to below 1");
}

CrossEntropyOptions LossChoice::for_data(const Data& data) const {
  CrossEntropyOptions chosen{.label_smoothing = smoothing_};
  if (needs_class_counts()) chosen.class_weights = balanced_class_weights(data.class_counts);
  if (weights_.empty() || needs_class_counts()) return chosen;

  std::vector<std::string> names = data.preprocessing.class_names;
  while (std::ssize(names) < data.preprocessing.outputs) names.push_back(std::to_string(names.size()));
  const std::vector<std::string> parts = split(weights_);
  const bool by_name = weights_.find('=') != std::string::npos;
  if (!by_name && parts.size() != names.size()) {
    throw InputError(place_, " has ", counted(std::ssize(parts), "weight"), " for the ", names.size(), " classes ",
                     quote(join(names)), ". Give one for each, some as NAME=WEIGHT, or `balanced`.");
  }
  chosen.class_weights.assign(names.size(), 1);
  for (size_t i = 0; i < parts.size(); ++i) {
    const size_t sign = parts[i].rfind('=');
    const std::string name = by_name ? std::string(trim(parts[i].substr(0, sign))) : names[i];
    const auto found = std::ranges::find(names, name);
    if (found == names.end()) throw InputError(place_, ": ", unknown_name("class", name, names));
    const double weight = parse_number(trim(parts[i].substr(sign + 1))).value_or(0);
    if (!std::isfinite(weight) || weight <= 0)
      throw InputError(place_, ": ", quote(parts[i]), " must be a weight above 0.");
    chosen.class_weights[static_cast<size_t>(found - names.begin())] = weight;
  }
  return chosen;
}

}  // namespace lockstep::cli
