#include <lockstep/collectives/ranks.h>

#include "support/small_task.h"

namespace lockstep::test {

TEST(Trainer, EveryRankTestsTheBestWeights) {
  struct Remembering : SmallTask {
    void after_epoch(Event& event) override {
      if (event.stage != Stage::train) seen.push_back(layer->weight.detach().clone());
    }
    std::vector<at::Tensor> seen;
  };
  for (const bool shared : {false, true}) {
    Remembering task;
    Trainer trainer(world(), task,
                    {.epochs = 3,
                     .optimizer = {.lr = 0.1, .share_weights = shared},
                     .callbacks = {std::make_shared<ScriptedLosses>(std::vector{0.9, 0.5, 0.7})}});
    trainer.fit(small_data(20), small_data(9), small_data(7));
    ASSERT_EQ(task.seen.size(), 4);
    EXPECT_EQ(trainer.best()->epoch, 2);
    EXPECT_TRUE(same_bits(task.seen[3], task.seen[1]));
    EXPECT_FALSE(same_bits(task.seen[3], task.seen[2]));
    EXPECT_TRUE(same_on_all_ranks(task.layer->weight));
  }
}

TEST(Trainer, OneRankStopsAll) {
  SmallTask task;
  Trainer trainer(world(), task, {.max_steps = 50, .callbacks = {std::make_shared<RaiseFlag>(Flag::stop, 7)}});
  EXPECT_EQ(trainer.fit(small_data(20)).back().step, 7);
  EXPECT_TRUE(same_on_all_ranks(task.layer->weight));
}

TEST(Trainer, ARestartAfterEveryUpdateChangesNoBit) {
  struct Noting : SmallTask {
    Loss training_step(const MicroBatch& micro) override {
      rows->insert(rows->end(), micro.rows.begin(), micro.rows.end());
      return SmallTask::training_step(micro);
    }
    std::vector<int64_t>* rows = nullptr;
  };
  const Scratch scratch;
  std::map<bool, std::vector<int64_t>> rows;
  std::map<bool, at::Tensor> weights;
  std::map<bool, std::string> logs;
  for (const bool broken : {false, true}) {
    const int interruptions = restart_until_done([&] {
      Noting task;
      task.rows = &rows[broken];
      TrainerOptions options{.epochs = 3,
                             .loader = {.batch_size = 2, .global_batch = 8},
                             .optimizer = {.lr = 0.1, .schedule = {.shape = Schedule::Shape::cosine, .warmup = 2}},
                             .output = {.folder = scratch / concat(broken), .log_every = 1}};
      if (broken) options.callbacks = {std::make_shared<RaiseFlag>(Flag::leave)};
      logs[broken] = as_text(Trainer(world(), task, options).fit(small_data(19)));
      weights[broken] = task.layer->weight;
    });
    EXPECT_EQ(interruptions, broken ? 8 : 0);
  }
  EXPECT_EQ(rows[true], rows[false]);
  EXPECT_EQ(logs[true], logs[false]);
  EXPECT_TRUE(same_bits(weights[true], weights[false]));
}

TEST(Trainer, EvaluationDoesNotDisturbTraining) {
  struct Restless : SmallTask {
    Evaluation evaluation_step(const MicroBatch& micro) override {
      if (!layer->is_training())
        layer->weight.detach().add_(at::rand({}, layer->weight.options().requires_grad(false)));
      return SmallTask::evaluation_step(micro);
    }
  };
  std::vector<Scores> last_updates;
  for (const Every every : {Every::never(), Every::updates(1)}) {
    Restless task;
    Trainer trainer(world(), task, {.max_steps = 10, .evaluation = {.every = every}});
    const History& history = trainer.fit(small_data(20), small_data(9));
    last_updates.push_back(std::ranges::find(history, "train", &Record::split)->scores);
  }
  EXPECT_EQ(last_updates[0], last_updates[1]);
}

}  // namespace lockstep::test
