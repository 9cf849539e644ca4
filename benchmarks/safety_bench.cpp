// What checkpoints, the watchdog and the flags cost. safety.py runs it.
//
//   safety_bench save FOLDER COPIES    saves the state of that many `wide` models
//   safety_bench watch                 times the watchdog and the flags during `mlp` updates

#include <algorithm>
#include <fstream>

#include <ATen/ops/randn.h>
#include <malloc.h>

#include <lockstep/collectives/ranks.h>
#include <lockstep/io/checkpointer.h>
#include <lockstep/io/loader.h>
#include <lockstep/models/supervised_task.h>
#include <lockstep/runtime/activity.h>

namespace {

using namespace lockstep;
using lockstep::detail::activity;
using lockstep::detail::InCollective;
using lockstep::detail::now_seconds;

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

double status_mb(const std::string& key) {
  std::ifstream status("/proc/self/status");
  for (std::string word; status >> word;) {
    if (double kilobytes = 0; word == key && status >> kilobytes) return kilobytes / 1024;
  }
  throw Error("/proc/self/status has no ", key);
}

void time_saves(World& world, const std::string& folder, int copies) {
  Weights model;
  for (int copy = 0; copy < copies; ++copy) {
    for (const auto& shape : {std::array{2048, 4096}, std::array{2048, 2048}, std::array{4096, 2048}}) {
      const std::string name = concat("layers.", model.parameters.size() / 2);
      model.parameters.emplace_back(name + ".weight", at::empty({shape[0], shape[1]}).fill_(0.01).requires_grad_());
      model.parameters.emplace_back(name + ".bias", at::zeros({shape[0]}).requires_grad_());
    }
  }
  Optimizer optimizer(world, model, {.share_weights = true});
  for (const auto& [name, parameter] : model.parameters) optimizer.backward(parameter.square().sum());
  optimizer.step();
  Checkpointer checkpointer(world, {.folder = folder, .keep = 1});
  checkpointer.add("model", model);
  checkpointer.add("optimizer", optimizer);

  malloc_trim(0);                               // Or the snapshot would hide in memory that was freed before.
  std::ofstream("/proc/self/clear_refs") << 5;  // Resets the peak.
  const double training_mb = status_mb("VmRSS:");
  std::vector<double> pauses;
  std::vector<double> totals;
  for (int64_t step = 1; step <= 3; ++step) {
    world.barrier();
    const double started = now_seconds();
    checkpointer.save(step);
    const double paused = now_seconds() - started;
    checkpointer.wait();
    totals.push_back(now_seconds() - started);
    pauses.push_back(reduce(world, paused, Reduce::max));
  }
  world.print("result ", 1e3 * median(pauses), ' ', 1e3 * median(totals), ' ', status_mb("VmHWM:") - training_mb, ' ',
              1e3 * pauses.front());
}

double watchdog_cpu_seconds() {
  for (const auto& thread : std::filesystem::directory_iterator("/proc/self/task")) {
    std::string name;
    double nanoseconds = 0;
    std::ifstream(thread.path() / "comm") >> name;
    if (name == "watchdog" && std::ifstream(thread.path() / "schedstat") >> nanoseconds) return nanoseconds / 1e9;
  }
  throw Error("there is no watchdog thread; use two ranks");
}

// The flags ride in an allreduce that happens anyway. They are charged here for one of their own.
void time_watching(World& world) {
  constexpr int updates = 2000;
  ModelOptions options;
  SupervisedTask task(make_model("mlp", options, {.sample = {784}, .outputs = 10}), cross_entropy);
  Loader loader(world, std::make_shared<TensorDataset>(TensorMap{{"x", at::randn({64000, 784})},
                                                                 {"y", at::empty({64000}, at::kLong).random_(10)}}));
  Optimizers optimizers;
  optimizers.try_emplace("", world, task.weights(), OptimizerOptions{.clip = 1, .share_weights = true});

  const double watched_before = watchdog_cpu_seconds();
  const uint64_t collectives_before = activity().collectives_entered;
  std::vector<double> marks{now_seconds()};
  for (const Update& update : loader.updates(updates)) task.update(update, optimizers);
  marks.push_back(now_seconds());
  const double watched = watchdog_cpu_seconds() - watched_before;
  const uint64_t collectives = activity().collectives_entered - collectives_before;
  marks.push_back(now_seconds());
  for (uint64_t i = 0; i < collectives; ++i) const InCollective marking("nothing");
  for (int i = 0; i < updates; ++i) agree_flags(world);
  marks.push_back(now_seconds());
  const double to_microseconds = 1e6 / updates;
  world.print("result ", (marks[1] - marks[0]) * to_microseconds, ' ', watched * to_microseconds, ' ',
              (marks[3] - marks[2]) * to_microseconds);
}

}  // namespace

int main(int argc, char** argv) {
  World world({.device = DeviceChoice::cpu, .threads = 1});
  const std::vector<std::string> words(argv + 1, argv + argc);
  words.at(0) == "save" ? time_saves(world, words.at(1), std::stoi(words.at(2))) : time_watching(world);
}
