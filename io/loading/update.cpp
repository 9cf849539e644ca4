#include <lockstep/io/update.h>

namespace lockstep {

const at::Tensor& MicroBatch::operator[](const std::string& field) const {
  const auto found = batch.find(field);
  if (found != batch.end()) return found->second;
  std::vector<std::string> names;
  names.reserve(batch.size());
  for (const auto& [name, values] : batch) names.push_back(name);
  throw Error(unknown_name("field", field, names));
}

std::vector<uint64_t> MicroBatch::sample_seeds() const {
  std::vector<uint64_t> seeds;
  for (int64_t i = 0; i < size(); ++i) seeds.push_back(derive_seed(update_seed, Stream::sample, {position + i}));
  return seeds;
}

Update Update::pass(int64_t number) const {
  Update again = *this;
  for (MicroBatch& micro : again.micro_batches_) {
    if (number == 0) continue;
    micro.seed = derive_seed(micro.seed, Stream::pass, {number});
    micro.update_seed = derive_seed(micro.update_seed, Stream::pass, {number});
  }
  return again;
}

const MicroBatch& Update::enter(size_t at) const {
  world_->seed(micro_batches_[at].seed);
  return micro_batches_[at];
}

}  // namespace lockstep
