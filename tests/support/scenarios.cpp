// Whole programs on the library, for the Python tests to start and watch: scenarios NAME [ARGUMENTS]

#include <iomanip>
#include <thread>

#include <ATen/ops/arange.h>

#include <lockstep/collectives/communicator.h>
#include <lockstep/collectives/gather.h>
#include <lockstep/io/checkpointer.h>
#include <lockstep/io/loader.h>
#include <lockstep/trainers/trainer.h>

namespace {

using namespace lockstep;
using Words = std::vector<std::string>;

std::shared_ptr<Dataset> numbered(int64_t rows) {
  return std::make_shared<TensorDataset>(TensorMap{{"x", at::arange(rows, at::kFloat)}});
}

// Rank 1 throws in `words[0]`: set-up, the loader or the loss.
void throw_on_rank_one(World& world, const Words& words) {
  const auto fail_in = [&](const std::string& place) {
    if (world.rank() == 1 && words.at(0) == place) throw std::runtime_error(concat("broken ", place));
  };
  struct Failing : Dataset {
    int64_t size() const override { return 1000; }
    Batch batch(const Selection& selection) const override {
      if (selection.position > 100) fail();
      return {{"x", at::zeros({std::ssize(selection.rows)})}};
    }
    std::function<void()> fail;
  };
  fail_in("set-up");
  const auto data = std::make_shared<Failing>();
  data->fail = [&] { fail_in("loader"); };
  const at::Tensor w = at::zeros({1000}).requires_grad_();
  Optimizer optimizer(world, {{"w", w}}, {.bucket_bytes = 256});
  Loader loader(world, data, {.batch_size = 4});
  for (const Update& update : loader.epochs(1)) {
    descend(optimizer, update, [&](const MicroBatch& /*micro*/) {
      if (update.index == 5) fail_in("loss");
      return Loss{.value = w.sum()};
    });
  }
}

// An own loop over 37 samples that resumes from `words[0]`, trains until `words[1]` updates, and saves in `words[2]`.
void own_loop(World& world, const Words& words) {
  const Weights model{{"one", at::full({1}, 0.5).requires_grad_()}, {"seven", at::arange(7.0).requires_grad_()}};
  Loader loader(world, numbered(37), {.batch_size = 2});
  Optimizer optimizer(world, model,
                      {.lr = 0.1, .schedule = {.shape = Schedule::Shape::linear, .updates = loader.updates_in(1)}});
  double loss_sum = 0;
  Checkpointer checkpointer(world, {.folder = words.at(2)});
  checkpointer.add("model", model);
  checkpointer.add("optimizer", optimizer);
  checkpointer.add("loader", loader);
  checkpointer.add("loss_sum", loss_sum);
  if (words.at(0) != "-") checkpointer.restore(words.at(0));

  std::vector<Rows> seen;
  for (const Update& update : loader.updates(std::stoi(words.at(1)))) {
    for (const MicroBatch& micro : update) {
      const at::Tensor outputs = micro["x"].unsqueeze(1) * model.parameters[1].second * model.parameters[0].second;
      optimizer.backward(outputs.sin().mean(), static_cast<double>(micro.size()), micro);
      seen.push_back({.position = micro.position, .values = micro["x"]});
    }
    loss_sum += optimizer.step().losses.at("loss");
  }
  checkpointer.save(loader.updates_done());
  if (const at::Tensor rows = gather_for_metrics(world, seen); rows.defined()) {
    world.print("rows ", join(std::span(rows.const_data_ptr<float>(), static_cast<size_t>(rows.numel())), " "));
  }
}

// Evaluates the metrics `words[1...]` on the predictions and labels in the file `words[0]`.
void compute_metrics(World& world, const Words& words) {
  struct Replay : Task {
    Evaluation evaluation_step(const MicroBatch& micro) override {
      return {.predictions = micro["predictions"], .labels = micro["labels"]};
    }
  } task;
  TrainerOptions options{.evaluation = {.batch_size = 5}};
  for (const std::string& name : std::span(words).subspan(1)) options.metrics.push_back(metric(name));
  Trainer trainer(world, task, options);
  const Record result = trainer.test(std::make_shared<TensorDataset>(read_safetensors(words.at(0)).tensors)).back();
  for (const Metric& each : options.metrics)
    world.print(std::setprecision(17), "metric ", each.name, ' ', result.scores.at(each.name));
}

// After some updates, rank 1 sleeps in its own code, sleeps in a slow phase, or parts ways with the others.
void misbehave(World& world, const Words& words) {
  const std::string& how = words.at(0);
  const at::Tensor w = at::zeros({10}).requires_grad_();
  Optimizer optimizer(world, {{"w", w}});
  Communicator communicator(world);
  for (int update = 1; update <= 9; ++update) {
    optimizer.backward(w.sum());
    const bool now = update == 7 && world.rank() == 1;
    if (now && how == "sleep") std::this_thread::sleep_for(std::chrono::hours(1));
    if (now && how == "announce") {
      const SlowPhase phase("thinking");
      std::this_thread::sleep_for(std::chrono::seconds(5));
    }
    if (now && how == "return") return;
    if (now && how == "barrier") world.barrier();
    optimizer.step();
    const at::Tensor values = at::zeros({now && how == "size" ? 5 : 4});
    now&& how == "kind" ? communicator.broadcast(values) : communicator.allreduce(values);
  }
  if (how == "announce" && world.is_main())
    std::this_thread::sleep_for(std::chrono::seconds(4));  // Nor is this a stall.
}

}  // namespace

// With a bare World and no lockstep::run, as in users' shortest programs.
int main(int argc, char** argv) {
  const std::map<std::string, void (*)(World&, const Words&)> scenarios{
      {"throw", throw_on_rank_one}, {"own-loop", own_loop}, {"misbehave", misbehave}, {"metrics", compute_metrics}};
  const bool messages = std::getenv("SCENARIO_MPI") != nullptr;
  World world({.device = DeviceChoice::cpu,
               .transport = messages ? Transport::mpi : Transport::automatic,
               .stall_timeout_seconds = argv[1] == std::string("misbehave") ? 2.0 : 600.0});
  scenarios.at(argv[1])(world, {argv + 2, argv + argc});
}
