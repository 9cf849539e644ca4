#include <algorithm>
#include <cstring>

#include <lockstep/collectives/gather.h>
#include <lockstep/collectives/ranks.h>

namespace lockstep {
namespace {

// On the wire: position, type, dimension count and sizes as 64-bit words, then the values.
std::string pack(const std::vector<Rows>& blocks) {
  std::string bytes;
  for (const Rows& block : blocks) {
    const at::Tensor values = block.values.detach().cpu().contiguous();
    std::vector<int64_t> header{block.position, static_cast<int64_t>(values.scalar_type()), values.dim()};
    header.insert(header.end(), values.sizes().begin(), values.sizes().end());
    bytes.append(reinterpret_cast<const char*>(header.data()), header.size() * sizeof(int64_t));
    bytes.append(static_cast<const char*>(values.const_data_ptr()), values.nbytes());
  }
  return bytes;
}

void unpack(std::string_view bytes, std::vector<Rows>& blocks) {
  const auto take = [&](void* into, size_t count) {
    if (count > 0) std::memcpy(into, bytes.data(), count);
    bytes.remove_prefix(count);
  };
  while (!bytes.empty()) {
    std::array<int64_t, 3> header{};
    take(header.data(), sizeof header);
    const auto [position, type, dimensions] = header;
    std::vector<int64_t> sizes(static_cast<size_t>(dimensions));
    take(sizes.data(), sizes.size() * sizeof(int64_t));
    const at::Tensor values = at::empty(sizes, static_cast<at::ScalarType>(type));
    take(values.data_ptr(), values.nbytes());
    if (values.size(0) > 0) blocks.push_back({.position = position, .values = values});
  }
}

std::vector<Rows> gather_in_order(World& world, const std::vector<Rows>& mine, std::optional<int> root) {
  // Rows that no other rank needs are not copied.
  const bool stay_here = world.size() == 1 || root == world.rank();
  std::vector<Rows> blocks;
  for (const auto& [position, values] : mine) {
    if (!values.defined() || values.dim() == 0)
      throw Error("gather_for_metrics needs one row for each sample, but got a scalar or nothing");
    if (stay_here && values.size(0) > 0) blocks.push_back({.position = position, .values = values.detach().cpu()});
  }
  for (std::string& bytes : gather_bytes(world, stay_here ? "" : pack(mine), root))
    unpack(std::exchange(bytes, {}), blocks);
  std::ranges::sort(blocks, {}, &Rows::position);
  for (size_t i = 1; i < blocks.size(); ++i) {
    if (blocks[i].position < blocks[i - 1].position + blocks[i - 1].values.size(0)) {
      throw Error("gather_for_metrics got sample ", blocks[i].position,
                  " twice. Give each block of rows the position of its micro-batch, and one row for each sample.");
    }
  }
  return blocks;
}

}  // namespace

at::Tensor gather_for_metrics(World& world, const std::vector<Rows>& mine, const GatherOptions& options) {
  const std::vector<Rows> blocks = gather_in_order(world, mine, options.root);
  if (blocks.empty()) return {};
  const at::Tensor& first = blocks.front().values;
  std::vector<int64_t> sizes(first.sizes().size(), 0);
  for (const auto& [position, values] : blocks) {
    if (values.dim() != first.dim() || values.scalar_type() != first.scalar_type()) {
      throw Error("gather_for_metrics cannot join ", first.scalar_type(), first.sizes(), " with ", values.scalar_type(),
                  values.sizes(), " at sample ", position, ". Use gather_ragged.");
    }
    sizes[0] += values.size(0);
    for (size_t d = 1; d < sizes.size(); ++d) sizes[d] = std::max(sizes[d], values.sizes()[d]);
  }

  const at::Tensor joined = at::empty(sizes, first.options());
  int64_t row = 0;
  for (const auto& [position, values] : blocks) {
    at::Tensor place = joined.narrow(0, row, values.size(0));
    if (place.sizes() != values.sizes()) place.fill_(options.padding);
    for (int64_t d = 1; d < values.dim(); ++d) place = place.narrow(d, 0, values.size(d));
    place.copy_(values);
    row += values.size(0);
  }
  return joined;
}

std::vector<at::Tensor> gather_ragged(World& world, const std::vector<Rows>& mine) {
  std::vector<at::Tensor> rows;
  for (const Rows& block : gather_in_order(world, mine, std::nullopt)) {
    for (const at::Tensor& row : block.values.clone().unbind(0)) rows.push_back(row);
  }
  return rows;
}

}  // namespace lockstep
