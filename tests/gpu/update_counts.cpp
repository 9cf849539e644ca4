// On the stand-in: what one update of GPT-2 124M asks of a GPU, beyond the model's own forward and backward.
//
//   update_counts fp32|bf16

#include <dlfcn.h>
#include <torch/csrc/autograd/autograd.h>

#include <lockstep/io/loader.h>
#include <lockstep/models/tasks.h>
#include <lockstep/trainers/optimizer.h>

namespace {

using namespace lockstep;
using Counts = std::map<std::string, int64_t>;

Counts counts_of(const std::function<void()>& work) {
  const auto count = reinterpret_cast<int64_t (*)(const char*)>(dlsym(RTLD_DEFAULT, "stand_in_count"));
  if (count == nullptr) throw Error("this program runs on the stand-in for a GPU");
  work();  // The first time makes what is kept.
  work();
  Counts counts;
  for (const char* name : {"launches", "gemms", "h2d", "d2h", "d2d", "host_waits", "nccl_calls", "nccl_groups"})
    counts[name] = -count(name);
  work();
  for (auto& [name, value] : counts) value += count(name.c_str());
  return counts;
}

std::unique_ptr<Task> gpt2(bool tied) {
  ModelOptions options({{"layers", "12"}, {"width", "768"}, {"heads", "12"}, {"tie", tied ? "true" : "false"}});
  const ModelShape shape{.sample = {1024}, .outputs = 50257, .vocabulary = 50257, .target = Target::next_token};
  return make_task(make_model("transformer", options, shape), shape.target);
}

// Its matrices are stored in the type that they are used in, and none is tied. So no cast of a weight, and no sum of
// two gradients, is taken for the model's own work.
Counts of_model_alone(World& world, const MicroBatch& micro, Precision precision) {
  const std::unique_ptr<Task> task = gpt2(/*tied=*/false);
  std::vector<at::Tensor> leaves;
  for (const auto& [name, weight] : task->weights().parameters) {
    const bool multiplies =
        name.find("norm") == std::string::npos && name != "tokens.weight" && name != "places.weight";
    const at::ScalarType type = multiplies && precision == Precision::bf16 ? at::kBFloat16 : at::kFloat;
    weight.set_data(at::empty(weight.sizes(), weight.options().device(world.device()).dtype(type)));
    leaves.push_back(weight);
  }
  const at::Tensor seed = at::full({}, 1, at::TensorOptions(at::kFloat).device(world.device()));
  return counts_of([&] {
    std::optional<Autocast> autocast(std::in_place, world.device(), precision);
    const at::Tensor loss = task->training_step(micro).value;
    autocast.reset();
    torch::autograd::grad({loss}, leaves, {seed});
  });
}

}  // namespace

int main(int /*argc*/, char** argv) {
  World world({.device = DeviceChoice::cuda});
  const Precision precision = argv[1] == std::string("bf16") ? Precision::bf16 : Precision::fp32;
  const at::Tensor ids = at::zeros({world.size(), 16}, at::kLong);
  Loader loader(world, std::make_shared<TensorDataset>(TensorMap{{"x", ids}, {"y", ids}}),
                {.batch_size = 1, .prefetch = 0});
  const Update update = loader.next();
  const Counts alone = of_model_alone(world, update.micro_batches().front(), precision);

  const std::unique_ptr<Task> task = gpt2(/*tied=*/true);
  Optimizer optimizer(world, task->weights(), {.clip = 1, .precision = precision, .share_weights = true});
  const Counts whole = counts_of(
      [&] { descend(optimizer, update, [&](const MicroBatch& micro) { return task->training_step(micro); }); });
  for (const auto& [name, count] : whole) world.print("count ", name, ' ', count - alone.at(name));
}
