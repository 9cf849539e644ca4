#include <ATen/ceil_div.h>

#include <lockstep/trainers/sharding/blocks.h>

namespace lockstep::detail {

std::vector<Block> plan_blocks(const std::vector<Parameter>& parameters, int64_t block_bytes, int ranks) {
  std::vector<Block> blocks;
  std::map<std::pair<at::ScalarType, bool>, size_t> newest;
  for (size_t i = 0; i < parameters.size(); ++i) {
    const at::Tensor& tensor = parameters[i].tensor();
    const bool is_vector = tensor.dim() < 2;
    const auto [open, is_first] = newest.try_emplace({tensor.scalar_type(), is_vector}, blocks.size());
    if (is_first ||
        (!is_vector && (blocks[open->second].length + tensor.numel()) * tensor.element_size() > block_bytes)) {
      open->second = blocks.size();
      blocks.push_back({.type = tensor.scalar_type(), .holds_vectors = is_vector});
    }
    Block& block = blocks[open->second];
    block.parameters.push_back(i);
    block.offsets.push_back(block.length);
    block.length = at::round_up(block.length + tensor.numel(), block_alignment);
  }
  for (Block& block : blocks) block.length = at::round_up(std::max<int64_t>(block.length, 1), block_alignment * ranks);
  return blocks;
}

}  // namespace lockstep::detail
