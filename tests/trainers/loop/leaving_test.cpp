#include <csignal>
#include <fstream>
#include <thread>

#include "support/small_task.h"

namespace lockstep::test {

TEST(Trainer, ASignalOnOneRankSavesAndResumesExactly) {
  struct Signalled : SmallTask {
    void signal_in(const std::string& now) const {
      if (now == place && step == 4 && world().rank() == world().size() - 1) std::raise(number);
    }
    void before_step(Event& event) override {
      step = event.step;
      signal_in(event.stage == Stage::train ? "accumulation" : "evaluation");
    }
    void save(StateWriter& /*state*/) const override { signal_in("a save"); }

    std::string place;
    int number = 0;
    int64_t step = 0;
  };
  const Scratch scratch;
  const auto start = [&](const std::string& folder, const std::string& place, int number) {
    Signalled task;
    task.place = place;
    task.number = number;
    Trainer trainer(world(), task,
                    {.max_steps = 9,
                     .loader = {.batch_size = 1, .global_batch = 8},
                     .evaluation = {.every = Every::updates(2), .interruptible = number == SIGUSR1},
                     .output = {.folder = scratch / folder, .checkpoint_every = Every::updates(5), .log_every = 1}});
    return as_text(trainer.fit(small_data(30), small_data(40)));
  };
  const std::string unbroken = start("unbroken", "", 0);
  for (const char* place : {"accumulation", "evaluation", "a save"}) {
    for (const int number : {SIGUSR1, SIGTERM}) {
      const std::string folder = concat(place, number);
      EXPECT_TRUE(refuses([&] { start(folder, place, number); }, "Saved after update")) << place;
      EXPECT_EQ(start(folder, "", 0), unbroken) << place;
    }
  }
}

TEST(Trainer, ATasksOwnStopActsAtTheSameUpdateWhateverIsSaved) {
  struct Stopping : SmallTask {
    void after_step(Event& event) override {
      if (event.step == 4 && world().is_main()) World::flags().raise(Flag::stop);
      if (event.step == 4 && leaves) World::flags().raise(Flag::leave);
    }
    bool leaves = false;
  };
  for (const bool leaves : {false, true}) {
    const Scratch scratch;
    restart_until_done([&] {
      Stopping task;
      task.leaves = leaves;
      Trainer trainer(
          world(), task,
          {.max_steps = 9, .output = {.folder = scratch / "run", .checkpoint_every = Every::updates(leaves ? 1 : 99)}});
      EXPECT_EQ(trainer.fit(small_data(30)).back().step, 5);
    });
  }
}

// The flag stands for the limit's alarm. The limit itself only has to be there.
TEST(Trainer, ATimeLimitInAValidationLeavesAtOnceAndHooksSeeOneWholePass) {
  struct Counting : SmallTask {
    void before_step(Event& event) override {
      if (event.stage != Stage::valid) return;
      ++batches;
      if (leaves && batches == 2) World::flags().raise(Flag::leave);
    }
    void save(StateWriter& state) const override { state.put("batches", batches); }
    void load(StateReader& state) override { batches = state.integer("batches"); }

    int64_t batches = 0;
    bool leaves = true;
  };
  const Scratch scratch;
  const auto fit = [&](Counting& task) {
    Trainer(world(), task,
            {.max_steps = 2,
             .loader = {.batch_size = 1},
             .time_limit_seconds = 1e6,
             .evaluation = {.every = Every::updates(2)},
             .output = {.folder = scratch / "run"}})
        .fit(small_data(30), small_data(int64_t{40} * world().size()));
  };
  Counting first;
  EXPECT_TRUE(refuses([&] { fit(first); }, "Saved after update 2"));
  EXPECT_LT(first.batches, 20);
  Counting second;
  second.leaves = false;
  fit(second);
  EXPECT_EQ(second.batches, 40);
}

TEST(Trainer, TheSummaryNamesASteadilySlowRank) {
  if (world().size() == 1) GTEST_SKIP() << "one rank has no others to be slower than";
  struct Lagging : SmallTask {
    void before_step(Event& /*event*/) override {
      if (world().rank() == 1) std::this_thread::sleep_for(std::chrono::milliseconds(20));
    }
  } task;
  const Scratch scratch;
  Trainer(world(), task, {.max_steps = 25, .loader = {.batch_size = 1}, .output = {.folder = scratch / "run"}})
      .fit(small_data(1000));
  std::ifstream summary(scratch / "run/summary.json");
  EXPECT_NE(std::string(std::istreambuf_iterator<char>(summary), {}).find("\"slow_rank\": {\n    \"rank\": 1,"),
            std::string::npos);
}

TEST(Trainer, ARankThatIsOftenButNotAlwaysDelayedIsNotCalledSlow) {
  struct Busy : SmallTask {
    void before_step(Event& event) override {
      std::this_thread::sleep_for(std::chrono::milliseconds(world().is_main() && event.step % 3 > 0 ? 60 : 30));
    }
  } task;
  const Scratch scratch;
  Trainer(world(), task, {.max_steps = 21, .loader = {.batch_size = 1}, .output = {.folder = scratch / "run"}})
      .fit(small_data(1000));
  std::ifstream summary(scratch / "run/summary.json");
  EXPECT_NE(std::string(std::istreambuf_iterator<char>(summary), {}).find("\"slow_rank\": null"), std::string::npos);
}

}  // namespace lockstep::test
