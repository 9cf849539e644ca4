// The reference throughout is plain autograd on the whole global batch. SGD with a rate of 1 shows the gradient.

#include <ATen/ops/cross_entropy_loss.h>
#include <ATen/ops/linear.h>

#include <lockstep/io/checkpointer.h>
#include <lockstep/trainers/task.h>

#include "support/support.h"

namespace lockstep::test {
namespace {

const OptimizerOptions plain_sgd{.algorithm = Algorithm::sgd, .lr = 1, .bucket_bytes = 64};

Update one_update(TensorMap fields, int64_t batch_size) {
  const auto data = dataset(std::move(fields));
  return Loader(world(), data, {.batch_size = batch_size, .global_batch = data->size(), .shuffle = false}).next();
}

Loss token_loss(const at::Tensor& weight, const at::Tensor& x, const at::Tensor& labels) {
  return {.value = at::cross_entropy_loss(x.matmul(weight).flatten(0, 1), labels.flatten()),
          .weight = labels.ne(-100).sum().item<double>()};
}

// Sample i has `lengths[i]` labelled tokens.
void expect_reference_on_tokens(const std::vector<int64_t>& lengths, int64_t batch_size) {
  const at::Tensor x = noise({std::ssize(lengths), 5, 3}, 1);
  const at::Tensor labels = noise({std::ssize(lengths), 5, 4}, 2).argmax(2);
  for (int64_t i = 0; i < std::ssize(lengths); ++i) labels[i].slice(0, lengths[static_cast<size_t>(i)]).fill_(-100);
  const at::Tensor reference = leaf(noise({3, 4}, 3));
  const at::Tensor reference_loss = token_loss(reference, x, labels).value;
  reference_loss.backward();

  const at::Tensor weight = leaf(reference);
  Optimizer optimizer(world(), {{"weight", weight}}, plain_sgd);
  const StepResult result =
      descend(optimizer, one_update({{"x", x}, {"y", labels}}, batch_size),
              [&](const MicroBatch& micro) { return token_loss(weight, micro["x"], micro["y"]); });
  EXPECT_TRUE(close(weight, reference - reference.grad()));
  EXPECT_NEAR(result.losses.at("loss"), reference_loss.item<double>(), 1e-12);
  EXPECT_NEAR(result.grad_norm, reference.grad().norm().item<double>(), 1e-12);
}

}  // namespace

TEST(Arithmetic, MicroBatchesCountByTheirTokens) {
  const at::Tensor w = leaf(doubles({0}));
  Optimizer optimizer(world(), {{"w", w}}, plain_sgd);
  descend(optimizer, one_update({{"x", doubles({10, 0})}, {"tokens", doubles({1, 9})}}, 1),
          [&](const MicroBatch& micro) {
            return Loss{.value = (w * micro["x"]).mean(), .weight = micro["tokens"].item<double>()};
          });
  EXPECT_NEAR(w.item<double>(), -1.0, 1e-12);
}

TEST(Arithmetic, AShortLastUpdateIsAWholeUpdate) {
  const at::Tensor w = leaf(doubles({0}));
  Loader loader(world(), numbered(10), {.batch_size = 1, .global_batch = 4});
  Optimizer optimizer(world(), {{"w", w}},
                      {.algorithm = Algorithm::sgd,
                       .lr = 3,
                       .schedule = {.shape = Schedule::Shape::linear, .updates = loader.updates_in(1)}});
  std::vector<double> rates;
  for (const Update& update : loader.epochs(1)) {
    const StepResult result = descend(optimizer, update, [&](const MicroBatch&) { return Loss{.value = w.sum()}; });
    EXPECT_DOUBLE_EQ(result.grad_norm, 1);
    rates.push_back(result.lr);
  }
  EXPECT_TRUE(close(doubles(rates), doubles({3, 2, 1})));
  EXPECT_NEAR(w.item<double>(), -6, 1e-12);
}

TEST(Arithmetic, RaggedMicroBatchesEqualTheReference) { expect_reference_on_tokens({5, 1, 3, 2, 4, 4, 1}, 2); }

TEST(Arithmetic, OneSampleLeavesTheOtherRanksIdle) { expect_reference_on_tokens({3}, 1); }

TEST(Arithmetic, MicroBatchesWithNoLabelsCountForNothing) {
  expect_reference_on_tokens({4, 0, 2, 0}, 1);
  const at::Tensor weight = leaf(noise({3, 4}, 3));
  Optimizer optimizer(world(), {{"weight", weight}}, {.weight_decay = 0.1});
  const StepResult result =
      descend(optimizer, one_update({{"x", noise({4, 5, 3}, 1)}, {"y", at::full({4, 5}, -100, at::kLong)}}, 1),
              [&](const MicroBatch& micro) { return token_loss(weight, micro["x"], micro["y"]); });
  EXPECT_FALSE(result.applied);
  EXPECT_EQ(optimizer.updates_applied(), 0);
  EXPECT_TRUE(same_bits(weight, noise({3, 4}, 3)));
}

TEST(Arithmetic, TheScheduleCountsUpdates) {
  for (const int64_t accumulate : {1, 4}) {
    const at::Tensor w = leaf(doubles({0}));
    Loader loader(world(), numbered(64), {.batch_size = 1, .accumulate = accumulate});
    Optimizer optimizer(world(), {{"w", w}},
                        {.lr = 1, .schedule = {.shape = Schedule::Shape::linear, .warmup = 10, .updates = 100}});
    for (const Update& update : loader.updates(100)) {
      const auto done = static_cast<double>(update.index);
      EXPECT_NEAR(descend(optimizer, update, [&](const MicroBatch&) { return Loss{.value = w.sum()}; }).lr,
                  done < 10 ? done / 10 : (100 - done) / 90, 1e-12);
    }
  }
}

// On one rank the heads take turns in one update; on more, they are on different ranks.
TEST(Arithmetic, AnUntouchedParameterIsLeftAlone) {
  const at::Tensor start = noise({5, 7}, 1);
  const std::array heads{leaf(start), leaf(start), leaf(start)};
  OptimizerOptions options = plain_sgd;
  options.weight_decay = 0.1;
  options.momentum = 0.9;
  Optimizer optimizer(world(), {{"a", heads[0]}, {"b", heads[1]}, {"c", heads[2]}}, options);
  const auto use_head = [&](const MicroBatch& micro) {
    return Loss{.value = heads.at(micro["x"].item<int>()).square().sum()};
  };
  descend(optimizer, one_update({{"x", doubles({0, 1})}}, 1), use_head);
  EXPECT_TRUE(close(heads[0], start - start - (0.1 * start)));
  EXPECT_TRUE(close(heads[1], heads[0]));
  EXPECT_TRUE(same_bits(heads[2], start));

  const at::Tensor rested = heads[1].detach().clone();
  descend(optimizer, one_update({{"x", doubles({0, 0})}}, 1), use_head);
  EXPECT_TRUE(same_bits(heads[1], rested)) << "its momentum must not move it";
}

TEST(Arithmetic, ALateParameterHasItsOwnStepCount) {
  const at::Tensor early = leaf(doubles({0}));
  const at::Tensor late = leaf(doubles({0}));
  Optimizer optimizer(world(), {{"early", early}, {"late", late}}, {.lr = 0.5});
  for (const at::Tensor& used : {early, early, early, late}) {
    optimizer.backward(3 * used.sum());
    optimizer.step();
  }
  EXPECT_NEAR(late.item<double>(), -0.5, 1e-8) << "Adam's first step is the rate";
}

TEST(Arithmetic, ReplicasStartEqual) {
  Weights model{{"trained", leaf(noise({40}, world().rank()))}, {"frozen", noise({3}, 10 + world().rank())}};
  model.buffers.emplace_back("buffer", noise({2}, 20 + world().rank()));
  const Optimizer optimizer(world(), model);
  for (const auto& [name, tensor] : model.all()) EXPECT_TRUE(same_on_all_ranks(tensor)) << name;
  EXPECT_TRUE(same_bits(model.all().at("trained"), noise({40}, 0)));
}

TEST(Arithmetic, TiedWeightsAreUpdatedOnceAndStayTied) {
  for (const bool two_leaves : {false, true}) {
    const at::Tensor start = noise({6, 4}, 1);
    const at::Tensor embedding = leaf(start);
    const at::Tensor head = two_leaves ? embedding.detach().requires_grad_() : embedding;
    const Weights model{{"embedding", embedding}, {"head", head}};
    Optimizer optimizer(world(), model, plain_sgd);
    descend(optimizer, one_update({{"x", doubles({0, 0})}}, 1),
            [&](const MicroBatch&) { return Loss{.value = embedding.sum() + (2 * head.sum())}; });
    EXPECT_TRUE(close(embedding, start - 3));

    const Scratch scratch;
    Checkpointer checkpointer(world(), {.folder = scratch / "checkpoints"});
    checkpointer.add("model", model);
    checkpointer.add("optimizer", optimizer);
    checkpointer.save(1);
    save_weights(world(), model, scratch / "weights");
    embedding.detach().zero_();
    EXPECT_EQ(checkpointer.restore(), 1);
    EXPECT_TRUE(close(head, start - 3));
    load_weights(world(), model, scratch / "weights");
    EXPECT_EQ(embedding.const_data_ptr(), head.const_data_ptr());
  }
}

// Square shapes, at which the input's gradient could be taken for the weight's.
TEST(Arithmetic, LinearLayersWriteTheirGradientsInPlaceWhateverTheGraph) {
  const std::vector<std::function<at::Tensor(const at::Tensor&, const at::Tensor&)>> graphs{
      [](const at::Tensor& w, const at::Tensor& x) { return at::linear(x, w); },
      [](const at::Tensor& w, const at::Tensor& x) { return at::linear(at::linear(x, w, x[0]).tanh(), w, x[1]); },
      [](const at::Tensor& w, const at::Tensor& x) { return at::linear(x * w, w) + w; },
      [](const at::Tensor& w, const at::Tensor& x) { return at::linear(w, w).mm(x); },
      [](const at::Tensor& w, const at::Tensor& x) { return at::linear((x + w.mean()).t(), w, x[0]); },
      [](const at::Tensor& w, const at::Tensor& x) { return at::linear(x.t(), w) + at::linear(w.t(), w); },
      [](const at::Tensor& w, const at::Tensor& x) { return at::linear(at::linear(x, w.t()).tanh(), w).t(); }};
  const at::Tensor x = noise({2, 4, 4}, 1);
  for (const auto& graph : graphs) {
    const at::Tensor reference = leaf(noise({4, 4}, 2));
    ((graph(reference, x[0]).sin().sum() + graph(reference, x[1]).sin().sum()) / 2).backward();
    const at::Tensor weight = leaf(reference);
    Optimizer optimizer(world(), {{"weight", weight}}, plain_sgd);
    descend(optimizer, one_update({{"x", x}}, 1),
            [&](const MicroBatch& micro) { return Loss{.value = graph(weight, micro["x"][0]).sin().sum()}; });
    EXPECT_TRUE(close(weight, reference - reference.grad()));
  }
}

TEST(Arithmetic, AnInputsGradientIsNeverTakenForTheWeights) {
  for (const int64_t size : {1, 4}) {
    const auto loss_of = [](const at::Tensor& input, const at::Tensor& weight) {
      return at::linear(input.tanh().t(), weight).sin().sum();
    };
    const std::array reference{leaf(noise({size, size}, 1)), leaf(noise({size, size}, 2))};
    loss_of(reference[0], reference[1]).backward();
    const std::array trained{leaf(reference[0]), leaf(reference[1])};
    Optimizer optimizer(world(), {{"input", trained[0]}, {"weight", trained[1]}}, plain_sgd);
    optimizer.backward(loss_of(trained[0], trained[1]));
    optimizer.step();
    for (size_t i = 0; i < 2; ++i) EXPECT_TRUE(close(trained[i], reference[i] - reference[i].grad()));
  }
}

TEST(Arithmetic, FreezingEndsWithItsOptimizerAndThawingIsNoticed) {
  const Weights model{{"body", leaf(doubles({1}))}, {"head", leaf(doubles({1}))}};
  const at::Tensor& body = model.parameters[0].second;
  {
    Optimizer optimizer(world(), model, {.freeze = {"body"}});
    EXPECT_FALSE(body.requires_grad());
    body.requires_grad_(true);
    EXPECT_TRUE(refuses([&] { optimizer.step(); }, "'body' was frozen"));
    body.requires_grad_(false);
  }
  EXPECT_TRUE(body.requires_grad());
}

TEST(Arithmetic, ABufferThatForwardChangesCountsEveryMicroBatchInOrder) {
  const at::Tensor w = leaf(doubles({0}));
  Weights model{{"w", w}};
  model.buffers = {{"trail", doubles({0})}};
  Optimizer optimizer(world(), model, {.algorithm = Algorithm::sgd, .lr = 1});
  Loader loader(world(), numbered(14), {.batch_size = 1, .global_batch = 7, .shuffle = false});
  const at::Tensor& trail = model.buffers.front().second;
  for (const Update& update : loader.epochs(1)) {
    descend(optimizer, update, [&](const MicroBatch& micro) {
      trail.mul_(0.5).add_(micro["x"].sum() + 1);
      return Loss{.value = (w * trail).sum()};
    });
  }
  double expected = 0;
  double sum = 0;
  for (int row = 0; row < 14; ++row) sum += expected = (expected / 2) + row + 1;
  EXPECT_TRUE(close(trail, doubles({expected})));
  EXPECT_TRUE(close(w, doubles({-sum / 7})));
}

TEST(Arithmetic, AnOwnLoopThatWouldLoseARanksBufferIsRefused) {
  if (world().size() == 1) GTEST_SKIP() << "one rank has no others to differ from";
  const at::Tensor w = leaf(doubles({0}));
  Weights model{{"w", w}};
  model.buffers = {{"codes", doubles({0, 0, 0})}};
  Optimizer optimizer(world(), model);
  model.buffers.front().second.fill_(world().rank() + 5);
  optimizer.backward(w.sum());
  if (world().is_main()) {
    optimizer.step();
  } else {
    EXPECT_TRUE(refuses([&] { optimizer.step(); }, "'codes'"));
  }
}

TEST(Arithmetic, Fp64WithFp32ParametersIsRefused) {
  const at::Tensor w = leaf(at::zeros({2}));
  EXPECT_TRUE(refuses([&] { Optimizer(world(), {{"w", w}}, {.precision = Precision::fp64}); }, "kDouble"));
}

TEST(Arithmetic, MisuseIsNamed) {
  const at::Tensor w = leaf(doubles({0, 0}));
  Optimizer optimizer(world(), {{"w", w}});
  EXPECT_TRUE(refuses([&] { optimizer.backward(w * 2); }, "one number"));
  optimizer.backward(w.detach().sum());
  EXPECT_TRUE(refuses([&] { optimizer.step(); }, "depends on none"));
  optimizer.backward(w.sum(), 1, {});
  EXPECT_TRUE(refuses([&] { optimizer.backward(w.sum(), 1, {}); }, "last micro-batch"));
  optimizer.step();
}

}  // namespace lockstep::test
