#include <algorithm>

#include <ATen/ops/zeros_like.h>

#include <lockstep/models/exported/rows/attention.h>
#include <lockstep/models/exported/rows/visibility.h>

namespace lockstep::exported {

Visibility::Visibility(at::Tensor mask, int64_t batch, int64_t queries, int64_t keys)
    : mask_(std::move(mask)), batch_(batch), queries_(queries), keys_(keys) {}

void Visibility::read_mask() {
  const at::Tensor mask = mask_.detach().cpu();
  at::Tensor seen = mask;
  at::Tensor unbiased = mask;
  if (mask.is_floating_point()) {
    // Where an additive mask hides all keys, the softmax still spreads its weight over them.
    seen = mask.le(hiding_level(mask.scalar_type())).logical_not();
    seen = seen.logical_or(seen.any(3, /*keepdim=*/true).logical_not());
    unbiased = mask_.requires_grad() ? at::zeros_like(seen) : mask.eq(0);
  }
  const auto with_all_keys = [&](const at::Tensor& each) {
    return each.expand({-1, -1, keys_}).contiguous().expand({batch_, queries_, keys_});
  };
  seen_ = with_all_keys(mask.size(1) == 1 ? seen.squeeze(1) : seen.any(1));
  unbiased_ = with_all_keys(mask.size(1) == 1 ? unbiased.squeeze(1) : unbiased.all(1));
}

void Visibility::look(Sight::Sample& sample) const {
  const auto line = [&](const at::Tensor& all, int64_t query) {
    return std::span(
        static_cast<const uint8_t*>(all.const_data_ptr()) + (sample.index * all.stride(0)) + (query * all.stride(1)),
        static_cast<size_t>(keys_));
  };
  std::vector<uint8_t> wanted(static_cast<size_t>(keys_));
  for (const int64_t query : sample.queries)
    std::ranges::transform(wanted, line(seen_, query), wanted.begin(), std::bit_or());
  for (int64_t key = 0; key < keys_; ++key) {
    if (wanted[static_cast<size_t>(key)] != 0) sample.keys.push_back(key);
  }
  if (sample.keys.empty()) sample.keys = {0};  // It stays hidden.

  bool all = true;
  bool causal = sample.keys.size() >= sample.queries.size();
  size_t past = sample.keys.size() - sample.queries.size();
  for (auto query = sample.queries.begin(); query != sample.queries.end() && (all || causal); ++query) {
    const auto seen = line(seen_, *query);
    const auto unbiased = line(unbiased_, *query);
    const auto first_other =
        std::ranges::find_if(sample.keys, [&](int64_t key) { return unbiased[static_cast<size_t>(key)] == 0; });
    all = all && first_other == sample.keys.end();
    causal =
        causal && std::cmp_equal(first_other - sample.keys.begin(), ++past) &&
        std::none_of(first_other, sample.keys.end(), [&](int64_t key) { return seen[static_cast<size_t>(key)] != 0; });
  }
  sample.kind = all ? Sight::Kind::all : (causal ? Sight::Kind::causal : Sight::Kind::masked);
}

std::shared_ptr<const Sight> Visibility::sight_of(const RowSet& queries) {
  if (last_ && *last_->queries == *queries) return last_;
  if (!seen_.defined()) read_mask();
  Sight sight{.queries = queries};
  for (const int64_t row : *queries) {
    if (sight.samples.empty() || sight.samples.back().index != row / queries_)
      sight.samples.push_back({.index = row / queries_});
    sight.samples.back().queries.push_back(row % queries_);
  }
  std::vector<int64_t> keys;
  for (Sight::Sample& sample : sight.samples) {
    look(sample);
    for (const int64_t key : sample.keys) keys.push_back((sample.index * keys_) + key);
  }
  sight.keys = keys == *queries ? queries : make_rows(keys);
  return last_ = std::make_shared<const Sight>(std::move(sight));
}

}  // namespace lockstep::exported
