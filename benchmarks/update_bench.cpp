// Times Lockstep's update, or the bare forward and backward pass, on the workloads that compare.py has prepared.
//
//   update_bench lockstep|bare FOLDER
//
// It takes its orders, and answers, as rivals.py does.

#include <algorithm>
#include <chrono>
#include <fstream>
#include <iomanip>

#include <lockstep/io/loader.h>
#include <lockstep/models/supervised_task.h>

#include "gpt.h"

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

void measure(World& world, bool bare, const std::filesystem::path& folder, const std::vector<std::string>& spec) {
  const std::string& workload = spec.at(0);
  const Model model = model_for(workload);
  SupervisedTask task(model, cross_entropy);
  load_weights(world, task.weights(), folder / concat(workload, "-weights.safetensors"));
  Loader loader(
      world, std::make_shared<TensorDataset>(read_safetensors(folder / concat(workload, "-data.safetensors")).tensors),
      {.batch_size = std::stoi(spec.at(1)), .shuffle = false});
  Optimizers optimizers;
  if (!bare) {
    optimizers.try_emplace("", world, task.weights(),
                           OptimizerOptions{.clip = 1, .share_weights = model.leaves_weights_alone});
  }

  std::vector<double> ends{wall_seconds()};
  double loss = 0;
  for (const Update& update : loader.updates(std::stoi(spec.at(2)))) {
    if (bare) {
      model.module->zero_grad();
      for (const MicroBatch& micro : update) task.training_step(micro).value.backward();
    } else if (const double value = task.update(update, optimizers).at("").losses.at("loss"); update.index == 4) {
      loss = value;
    }
    ends.push_back(wall_seconds());
  }
  world.barrier();

  std::vector<double> times;
  for (size_t i = (ends.size() / 5) + 1; i < ends.size(); ++i) times.push_back(ends[i] - ends[i - 1]);
  std::ranges::sort(times);
  world.print(std::setprecision(16), "result ", workload, ' ', 1e3 * times[times.size() / 2], ' ', ends[1], ' ', loss);
}

}  // namespace

int main(int argc, char** argv) {
  World world({.device = DeviceChoice::cpu, .threads = 1});
  const std::vector<std::string> words(argv + 1, argv + argc);
  if (words.size() != 2) throw InputError("usage: update_bench lockstep|bare FOLDER");
  const std::filesystem::path folder = words[1];
  std::ifstream orders(folder / concat(words[0], '-', world.rank()));
  for (std::string order; orders >> order;) measure(world, words[0] == "bare", folder, split(order, ':'));
}
