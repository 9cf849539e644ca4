#include <chrono>
#include <iomanip>
#include <set>

#include <lockstep/io/checkpointer.h>

#include "support/support.h"

namespace lockstep::test {
namespace {

std::set<int64_t> steps_in(const std::filesystem::path& folder) {
  std::set<int64_t> steps;
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    const std::string name = entry.path().filename();
    if (name.starts_with("step-")) steps.insert(std::stoi(name.substr(5)));
  }
  world().barrier();
  return steps;
}

}  // namespace

TEST(Checkpoints, TheNewestIsTheOneSavedLast) {
  const Scratch scratch;
  int64_t mark = 0;
  Checkpointer checkpointer(world(), {.folder = scratch / "saves", .keep = 2});
  checkpointer.add("mark", mark);
  const auto save = [&](int64_t step) {
    checkpointer.save(mark = step);
    checkpointer.wait();
    const auto time = std::filesystem::file_time_type::clock::now() - std::chrono::hours(step);
    if (world().is_main())
      std::filesystem::last_write_time(scratch / concat("saves/step-", std::setw(8), std::setfill('0'), step), time);
  };
  for (const int64_t step : {900, 1000, 1100}) save(step);
  EXPECT_EQ(steps_in(scratch / "saves"), (std::set<int64_t>{1000, 1100}));
  checkpointer.restore(scratch / "saves/step-00001000");
  EXPECT_EQ(mark, 1000);
  save(1050);
  mark = 0;
  EXPECT_EQ(checkpointer.restore(), 1050);
  EXPECT_EQ(mark, 1050);
  save(1100);
  EXPECT_EQ(steps_in(scratch / "saves"), (std::set<int64_t>{1050, 1100})) << "a step that is saved again is replaced";
}

TEST(Checkpoints, RotationSparesTheBest) {
  const Scratch scratch;
  Checkpointer checkpointer(world(), {.folder = scratch / "saves", .keep = 1});
  checkpointer.spare(2);
  for (int64_t step = 1; step <= 4; ++step) checkpointer.save(step);
  checkpointer.wait();
  EXPECT_EQ(steps_in(scratch / "saves"), (std::set<int64_t>{2, 4}));
}

TEST(Checkpoints, ASnapshotIsOfItsMomentAndKeepsEveryType) {
  const Scratch scratch;
  Weights model{{"large", noise({1500, 1000}, 1)}, {"scalar", noise({}, 2)}, {"empty", noise({0, 3}, 3)}};
  for (const at::ScalarType type : {at::kBFloat16, at::kHalf, at::kBool, at::kChar, at::kLong}) {
    model.buffers.emplace_back(concat(type), (9 * noise({7}, 4)).to(type));
  }
  const TensorMap saved = model.mapped([](const at::Tensor& tensor) { return tensor.clone(); });
  double infinite = -HUGE_VAL;
  double tenth = 0.1;
  Checkpointer checkpointer(world(), {.folder = scratch / "saves", .shard_bytes = 16});
  checkpointer.add("model", model);
  checkpointer.add("infinite", infinite);
  checkpointer.add("tenth", tenth);
  checkpointer.save(1);
  for (const auto& [name, tensor] : model.all()) tensor.zero_();
  infinite = tenth = 0;
  checkpointer.restore();
  for (const auto& [name, tensor] : model.all()) EXPECT_TRUE(same_bits(tensor, saved.at(name))) << name;
  EXPECT_EQ(infinite, -INFINITY);
  EXPECT_EQ(tenth, 0.1);
}

TEST(Checkpoints, AnotherShapeIsRefusedByName) {
  const Scratch scratch;
  const auto open_with = [&](const Weights& model, bool saves) {
    Checkpointer checkpointer(world(), {.folder = scratch / "saves"});
    checkpointer.add("model", model);
    saves ? checkpointer.save(1) : static_cast<void>(checkpointer.restore());
  };
  open_with({{"w", noise({2, 3}, 1)}}, true);
  EXPECT_TRUE(refuses([&] { open_with({{"w", noise({3, 2}, 1)}}, false); }, "'model/w' was [2, 3] and is now [3, 2]"));
  EXPECT_TRUE(refuses([&] { open_with({{"v", noise({2, 3}, 1)}}, false); }, "'w', which the model lacks"));
}

}  // namespace lockstep::test
