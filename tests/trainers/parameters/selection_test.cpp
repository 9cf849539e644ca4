// How a Trainer evaluates, picks the best model, stops and resumes.

#include <fstream>

#include <malloc.h>
#include <torch/data/datasets/base.h>
#include <torch/data/datasets/map.h>
#include <torch/data/transforms/stack.h>

#include <lockstep/collectives/ranks.h>
#include <lockstep/io/torch_dataset.h>
#include <lockstep/models/supervised_task.h>
#include <lockstep/trainers/loop/trainer_checks.h>

#include "support/small_task.h"

namespace lockstep::test {
namespace {

TrainerOptions scripted(const std::vector<double>& losses) {
  return {.max_steps = std::ssize(losses),
          .evaluation = {.every = Every::updates(1)},
          .callbacks = {std::make_shared<ScriptedLosses>(losses)}};
}

std::optional<Record> best_of(const TrainerOptions& options) {
  SmallTask task;
  Trainer trainer(world(), task, options);
  trainer.fit(small_data(20), small_data(9));
  return trainer.best();
}

}  // namespace

TEST(Trainer, PatienceCountsATieAndSurvivesRestarts) {
  // Leaves after each validation.
  struct Leaving : Callback {
    void after_epoch(Event& event) override {
      if (event.stage == Stage::valid) World::flags().raise(Flag::leave);
    }
  };
  for (const bool restarts : {false, true}) {
    const Scratch scratch;
    int64_t updates = 0;
    const auto start = [&] {
      struct Counting : SmallTask {
        void before_step(Event& event) override { *count += event.stage == Stage::train ? 1 : 0; }
        int64_t* count = nullptr;
      } task;
      task.count = &updates;
      TrainerOptions options = scripted({1.0, 0.9, 0.9, 0.96, 0.97, 0.1, 0.1});
      options.monitor.patience = 3;
      options.output.folder = scratch / "run";
      if (restarts) options.callbacks.push_back(std::make_shared<Leaving>());
      Trainer trainer(world(), task, options);
      EXPECT_EQ(trainer.fit(small_data(20), small_data(9)).back().step, 5);
      EXPECT_EQ(trainer.best()->step, 2);
    };
    EXPECT_EQ(restart_until_done(start), restarts ? 4 : 0);
    start();
    EXPECT_EQ(updates, 5);
  }
}

TEST(Trainer, TheBestIsNeverNanAndMayBeZero) {
  EXPECT_EQ(best_of(scripted({NAN, 0.5, 0.7}))->scores.at("loss"), 0.5);
  TrainerOptions flat = scripted({0, 0, 0});
  flat.monitor.direction = Direction::higher_is_better;
  EXPECT_EQ(best_of(flat)->step, 1);
  TrainerOptions demanding = scripted({1, 0.95, 0.8, 0.75});
  demanding.monitor.min_improvement = 0.1;
  EXPECT_EQ(best_of(demanding)->step, 3);
}

TEST(Trainer, MetricsKnowTheirDirection) {
  for (const char* name : {"r2", "mcc", "spearman"}) {
    EXPECT_EQ(detail::monitored_direction({.metrics = {metric(name)}, .monitor = {.name = name}}),
              Direction::higher_is_better);
  }
  const Metric own{.name = "own",
                   .compute = [](const at::Tensor&, const at::Tensor& labels) { return labels[8][1].item<double>(); }};
  EXPECT_TRUE(refuses([&] { best_of({.metrics = {own}, .monitor = {.name = "own"}}); }, "no direction"));
  EXPECT_EQ(best_of({.metrics = {own}})->scores.at("own"), noise({9, 2}, 2)[8][1].item<double>());
}

TEST(Trainer, AllStateSurvivesARestartAfterEveryUpdate) {
  struct Counter : Callback {
    void after_step(Event& event) override {
      if (event.stage == Stage::train) event.scores["running"] = running = (running / 2) + event.scores.at("loss");
    }
    void save(StateWriter& state) const override { state.put("running", running); }
    void load(StateReader& state) override { running = state.number("running"); }
    double running = 0;
  };
  const Scratch scratch;
  std::map<bool, History> logs;
  for (const bool broken : {false, true}) {
    restart_until_done([&] {
      SmallTask task(at::kFloat);
      TrainerOptions options{.epochs = 5,
                             .loader = {.batch_size = 2, .global_batch = 8},
                             .optimizer = {.lr = 0.5,
                                           .schedule = {.shape = Schedule::Shape::plateau, .plateau_patience = 0},
                                           .ema = {{.decay = 0.9, .after = 4, .every = 2}},
                                           .loss_scale = {{.initial = 0x1p19, .interval = 2}}},
                             .precision = Precision::fp16,
                             .evaluation = {.every = Every::updates(2), .before_training = true},
                             .callbacks = {std::make_shared<Counter>()},
                             .output = {.folder = scratch / concat(broken), .log_every = 1}};
      if (broken) options.callbacks.push_back(std::make_shared<RaiseFlag>(Flag::leave));
      logs[broken] = Trainer(world(), task, options).fit(small_data(19, at::kFloat), small_data(9, at::kFloat));
    });
  }
  // The log keeps an overflow's norm as null, which is read back as NaN.
  const auto comparable = [](History history) {
    for (Record& record : history)
      std::erase_if(record.scores, [](const auto& score) { return !std::isfinite(score.second); });
    return as_text(history);
  };
  EXPECT_EQ(comparable(logs[true]), comparable(logs[false]));
  const Scores& last = std::ranges::find(logs[true].rbegin(), logs[true].rend(), "train", &Record::split)->scores;
  EXPECT_LT(last.at("lr"), 0.5) << "the plateau must have acted";
  EXPECT_LT(last.at("loss_scale"), 0x1p19) << "there must have been an overflow";
  for (const char* file : {"last.safetensors", "best.safetensors", "ema.safetensors"}) {
    for (const auto& [name, values] : read_safetensors(scratch / "1" / file).tensors) {
      EXPECT_TRUE(same_bits(values, read_safetensors(scratch / "0" / file).tensors.at(name))) << file;
    }
  }
}

TEST(Trainer, EvaluateTestAndPredictWorkAlone) {
  SmallTask task;
  Trainer trainer(world(), task, {.metrics = {metric("mse")}, .evaluation = {.batch_size = 2}});
  const at::Tensor expected = noise({9, 3}, 1).matmul(noise({2, 3}, 7).t());
  EXPECT_TRUE(close(trainer.predict(small_data(9)), expected));
  trainer.evaluate(small_data(9));
  const History& history = trainer.test(small_data(9));
  ASSERT_EQ(history.size(), 2);
  for (const char* name : {"loss", "mse"}) {
    EXPECT_NEAR(history[1].scores.at(name), at::mse_loss(expected, noise({9, 2}, 2)).item<double>(), 1e-12);
  }
  EXPECT_TRUE(task.layer->is_training());
}

TEST(Trainer, HooksComeInOrderAndValidationCanBeOnOneRankWithGradients) {
  struct Watching : SmallTask {
    void before_epoch(Event& event) override { calls += "TVX"[static_cast<int>(event.stage)]; }
    void before_step(Event& /*event*/) override { calls += '('; }
    void after_step(Event& /*event*/) override { calls += ')'; }
    void after_epoch(Event& /*event*/) override { calls += '.'; }
    Evaluation evaluation_step(const MicroBatch& micro) override {
      Evaluation found = SmallTask::evaluation_step(micro);
      if (!layer->is_training()) calls += found.loss.value.requires_grad() ? concat(micro.position) : "?";
      return found;
    }
    std::string calls;
  } task;
  Trainer(world(), task,
          {.loader = {.global_batch = 10},
           .evaluation = {.batch_size = 4, .valid_on_main = true, .test_on_main = true, .with_gradients = true}})
      .fit(small_data(20), small_data(9), small_data(3));
  EXPECT_EQ(task.calls, world().is_main() ? "T()().V(0)(4)(8).X(0)." : "T()().V.X.");
}

TEST(Trainer, EachOfSeveralFreesItsMemory) {
  struct Large : SmallTask {
    torch::nn::Linear ballast = add_module("ballast", torch::nn::Linear(1000, 1000));
  };
  const auto in_use_after_a_run = [] {
    {
      Large task;
      task.ballast->to(at::kDouble);
      Trainer(world(), task, {.optimizer = {.ema = EmaOptions{}}}).fit(small_data(8), small_data(4));
    }
    std::ifstream maps("/proc/self/maps");
    const std::string mapped(std::istreambuf_iterator<char>(maps), {});
    size_t segments = 0;
    for (size_t at = 0; (at = mapped.find("/dev/shm/lockstep-", at + 1)) != std::string::npos;) ++segments;
    return std::pair(mallinfo2().uordblks + mallinfo2().hblkhd, segments);
  };
  const auto [bytes, segments] = in_use_after_a_run();
  in_use_after_a_run();
  const auto [later_bytes, later_segments] = in_use_after_a_run();
  EXPECT_LT(later_bytes, bytes + 1'000'000);
  EXPECT_EQ(later_segments, segments);
}

TEST(Trainer, TakesALibTorchDataSet) {
  struct Squares : torch::data::Dataset<Squares> {
    torch::data::Example<> get(size_t index) override {
      const auto value = static_cast<double>(index);
      return {doubles({value, 0, 0}), doubles({value * value, 0})};
    }
    std::optional<size_t> size() const override { return 7; }
  };
  SmallTask task;
  Trainer trainer(world(), task, {.evaluation = {.batch_size = 2}});
  const at::Tensor expected = at::arange(7, at::kDouble).unsqueeze(1) * noise({2, 3}, 7).select(1, 0);
  EXPECT_TRUE(close(trainer.predict(from_torch(Squares())), expected));
  EXPECT_TRUE(close(trainer.predict(from_torch(Squares().map(torch::data::transforms::Stack<>()))), expected));
}

TEST(Trainer, TheLossIsTheModelsOrTheTasksPlusTheAuxiliary) {
  const auto scores_with = [](const ModelOutput& extras) {
    const auto forward = [extras](const Batch& batch) {
      ModelOutput output = extras;
      output.scores = batch.at("y") + 2;
      return output;
    };
    SupervisedTask task({.module = std::make_shared<torch::nn::Module>(), .forward = forward}, squared_error);
    return Trainer(world(), task).test(small_data(5)).back().scores;
  };
  const at::Tensor three = doubles({3}).to(world().device());
  EXPECT_NEAR(scores_with({}).at("loss"), 4, 1e-12);
  EXPECT_NEAR(scores_with({.loss = three}).at("loss"), 3, 1e-12);
  const Scores both = scores_with({.auxiliary_loss = three});
  EXPECT_NEAR(both.at("loss"), 7, 1e-12);
  EXPECT_NEAR(both.at("task_loss"), 4, 1e-12);
}

}  // namespace lockstep::test
