#include <algorithm>

#include <torch/csrc/autograd/custom_function.h>

#include <lockstep/collectives/communicator.h>
#include <lockstep/collectives/ranks.h>
#include <lockstep/trainers/all_gather.h>

namespace lockstep {
namespace {

World* gathering_world = nullptr;
Communicator* gathering_communicator = nullptr;

// Collectives take parts of one size, so each rank's rows are filled out to the most that any has.
at::Tensor room_for_ranks(const at::Tensor& like, const std::vector<int64_t>& counts) {
  std::vector<int64_t> sizes = like.sizes().vec();
  sizes.front() = std::ranges::max(counts);
  sizes.insert(sizes.begin(), std::ssize(counts));
  return like.new_zeros(sizes);
}

std::vector<at::Tensor> filled_parts(const at::Tensor& room, const std::vector<int64_t>& counts) {
  std::vector<at::Tensor> parts;
  for (const int64_t count : counts) parts.push_back(room[std::ssize(parts)].narrow(0, 0, count));
  return parts;
}

// Every rank's loss may depend on a row, so its gradient is the sum of theirs.
struct GatherRows : torch::autograd::Function<GatherRows> {
  static at::Tensor forward(torch::autograd::AutogradContext* context, const at::Tensor& mine) {
    struct Shape {
      int64_t rows;
      int64_t width;
    };
    const int64_t width = c10::multiply_integers(mine.sizes().slice(1));
    std::vector<int64_t> counts;
    for (const Shape& each : gather_objects(*gathering_world, Shape{.rows = mine.size(0), .width = width})) {
      if (each.width != width) {
        throw InputError(
            "all_gather was given rows of different sizes on different ranks. Pool or pad sequences first.");
      }
      counts.push_back(each.rows);
    }
    context->saved_data["counts"] = counts;
    const at::Tensor room = room_for_ranks(mine, counts);
    const std::vector<at::Tensor> parts = filled_parts(room, counts);
    const int rank = gathering_communicator->rank();
    parts[static_cast<size_t>(rank)].copy_(mine);
    gathering_communicator->all_gather(room[rank], room);
    return at::cat(parts);
  }

  static torch::autograd::variable_list backward(torch::autograd::AutogradContext* context,
                                                 const torch::autograd::variable_list& gradients) {
    if (gathering_communicator == nullptr)
      throw Error("the RowGathering ended between a forward pass and its backward pass");
    const std::vector<int64_t> counts = context->saved_data["counts"].toIntVector();
    const int rank = gathering_communicator->rank();
    const at::Tensor room = room_for_ranks(gradients.front(), counts);
    const std::vector<at::Tensor> parts = filled_parts(room, counts);
    const std::vector<at::Tensor> shares = gradients.front().split_with_sizes(counts);
    // An idle rank's loss counts for nothing, and may be NaN.
    for (size_t i = 0; i < parts.size() && counts[static_cast<size_t>(rank)] > 0; ++i) parts[i].copy_(shares[i]);
    gathering_communicator->reduce_scatter(room, room[rank]);
    return {parts[static_cast<size_t>(rank)]};
  }
};

}  // namespace

struct RowGathering::Link {
  explicit Link(World& world) : own(world), declared(world) {}

  Communicator own;
  CommunicatingForward declared;
};

RowGathering::RowGathering(World& world) {
  if (gathering_world != nullptr) throw Error("a RowGathering exists already, and one serves all models");
  link_ = std::make_unique<Link>(world);
  gathering_world = &world;
  gathering_communicator = &link_->own;
}

RowGathering::~RowGathering() {
  gathering_world = nullptr;
  gathering_communicator = nullptr;
}

at::Tensor all_gather_rows(const at::Tensor& rows) {
  if (gathering_world == nullptr || gathering_world->size() == 1) return rows;
  return rows.is_complex() ? at::view_as_complex(GatherRows::apply(at::view_as_real(rows.resolve_conj())))
                           : GatherRows::apply(rows);
}

}  // namespace lockstep
