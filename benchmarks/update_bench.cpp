// Times Lockstep's update on the workloads that compare.py has prepared.
//
//   update_bench lockstep|exported[+bf16][+reproducible][+2MB] FOLDER
//
// It takes its orders, and answers, as rivals.py does.

#include <chrono>

#include <lockstep/io/loader.h>
#include <lockstep/models/supervised_task.h>
#include <lockstep/models/wiring.h>
#include <lockstep/runtime/timeline.h>

#include "gpt.h"
#include "orders.h"

namespace {

using namespace lockstep;

double wall_seconds() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

Model model_for(const std::string& workload) {
  if (workload == "gpt") {
    auto gpt = std::make_shared<bench::Gpt>();
    return {.module = gpt,
            .forward = [gpt](const Batch& batch) { return ModelOutput{.scores = gpt->forward(batch.at("x"))}; },
            .leaves_weights_alone = true};
  }
  ModelOptions options;
  if (workload == "mlp") return make_model("mlp", options, {.sample = {784}, .outputs = 10});
  if (workload == "cnn") {
    options = ModelOptions(ModelOptions::Values{{"channels", "16,32"}});
    return make_model("cnn", options, {.sample = {1, 28, 28}, .outputs = 10});
  }
  options = ModelOptions(ModelOptions::Values{{"hidden", "2048,2048"}});
  return make_model("mlp", options, {.sample = {4096}, .outputs = 4096});
}

// By this node, on the link that Gloo is told to use.
double bytes_sent() {
  const char* link = std::getenv("GLOO_SOCKET_IFNAME");
  std::ifstream table("/proc/net/dev");
  for (std::string word; table >> word && word != concat(link != nullptr ? link : "lo", ':');) {
  }
  double value = 0;
  for (int column = 0; column < 9; ++column) table >> value;
  return value;
}

OptimizerOptions options_for(const std::vector<std::string>& contender, const Model& model) {
  OptimizerOptions options{.clip = 1, .share_weights = model.leaves_weights_alone};
  for (const std::string& word : contender) {
    if (word == "bf16") options.wire = Wire::bf16;
    if (word == "reproducible") options.reproducible = true;
    if (word.ends_with("MB")) options.bucket_bytes = std::stoll(word) << 20;
  }
  return options;
}

std::vector<double> measure(World& world, const std::vector<std::string>& contender,
                            const std::filesystem::path& folder, const std::vector<std::string>& order) {
  const std::string& workload = order.at(0);
  const Model model = contender.front() == "exported"
                          ? Wiring(ExportedModel(folder / concat(workload, ".pt2")), Target::classes).model()
                          : model_for(workload);
  SupervisedTask task(model, cross_entropy);
  load_weights(world, task.weights(), folder / concat(workload, "-weights.safetensors"));
  Loader loader(
      world, std::make_shared<TensorDataset>(read_safetensors(folder / concat(workload, "-data.safetensors")).tensors),
      {.batch_size = std::stoi(order.at(1)), .shuffle = false});
  Optimizers optimizers;
  optimizers.try_emplace("", world, task.weights(), options_for(contender, model));

  const int updates = std::stoi(order.at(2));
  const double sent_before = bytes_sent();
  std::vector<double> ends{wall_seconds()};
  std::vector<lockstep::detail::PhaseSeconds> phases{lockstep::detail::seconds_in_phases()};
  double loss = 0;
  for (const Update& update : loader.updates(updates)) {
    const lockstep::detail::InPhase forward(lockstep::detail::Phase::forward);
    if (const double value = task.update(update, optimizers).at("").losses.at("loss"); update.index == 4) loss = value;
    ends.push_back(wall_seconds());
    phases.push_back(lockstep::detail::seconds_in_phases());
  }
  world.barrier();

  // The first fifth warms up.
  const auto milliseconds = [&](const auto& clock) {
    std::vector<double> times;
    for (size_t i = (ends.size() / 5) + 1; i < ends.size(); ++i) times.push_back(clock(i) - clock(i - 1));
    return 1e3 * bench::median(times);
  };
  std::vector<double> result{milliseconds([&](size_t i) { return ends[i]; }), ends[1], loss,
                             (bytes_sent() - sent_before) / updates};
  for (size_t phase = 0; phase < lockstep::detail::update_phases; ++phase)
    result.push_back(milliseconds([&](size_t i) { return phases[i][phase]; }));
  return result;
}

}  // namespace

int main(int argc, char** argv) {
  World world({.device = DeviceChoice::cpu, .threads = 1});
  const std::vector<std::string> words(argv + 1, argv + argc);
  if (words.size() != 2) throw InputError("usage: update_bench CONTENDER FOLDER");
  bench::take_orders(world, words[0], words[1],
                     [&](const auto& order) { return measure(world, split(words[0], '+'), words[1], order); });
}
