// A plain LibTorch loop on the digits, made distributed. Started again, it goes on from its last checkpoint.
//
//   mpirun -np 2 own_loop [FOLDER]

#include <torch/torch.h>

#include <lockstep/collectives/gather.h>
#include <lockstep/io/checkpointer.h>
#include <lockstep/io/data.h>
#include <lockstep/io/loader.h>
#include <lockstep/trainers/optimizer.h>

int main(int argc, char** argv) {
  namespace nn = torch::nn;
  lockstep::World world;
  const lockstep::Data digits = lockstep::load_data(world, {.hold_out = {.test_fraction = 0.2}});
  world.seed(0);
  nn::Sequential model(nn::Linear(64, 128), nn::ReLU(), nn::Dropout(0.1), nn::Linear(128, 10));

  lockstep::Loader loader(world, digits.train, {.batch_size = 16, .global_batch = 64});
  lockstep::Optimizer optimizer(world, model, {.lr = 3e-3});
  lockstep::Checkpointer checkpointer(world, {.folder = argc > 1 ? argv[1] : "runs/own_loop"});
  checkpointer.add("model", model);
  checkpointer.add("optimizer", optimizer);
  checkpointer.add("loader", loader);
  checkpointer.restore();

  for (const auto& update : loader.epochs(10)) {
    for (const auto& micro : update) {
      const torch::Tensor loss = nn::functional::cross_entropy(model->forward(micro["x"]), micro["y"]);
      optimizer.backward(loss, static_cast<double>(micro.size()), micro);
    }
    const lockstep::StepResult result = optimizer.step();
    if (update.ends_epoch) {
      world.print("epoch ", update.epoch + 1, ": loss ", result.losses.at("loss"));
      checkpointer.save(loader.updates_done());
    }
  }

  model->eval();
  const torch::NoGradGuard no_grad;
  std::vector<lockstep::Rows> right;
  lockstep::Loader test(world, digits.test, {.shuffle = false});
  for (const auto& update : test.epochs(1)) {
    for (const auto& micro : update) {
      right.push_back({.position = micro.position, .values = model->forward(micro["x"]).argmax(1) == micro["y"]});
    }
  }
  world.print("accuracy ", lockstep::gather_for_metrics(world, right).mean(torch::kDouble).item<double>());
}
