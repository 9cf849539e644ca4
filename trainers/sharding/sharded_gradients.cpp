#include <algorithm>
#include <numeric>

#include <ATen/ceil_div.h>

#include <lockstep/runtime/huge_pages.h>
#include <lockstep/trainers/gradients/deterministic_reducer.h>
#include <lockstep/trainers/sharding/sharded_gradients.h>

namespace lockstep::detail {
namespace {

// Adding minus zero changes no bit, and adding zero would change a minus zero.
constexpr double no_gradient = -0.0;

}  // namespace

ShardedGradients::ShardedGradients(World& world, Communicator& all, ShardedWeights& sharded,
                                   const WeightSlices& weights, const OptimizerOptions& options)
    : GradientSink(weights, /*in_batches=*/false),
      world_(world),
      all_(all),
      sharded_(sharded),
      group_(sharded.group()),
      wire_(options.wire),
      reproducible_(options.reproducible),
      block_of_(slots_.size()),
      states_(sharded.trained_blocks().size()) {
  if (reproducible_) require_reproducible_world(world);
  if (!reproducible_ && !sharded.spans_world()) replicas_.emplace(world, Group::across_nodes);
  values_ = weights.make_shard();
  int64_t longest = 0;
  for (size_t index = 0; const Block& block : sharded.trained_blocks()) {
    for (const size_t parameter : block.parameters) block_of_[parameter] = index;
    longest = std::max(longest, block.length);
    ++index;
  }
  const int64_t most =
      at::round_up(1 + (2 * sharded.block_bytes() / values_.element_size()), block_alignment * world.size());
  staging_ = (reproducible_ ? all_ : group_).allocate(std::min(longest, most), values_.scalar_type());
  sharded.reducer = this;
}

ShardedGradients::~ShardedGradients() { sharded_.reducer = nullptr; }

void ShardedGradients::make_room(size_t parameter) {
  const Block& block = sharded_.trained_blocks()[block_of_[parameter]];
  const at::Tensor& whole = states_[block_of_[parameter]].whole = at::empty({block.length}, values_.options());
  for (size_t i = 0; i < block.parameters.size(); ++i) {
    const at::Tensor& weight = weights_.parameters()[block.parameters[i]].tensor();
    slots_[block.parameters[i]].gradient = whole.narrow(0, block.offsets[i], weight.numel()).view(weight.sizes());
    const int64_t next = i + 1 < block.offsets.size() ? block.offsets[i + 1] : block.length;
    if (const int64_t end = block.offsets[i] + weight.numel(); end < next) whole.slice(0, end, next).zero_();
  }
}

// A complete block waits for the meeting that the next weight calls, so that one meeting serves both.
void ShardedGradients::after_arrival(size_t parameter) {
  if (!slots_[parameter].waiting.empty() && !goes_in_pieces(block_of_[parameter])) open_slot(parameter);
  if (is_complete(weights_.layout().buckets[block_of_[parameter]]) && std::exchange(has_unannounced_, true))
    sharded_.meet();
}

void ShardedGradients::vote(std::span<uint8_t> votes, bool is_through) const {
  for (size_t block = 0; block < votes.size(); ++block) {
    const bool is_final = is_through || (is_in_backward() && is_complete(weights_.layout().buckets[block]));
    votes[block] = is_final ? (has_gradient(block) ? complete : none) : awaited;
  }
}

// A product's last bits may go by its shape, and that of a piece goes by the rank count.
bool ShardedGradients::goes_in_pieces(size_t block) const {
  constexpr int64_t least_rows = 64;  // Thinner products are slow.
  const Bucket& bucket = weights_.layout().buckets[block];
  return !reproducible_ && bucket.parameters.size() == 1 && bucket.length > longest_chunk() &&
         longest_chunk() >= least_rows * weights_.parameters()[bucket.parameters.front()].tensor().size(-1);
}

bool ShardedGradients::has_gradient(size_t block) const {
  return states_[block].whole.defined() || !slots_[weights_.layout().buckets[block].parameters.front()].waiting.empty();
}

// `begin` counts elements, so a piece may start and end within a row, or in the block's padding.
void ShardedGradients::write_piece(size_t parameter, int64_t begin, const at::Tensor& piece) const {
  const at::Tensor& weight = weights_.parameters()[parameter].tensor();
  const int64_t length = std::clamp<int64_t>(weight.numel() - begin, 0, piece.numel());
  piece.slice(0, length).zero_();
  if (length == 0) return;
  const int64_t width = weight.size(1);
  GradientSlot rows{.values = piece.new_empty({at::ceil_div((begin % width) + length, width), width}),
                    .first_row = begin / width};
  for (const WriteGradient& write : slots_[parameter].waiting) {
    write(rows);
    rows.holds_sum = true;
  }
  piece.narrow(0, 0, length).copy_(rows.values.view(-1).narrow(0, begin % width, length));
}

// Undefined if this rank has no gradient for the block.
at::Tensor ShardedGradients::take_whole(size_t block) {
  for (const size_t parameter : weights_.layout().buckets[block].parameters) {
    Slot& slot = slots_[parameter];
    if (slot.gradient.defined() && !slot.written) slot.gradient.fill_(no_gradient);
    slot.gradient.reset();
    slot.written = slot.lent = false;
  }
  return std::exchange(states_[block].whole, {});
}

// A row for each rank of the group.
at::Tensor ShardedGradients::staged(const Chunk& chunk) const {
  return staging_.narrow(0, 0, group_.size() * chunk.sum.numel()).view({group_.size(), -1});
}

void ShardedGradients::take_in() {
  if (!under_way_) return;
  const at::Tensor mine = staged(*under_way_)[group_.rank()];
  under_way_->adds ? under_way_->sum.add_(mine) : under_way_->sum.copy_(mine);
  under_way_.reset();
}

// As DeterministicReducer does: rank 0 first adds the sum so far to its own, and then all are added in rank order.
void ShardedGradients::reduce_in_order(const Chunk& chunk) {
  const at::Tensor rows = staged(chunk);
  if (chunk.adds) {
    const at::Tensor so_far = group_.rank() == 0 ? rows.new_empty(rows.sizes()) : at::Tensor();
    group_.gather(chunk.sum, so_far);
    if (world_.is_main()) rows.add_(so_far);
  }
  all_.start_reduce_scatter(rows.view(-1));
  all_.finish_started();
  if (!sharded_.spans_world()) all_.start_all_gather(rows.view(-1));
  all_.finish_started();
  chunk.sum.copy_(rows[group_.rank()]);
}

void ShardedGradients::start_reducing(std::span<const uint8_t> votes) {
  has_unannounced_ = false;
  const int64_t longest = longest_chunk();
  for (size_t block = 0; block < votes.size(); ++block) {
    if (votes[block] != complete) continue;
    const Bucket& bucket = weights_.layout().buckets[block];
    const at::Tensor whole = take_whole(block);
    const size_t first = bucket.parameters.front();
    const bool adds = std::exchange(states_[block].has_sum, true);
    for (int64_t done = 0; done < bucket.length; done += longest) {
      if (under_way_) group_.finish_started();
      take_in();
      const int64_t length = std::min(longest, bucket.length - done);
      const Chunk chunk{.sum = values_.narrow(0, bucket.begin + done, length), .adds = adds};
      if (whole.defined()) {
        staged(chunk).copy_(whole.view({group_.size(), -1}).narrow(1, done, length));
      } else if (has_gradient(block)) {
        for (int rank = 0; rank < group_.size(); ++rank)
          write_piece(first, (rank * bucket.length) + done, staged(chunk)[rank]);
      } else {
        staged(chunk).fill_(no_gradient);
      }
      if (reproducible_) {
        reduce_in_order(chunk);
      } else {
        group_.start_reduce_scatter(staged(chunk).view(-1), wire_);
        under_way_ = chunk;
      }
    }
    slots_[first].waiting.clear();
  }
}

void ShardedGradients::add_pass(const MicroBatch& micro) {
  if (!micro.last) sharded_.end_round(/*has_more=*/true);
}

void ShardedGradients::sum_over_nodes() {
  const int64_t longest = staging_.numel();
  for (int64_t done = 0; done < values_.numel(); done += longest) {
    const at::Tensor range = values_.slice(0, done, done + longest);
    replicas_->start_reduce_scatter(range, wire_);
    replicas_->start_all_gather(range);
  }
  replicas_->finish_started();
}

void ShardedGradients::finish() {
  while (sharded_.end_round()) {
  }
  for (size_t block = 0; block < states_.size(); ++block) {
    const Bucket& bucket = weights_.layout().buckets[block];
    if (!std::exchange(states_[block].has_sum, false)) values_.narrow(0, bucket.begin, bucket.length).zero_();
  }
  if (replicas_) sum_over_nodes();
}

std::optional<double> ShardedGradients::sum_of_squares() const {
  if (sharded_.is_replica()) return 0;
  if (!reproducible_) return std::nullopt;
  std::vector<double> squares(slots_.size());
  for (size_t index = 0; const Block& block : sharded_.trained_blocks()) {
    const Bucket& bucket = weights_.layout().buckets[index++];
    const at::Tensor whole = world_.is_main() ? values_.new_empty({block.length}) : at::Tensor();
    group_.gather(values_.narrow(0, bucket.begin, bucket.length), whole);
    for (size_t i = 0; whole.defined() && i < block.parameters.size(); ++i) {
      const size_t parameter = block.parameters[i];
      squares[parameter] =
          squares_of(whole.narrow(0, block.offsets[i], weights_.parameters()[parameter].tensor().numel()));
    }
  }
  return std::accumulate(squares.begin(), squares.end(), 0.0);
}

}  // namespace lockstep::detail
