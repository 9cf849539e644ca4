#include <torch/nn/modules/batchnorm.h>
#include <torch/nn/modules/embedding.h>
#include <torch/optim/adam.h>

#include <lockstep/collectives/communicator.h>
#include <lockstep/io/checkpointer.h>
#include <lockstep/trainers/sync_batch_norm.h>

#include "support/small_task.h"

namespace lockstep::test {
namespace {

const OptimizerOptions unit_sgd{.algorithm = Algorithm::sgd, .lr = 1};

bool is_last_rank() { return world().rank() == world().size() - 1; }

StepResult step_along(Optimizer& optimizer, const at::Tensor& loss) {
  optimizer.backward(loss);
  return optimizer.step();
}

void expect_plain_batch_norm(std::vector<int64_t> local_sizes, bool flat) {
  local_sizes.resize(static_cast<size_t>(world().size()));
  local_sizes.back() += local_sizes.size() == 1 ? 2 : 0;
  const int64_t total = std::accumulate(local_sizes.begin(), local_sizes.end(), int64_t{0});
  const std::vector<int64_t> shape = flat ? std::vector<int64_t>{total, 3} : std::vector<int64_t>{total, 3, 2};
  const at::Tensor inputs = (noise(shape, 1) + 10).to(world().device());
  const at::Tensor pull = noise(shape, 2).to(world().device());
  const auto make_norm = [] {
    torch::nn::BatchNorm1d norm(3);
    norm->to(world().device());
    for (const auto& [name, tensor] : Weights(norm).all()) {
      if (tensor.is_floating_point()) tensor.set_data(tensor.to(at::kDouble) + 0.5);
    }
    return norm;
  };
  torch::nn::BatchNorm1d reference = make_norm();
  const at::Tensor joined = leaf(inputs);
  const at::Tensor expected = reference(joined);
  (expected * pull).sum().backward();

  const SyncBatchNorm synchronised(world());
  const auto mine = [&](const at::Tensor& all) {
    return all.split_with_sizes(local_sizes)[static_cast<size_t>(world().rank())];
  };
  torch::nn::BatchNorm1d norm = make_norm();
  const at::Tensor local = leaf(mine(inputs));
  const at::Tensor outputs = flat ? run_batch_norm(norm, local) : norm(local);
  (outputs * mine(pull)).sum().backward();
  Communicator communicator(world());
  for (const at::Tensor& parameter : norm->parameters()) communicator.allreduce(parameter.grad());

  EXPECT_TRUE(close(outputs, mine(expected)));
  EXPECT_TRUE(close(local.grad(), mine(joined.grad()), 1e-8));  // Two close samples magnify rounding.
  EXPECT_TRUE(close(norm->weight.grad(), reference->weight.grad()));
  EXPECT_TRUE(close(norm->bias.grad(), reference->bias.grad()));
  EXPECT_TRUE(close(norm->running_mean, reference->running_mean));
  EXPECT_TRUE(close(norm->running_var, reference->running_var));
}

}  // namespace

TEST(Precision, TheNormIsTakenAfterUnscaling) {
  const at::Tensor w = leaf(doubles({0, 0}));
  Optimizer optimizer(world(), {{"w", w}},
                      {.algorithm = Algorithm::sgd, .lr = 1, .clip = 1, .loss_scale = {{.initial = 1024}}});
  const StepResult result = step_along(optimizer, (3 * w[0]) + (4 * w[1]));
  EXPECT_EQ(result.loss_scale, 1024);
  EXPECT_DOUBLE_EQ(result.grad_norm, 5);
  EXPECT_TRUE(close(w, doubles({-0.6, -0.8}), 1e-6));
}

TEST(Precision, AnOverflowOnOneRankSkipsOnAll) {
  const OptimizerOptions options{.lr = 0.1,
                                 .schedule = {.warmup = 4},
                                 .ema = {{.decay = 0.5, .after = 0, .every = 1}},
                                 .precision = Precision::fp16,
                                 .loss_scale = {{.initial = 1024, .interval = 3}}};
  std::map<bool, TensorMap> ends;
  for (const bool overflows : {false, true}) {
    const at::Tensor w = leaf(at::full({2, 2}, 0.25F));
    Optimizer optimizer(world(), {{"w", w}}, options);
    const auto step = [&](float input) {
      const Autocast autocast = optimizer.autocast();
      return step_along(optimizer, at::full({1, 2}, input, w.options().requires_grad(false)).matmul(w).sum(at::kFloat));
    };
    step(1);
    step(2);
    if (overflows) {
      const at::Tensor before = w.detach().clone();
      EXPECT_FALSE(step(is_last_rank() ? 30000 : 1).applied);
      EXPECT_TRUE(same_bits(w, before));
    }
    EXPECT_EQ(step(4).loss_scale, overflows ? 512 : 1024);
    const StepResult last = step(2);
    EXPECT_EQ(last.loss_scale, overflows ? 512 : 2048);
    EXPECT_DOUBLE_EQ(last.lr, 0.075);
    ends[overflows] = {{"weights", w}, {"average", optimizer.average().at("w")}};
  }
  for (const auto& [name, values] : ends[true]) EXPECT_TRUE(same_bits(values, ends[false].at(name))) << name;
}

TEST(Precision, ManyTokensASampleDoNotKeepOverflowing) {
  const at::Tensor w = leaf(at::full({2, 2}, 0.25F));
  Optimizer optimizer(world(), {{"w", w}}, {.precision = Precision::fp16, .loss_scale = {{.initial = 1024}}});
  for (int update = 0; update < 5; ++update) {
    const Autocast autocast = optimizer.autocast();
    optimizer.backward(w.matmul(w).mean(at::kFloat), 1e6);
    optimizer.step();
  }
  EXPECT_EQ(optimizer.updates_applied(), 4) << "only the first update lacks a nominal weight";
}

TEST(BatchNorm, SynchronisedEqualsPlainOnTheJoinedBatch) {
  for (const bool flat : {false, true}) {
    expect_plain_batch_norm({1, 5, 2}, flat);
    expect_plain_batch_norm({1, 1, 1}, flat);
    expect_plain_batch_norm({0, 4}, flat);
  }
}

TEST(BatchNorm, AnEmptyRankNeedsNoLoaderAndPoisonsNothing) {
  const auto loss_of = [](const at::Tensor& input, const at::Tensor& gain) {
    return at::batch_norm((input * gain).exp(), {}, {}, {}, {}, true, 0.1, 1e-5, false).sin().mean() * gain.sum();
  };
  const at::Tensor reference = leaf(noise({2}, 3));
  loss_of(noise({4, 2}, 1), reference).backward();
  const SyncBatchNorm synchronised(world());
  const at::Tensor gain = leaf(reference);
  Optimizer optimizer(world(), {{"gain", gain}}, unit_sgd);
  const at::Tensor mine = noise({4, 2}, 1).to(world().device()).slice(0, 0, is_last_rank() ? 4 : 0);
  optimizer.backward(loss_of(mine, gain), static_cast<double>(mine.size(0)));
  optimizer.step();
  EXPECT_TRUE(close(gain, reference - reference.grad()));
}

TEST(UnusualSteps, AnEmbeddingsMaxNormIsRefusedOnSeveralRanks) {
  torch::nn::Embedding embedding(torch::nn::EmbeddingOptions(3, 2).max_norm(1));
  const Optimizer optimizer(world(), embedding);
  const at::Tensor rows = at::zeros({1}, at::TensorOptions(at::kLong).device(world().device()));
  EXPECT_EQ(static_cast<bool>(refuses([&] { embedding(rows); }, "max_norm")), world().size() > 1);
}

TEST(UnusualSteps, HooksAndModulesWithNoOptimizerKeepTheRanksAlike) {
  struct Taught : SmallTask {
    Loss training_step(const MicroBatch& micro) override {
      teacher->running_mean += world().rank() + 1;
      return SmallTask::training_step(micro);
    }
    void after_step(Event& /*event*/) override { layer->bias.detach().normal_(); }
    torch::nn::BatchNorm1d teacher = add_module("teacher", torch::nn::BatchNorm1d(2));
  } task;
  Trainer(world(), task, {.loader = {.batch_size = 2}, .optimizers = {{"layer", {}}}}).fit(small_data(20));
  EXPECT_TRUE(same_on_all_ranks(task.teacher->running_mean));
  EXPECT_TRUE(same_on_all_ranks(task.layer->bias));
}

TEST(BatchNorm, IdleRanksTakePartAndInstanceNormStaysLocal) {
  const at::Tensor x = noise({3, 2, 4}, 1);
  const at::Tensor pull = noise({2, 4}, 2);
  const auto loss_of = [&](const at::Tensor& input, const at::Tensor& gain) {
    const at::Tensor each = at::instance_norm(input * gain.exp(), {}, {}, {}, {}, true, 0.1, 1e-5, false);
    return (at::batch_norm(each + gain, {}, {}, {}, {}, true, 0.1, 1e-5, false) * pull.to(gain.device())).sin().mean();
  };
  const at::Tensor reference = leaf(noise({2, 4}, 3));
  loss_of(x, reference).backward();

  const SyncBatchNorm synchronised(world());
  const at::Tensor gain = leaf(reference);
  Optimizer optimizer(world(), {{"gain", gain}}, unit_sgd);
  Loader loader(world(), dataset({{"x", x}}), {.batch_size = 3});
  descend(optimizer, loader.next(), [&](const MicroBatch& micro) {
    return Loss{.value = loss_of(micro["x"], gain), .weight = static_cast<double>(micro.size())};
  });
  EXPECT_TRUE(close(gain, reference - reference.grad()));
}

TEST(UnusualSteps, WeightsThatForwardRenormalises) {
  const at::Tensor x = noise({2, 20}, 1);
  for (const bool in_place : {true, false}) {
    const auto loss_of = [&](const at::Tensor& weight, const at::Tensor& input) {
      in_place ? static_cast<void>(weight.variable_data().renorm_(2, 0, 1))
               : weight.set_data(weight.detach().renorm(2, 0, 1));
      return input.matmul(weight.t()).square().mean();
    };
    const at::Tensor reference = leaf(noise({4, 20}, 2));
    for (int update = 0; update < 3; ++update) {
      reference.mutable_grad().reset();
      loss_of(reference, x).backward();
      reference.detach().sub_(reference.grad());
    }
    std::vector<at::Tensor> runs;
    for (int again = 0; again < 2; ++again) {
      const at::Tensor weight = runs.emplace_back(leaf(noise({4, 20}, 2)));
      Optimizer optimizer(world(), {{"weight", weight}}, unit_sgd);
      Loader loader(world(), dataset({{"x", x}}), {.batch_size = world().size() == 1 ? 2 : 1, .global_batch = 2});
      for (const Update& update : loader.updates(3)) {
        descend(optimizer, update, [&](const MicroBatch& micro) { return Loss{.value = loss_of(weight, micro["x"])}; });
      }
    }
    EXPECT_TRUE(close(runs[0], reference));
    EXPECT_TRUE(same_bits(runs[0], runs[1]));
  }
}

TEST(UnusualSteps, ACriticSeesNothingOfTheGeneratorsGradient) {
  const at::Tensor generator = leaf(doubles({2}));
  const at::Tensor critic = leaf(doubles({3}));
  Optimizer of_generator(world(), {{"g", generator}}, unit_sgd);
  Optimizer of_critic(world(), {{"c", critic}}, unit_sgd);
  step_along(of_generator, (critic * generator).sum());
  step_along(of_critic, (10 * critic).sum());
  EXPECT_TRUE(close(generator, doubles({-1})));
  EXPECT_TRUE(close(critic, doubles({-7})));
  EXPECT_FALSE(critic.grad().defined());
}

TEST(UnusualSteps, NamedLossesNeedNotBeOnEveryRank) {
  const at::Tensor w = leaf(doubles({1}));
  Optimizer optimizer(world(), {{"w", w}});
  Loader loader(world(), numbered(3), {.batch_size = 1, .global_batch = 3});
  for (const Update& update : loader.updates(2)) {
    const StepResult result = descend(optimizer, update, [&](const MicroBatch& micro) {
      const auto x = micro["x"].item<double>();
      return Loss{.value = (0 * w.sum()) + x, .weight = x + 1, .parts = {{x == 2 ? "rare" : "usual", micro["x"]}}};
    });
    EXPECT_EQ(result.losses, (Scores{{"loss", 8.0 / 6}, {"rare", 2}, {"usual", 2.0 / 3}}));
  }
}

TEST(UnusualSteps, AnyLibTorchOptimizerWorksAndResumes) {
  const auto amsgrad = [](const std::vector<at::Tensor>& parameters) {
    return std::make_unique<torch::optim::Adam>(parameters, torch::optim::AdamOptions(0.1).amsgrad(true));
  };
  const at::Tensor reference = leaf(noise({50}, 1));
  const auto plain = amsgrad({reference});
  const Scratch scratch;
  at::Tensor w;
  for (int update = 0; update < 4; ++update) {
    plain->zero_grad();
    plain->param_groups()[0].options().set_lr(0.1 / (update + 1));
    reference.sin().sum().backward();
    plain->step();

    w = leaf(noise({50}, 1));
    const Schedule harmonic{.shape = Schedule::Shape::function,
                            .function = [](int64_t done) { return 1 / static_cast<double>(done + 1); }};
    Optimizer optimizer(world(), {{"w", w}}, {.schedule = harmonic, .torch_optimizer = amsgrad});
    Checkpointer checkpointer(world(), {.folder = scratch / "checkpoints"});
    checkpointer.add("model", {{"w", w}});
    checkpointer.add("optimizer", optimizer);
    checkpointer.restore();
    EXPECT_DOUBLE_EQ(step_along(optimizer, w.sin().sum()).lr, 0.1 / (update + 1));
    checkpointer.save(update);
  }
  EXPECT_TRUE(close(w, reference));
}

TEST(Ema, DecaysAsStatedAndCoversFloatBuffers) {
  const at::Tensor w = leaf(doubles({0}));
  Weights model{{"w", w}};
  model.buffers = {{"level", doubles({0})}, {"count", at::zeros({}, at::kLong)}};
  Optimizer optimizer(world(), model, {.algorithm = Algorithm::sgd, .lr = 1, .ema = EmaOptions{}});
  for (int earlier = 0; earlier <= 120; ++earlier) {
    for (const auto& [name, buffer] : model.buffers) buffer.add_(1);
    step_along(optimizer, -w.sum());
  }
  const TensorMap average = optimizer.average();
  const double expected = (0.868623 * 111) + ((1 - 0.868623) * 121);
  EXPECT_NEAR(average.at("w").item<double>(), expected, 1e-5);
  EXPECT_NEAR(average.at("level").item<double>(), expected, 1e-5);
  EXPECT_EQ(average.at("count").item<int>(), 121);
}

TEST(Nonfinite, StopNamesTheRankTheUpdateAndTheSamples) {
  const int culprit = 2 % world().size();
  for (const bool only_the_gradient : {false, true}) {
    const at::Tensor w = leaf(at::full({100}, 1.0, at::kDouble));
    Optimizer optimizer(world(), {{"w", w}});
    Loader loader(world(), numbered(16), {.batch_size = 2, .global_batch = 8, .shuffle = false});
    const auto loss_of = [&](const MicroBatch& micro) {
      if (micro.position != 12) return Loss{.value = w.sum()};
      return Loss{.value = only_the_gradient ? (w[7] * 0).sqrt() : w.sum() * NAN};
    };
    descend(optimizer, loader.next(), loss_of);
    const at::Tensor before = w.detach().clone();
    const std::string where =
        concat(" is not finite on rank ", culprit, " on ", world().hosts()[static_cast<size_t>(culprit)]);
    EXPECT_TRUE(refuses([&] { descend(optimizer, loader.next(), loss_of); },
                        only_the_gradient ? concat("update 2, the gradient of 'w'", where)
                                          : concat("update 2, the loss", where, ", for samples 12, 13.")));
    EXPECT_TRUE(same_bits(w, before));
  }
}

TEST(Nonfinite, SkipSkipsOnAllUntilTheStreakIsLong) {
  const at::Tensor w = leaf(doubles({1}));
  Weights model{{"w", w}};
  model.buffers = {{"statistic", doubles({4})}};
  Optimizer optimizer(world(), model, {.on_nonfinite = OnNonfinite::skip});
  const auto poisoned_step = [&] {
    model.buffers[0].second.fill_(NAN);
    return step_along(optimizer, w.sum() * (is_last_rank() ? INFINITY : 1));
  };
  EXPECT_FALSE(poisoned_step().applied);
  EXPECT_EQ(w.item<double>(), 1);
  EXPECT_EQ(model.buffers[0].second.item<double>(), 4);
  EXPECT_TRUE(step_along(optimizer, w.sum()).applied);
  for (int skip = 1; skip < 20; ++skip) poisoned_step();
  EXPECT_TRUE(refuses(poisoned_step, "20 updates in a row"));
}

}  // namespace lockstep::test
