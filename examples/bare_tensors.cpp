// Fits the three numbers of y = height * exp(-rate * t) + floor, with no module and no data set. Each has an
// optimizer of its own, and all three go back through one loss. Every rank brings its own measurements.
//
//   mpirun -np 2 bare_tensors

#include <torch/torch.h>

#include <lockstep/trainers/optimizer.h>

int main() {
  using namespace lockstep;
  World world;
  const torch::Tensor height = torch::ones({}, torch::requires_grad());
  const torch::Tensor rate = torch::ones({}, torch::requires_grad());
  const torch::Tensor floor = torch::zeros({}, torch::requires_grad());
  const Schedule cosine{.shape = Schedule::Shape::cosine, .updates = 1500};
  Optimizer of_height(world, {{"height", height}}, {.algorithm = Algorithm::adam, .lr = 0.05, .schedule = cosine});
  Optimizer of_rate(world, {{"rate", rate}}, {.algorithm = Algorithm::rmsprop, .lr = 0.01, .schedule = cosine});
  Optimizer of_floor(world, {{"floor", floor}}, {.algorithm = Algorithm::sgd, .lr = 0.1, .momentum = 0.5});

  world.seed(static_cast<uint64_t>(world.rank()));
  const torch::Tensor t = 6 * torch::rand({100}, world.device());
  const torch::Tensor y = (3 * (-0.5 * t).exp()) + 2;
  for (int update = 0; update < 1500; ++update) {
    const torch::Tensor loss = torch::mse_loss((height * (-rate * t).exp()) + floor, y);
    for (Optimizer* each : {&of_height, &of_rate, &of_floor}) each->backward({.value = loss, .keep_graph = true});
    for (Optimizer* each : {&of_height, &of_rate, &of_floor}) each->step();
  }
  world.print("height ", height.item<double>(), " rate ", rate.item<double>(), " floor ", floor.item<double>());
}
