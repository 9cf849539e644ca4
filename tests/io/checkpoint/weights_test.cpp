#include <lockstep/io/weights.h>

#include "support/support.h"

namespace lockstep::test {

TEST(Weights, LoadIsStrictUnlessPartial) {
  const Scratch scratch;
  save_weights(world(), {{"module.a", doubles({1, 2})}, {"module.b", doubles({3})}, {"module.c", doubles({4})}},
               scratch / "w");
  const Weights model{{"a", doubles({0, 0})}, {"b", doubles({0, 0})}, {"d", doubles({0})}};
  EXPECT_TRUE(refuses([&] { load_weights(world(), model, scratch / "w", {.strip_prefix = "module."}); }, "missing: d"));
  EXPECT_TRUE(same_bits(model.all().at("a"), doubles({0, 0}))) << "a refused load changes nothing";

  const LoadReport report = load_weights(world(), model, scratch / "w", {.partial = true});
  EXPECT_EQ(report.summary(), "1 tensor matched; missing: d; unexpected: c; of another shape: b [1] for [2]");
  EXPECT_TRUE(same_bits(model.all().at("a"), doubles({1, 2})));
  EXPECT_TRUE(
      refuses([&] { load_weights(world(), {{"z", doubles({0})}}, scratch / "w", {.partial = true}); }, "0 tensors"));
}

TEST(Weights, ATiedWeightNeedsOnlyOneOfItsNames) {
  const Scratch scratch;
  save_weights(world(), {{"head", doubles({5})}}, scratch / "w");
  const at::Tensor shared = doubles({0}).to(world().device());
  load_weights(world(), {{"embedding", shared}, {"head", shared}}, scratch / "w");
  EXPECT_EQ(shared.item<double>(), 5);
}

}  // namespace lockstep::test
