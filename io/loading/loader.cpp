#include <algorithm>

#include <ATen/ceil_div.h>
#include <c10/core/StreamGuard.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include <lockstep/io/loader.h>
#include <lockstep/io/loading/prefetcher.h>
#include <lockstep/runtime/activity.h>
#include <lockstep/runtime/option_names.h>
#include <lockstep/runtime/streams.h>

namespace lockstep {
namespace {

// On a stream of its own, which the loading thread waits for while the device computes on.
void copy_beside_compute(Batch& batch, c10::Stream stream) {
  const c10::StreamGuard guard(stream);
  for (auto& [name, values] : batch) values = values.to(stream.device(), values.scalar_type(), /*non_blocking=*/true);
  stream.synchronize();
}

// Makes this rank's micro-batches, update after update. It owns all it needs, as it runs on another thread.
struct BatchProducer {
  std::shared_ptr<const Dataset> data;
  LoaderOptions options;
  Sampler sampler;
  int rank = 0;
  int ranks = 1;
  int64_t batch_size = 0;
  int64_t global_batch = 0;
  int64_t updates_per_epoch = 0;
  int64_t update = 0;
  std::optional<c10::Stream> copies;  // To a GPU.
  std::vector<int64_t> order;

  std::vector<MicroBatch> operator()() {
    const int64_t epoch = update / updates_per_epoch;
    const int64_t begin = update % updates_per_epoch * global_batch;
    const int64_t samples = std::min(global_batch, sampler.samples - begin);
    if (order.empty() || begin == 0) draw_order(epoch);

    const int64_t real = at::ceil_div(samples, batch_size);
    const int64_t passes = options.equal_passes ? at::ceil_div<int64_t>(real, ranks) * ranks : real;
    std::vector<MicroBatch> mine;
    for (int64_t index = rank; rank < ranks && index < passes; index += ranks) {
      const int64_t offset = std::min(index * batch_size, samples);
      const auto first = order.begin() + begin + offset;
      MicroBatch micro{.rows = {first, first + std::min(batch_size, samples - offset)},
                       .position = begin + offset,
                       .index = index,
                       .update_samples = samples,
                       .seed = seed_of(index, begin + offset),
                       .update_seed = seed_of(-1, -1),
                       .last = index + ranks >= passes,
                       .equal_passes = options.equal_passes};
      micro.batch = fetch(micro, epoch);
      micro.on_host = micro.batch;
      if (copies) copy_beside_compute(micro.batch, *copies);
      mine.push_back(std::move(micro));
    }
    ++update;
    return mine;
  }

  // An evaluation's updates grow with the rank count, so its seeds go by position.
  uint64_t seed_of(int64_t index, int64_t position) const {
    if (options.stream == Stream::evaluation) return derive_seed(options.seed, options.stream, {options.id, position});
    return derive_seed(options.seed, options.stream, {options.id, update, index});
  }

  void draw_order(int64_t epoch) {
    order = sampler.order(derive_seed(options.seed, Stream::order, {options.id, epoch}));
    if (std::ssize(order) != sampler.samples) {
      throw Error("the sampler promised ", counted(sampler.samples, "sample"), ", but gave ", order.size());
    }
    const auto [least, greatest] = std::ranges::minmax(order);
    if (least < 0 || greatest >= data->size()) {
      throw Error("the sampler gave row ", least < 0 ? least : greatest, ", but the data has ",
                  counted(data->size(), "row"));
    }
  }

  Batch fetch(const MicroBatch& micro, int64_t epoch) const {
    // A spare pass needs the fields' shapes, so it takes a sample and cuts it away.
    const bool spare = micro.rows.empty();
    Batch batch = data->batch({.rows = spare ? std::span(order).first(1) : std::span<const int64_t>(micro.rows),
                               .position = micro.position,
                               .epoch_seed = derive_seed(options.seed, options.stream, {options.id, epoch})});
    if (spare) data->make_empty(batch);
    for (auto& [name, values] : batch) {
      if (copies && values.is_cpu()) values = values.pin_memory();
    }
    return batch;
  }
};

std::string order_name(const LoaderOptions& options) {
  if (options.sampler) return "by a sampler";
  return options.shuffle ? "shuffled" : "file order";
}

void require_positive(const std::optional<int64_t>& value, const std::string& flag) {
  constexpr int64_t most = int64_t{1} << 31;
  if (value && (*value < 1 || *value > most)) throw InputError(flag, " must be from 1 to ", most, ", but is ", *value);
}

}  // namespace

Loader::Loader(World& world, std::shared_ptr<const Dataset> data, LoaderOptions options)
    : world_(world), data_(std::move(data)), options_(std::move(options)) {
  require_positive(options_.batch_size, option("batch-size"));
  require_positive(options_.accumulate, option("accumulate"));
  require_positive(options_.global_batch, option("global-batch"));
  if (options_.accumulate && options_.global_batch) {
    throw InputError(option("accumulate"), " and ", option("global-batch"),
                     " both set the size of an update. Give one of them.");
  }
  if (!data_ || data_->size() < 1 || samples_per_epoch() < 1) throw InputError("the data set has no samples");

  plan_for(world.size());
  if (batch_size_ > global_batch_) {
    throw InputError(option("batch-size"), " ", batch_size_, " is more than ", option("global-batch"), " ",
                     global_batch_, ". Lower the first or raise the second.");
  }
}

Loader::~Loader() = default;

void Loader::plan_for(int ranks) {
  const int64_t planned = options_.main_only ? 1 : ranks;
  batch_size_ =
      options_.batch_size.value_or(options_.global_batch ? at::ceil_div(*options_.global_batch, planned) : 32);
  global_batch_ = options_.global_batch.value_or(batch_size_ * planned * options_.accumulate.value_or(1));
  if (ranks == world_.size() || !world_.forward_communicates()) return;
  const int64_t meeting = std::min(global_batch_, batch_size_ * planned);
  if (!fit_micro_batch_to(meeting)) throw InputError("the first start's ", cannot_meet(meeting));
}

// On another rank count, the micro-batch changes so that the same samples meet. False if it cannot.
bool Loader::fit_micro_batch_to(int64_t meeting) {
  if (meeting == samples_that_meet()) return true;
  if (options_.batch_size || (meeting != global_batch_ && meeting % world_.size() != 0)) return false;
  batch_size_ = at::ceil_div<int64_t>(meeting, world_.size());
  return true;
}

std::string Loader::cannot_meet(int64_t meeting) const {
  return concat("synced batch norm or all_gather covered ", counted(meeting, "sample"), ", and on ",
                counted(world_.size(), "rank"), " it would cover ", samples_that_meet(), ". Drop ",
                option("batch-size"), " and use a rank count that divides ", meeting, ".");
}

int64_t Loader::samples_per_epoch() const { return options_.sampler ? options_.sampler->samples : data_->size(); }
int64_t Loader::batch_size() const { return batch_size_; }
int64_t Loader::global_batch() const { return global_batch_; }

int64_t Loader::updates_per_epoch() const {
  // Not in the constructor, since a resume may bring a smaller global batch.
  if (options_.drop_last && samples_per_epoch() < global_batch_) {
    throw InputError(option("drop-last"), " leaves nothing of ", counted(samples_per_epoch(), "sample"),
                     " with a global batch of ", global_batch_, ". Use a smaller batch.");
  }
  return options_.drop_last ? samples_per_epoch() / global_batch_ : at::ceil_div(samples_per_epoch(), global_batch_);
}

std::function<int64_t()> Loader::updates_in(int64_t epochs) const {
  return [this, epochs] { return epochs * updates_per_epoch(); };
}

Loader::Updates Loader::epochs(int64_t count) { return {*this, count * updates_per_epoch()}; }
Loader::Updates Loader::updates(int64_t count) { return {*this, count}; }

Update Loader::next() {
  const detail::InPhase phase(detail::Phase::data);
  const int64_t per_epoch = updates_per_epoch();
  if (!prefetcher_) {
    const int ranks = options_.main_only ? 1 : world_.size();
    const int64_t ahead = at::ceil_div(options_.prefetch, at::ceil_div(global_batch_, batch_size_ * ranks));
    const auto default_sampler = options_.shuffle ? shuffled_sampler : sequential_sampler;
    if (options_.stream == Stream::training && world_.forward_communicates()) options_.equal_passes = true;
    prefetcher_ = std::make_unique<detail::Prefetcher>(
        BatchProducer{
            .data = data_,
            .options = options_,
            .sampler = options_.sampler.value_or(default_sampler(data_->size())),
            .rank = world_.rank(),
            .ranks = ranks,
            .batch_size = batch_size_,
            .global_batch = global_batch_,
            .updates_per_epoch = per_epoch,
            .update = updates_done_,
            .copies = world_.device().is_cpu() ? std::nullopt : std::optional(detail::side_stream(world_.device()))},
        ahead, world_.device());
  }
  if (options_.stream == Stream::training && options_.id == 0) detail::activity().update = updates_done_ + 1;

  std::vector<MicroBatch> mine = prefetcher_->take();
  if (const c10::Device device = world_.device(); !device.is_cpu()) {
    // Or the allocator would give their memory to the next copy while this stream still reads it.
    const c10::Stream compute = detail::current_stream(device);
    for (const MicroBatch& micro : mine) {
      for (const auto& [name, values] : micro.batch) values.record_stream(compute);
    }
  }
  Update update(world_, std::move(mine));
  update.index = updates_done_++;
  update.epoch = update.index / per_epoch;
  update.samples = std::min(global_batch_, samples_per_epoch() - (update.index % per_epoch * global_batch_));
  update.ends_epoch = updates_done_ % per_epoch == 0;
  return update;
}

// Only rank 0's values are saved, so only it reads all the data.
const std::string& Loader::fingerprint() const {
  if (!fingerprint_) fingerprint_ = world_.is_main() ? data_->fingerprint() : "";
  return *fingerprint_;
}

// Those of one round of micro-batches, if forward communicates; otherwise 0.
int64_t Loader::samples_that_meet() const {
  return world_.forward_communicates() ? std::min(global_batch_, batch_size_ * world_.size()) : 0;
}

void Loader::save(StateWriter& state) const {
  state.put("samples that meet", samples_that_meet());
  state.put("updates", updates_done_);
  state.put("batch-size", batch_size_);
  state.put("global-batch", global_batch_);
  state.put("accumulate", options_.accumulate.value_or(0));
  state.put("seed", std::to_string(options_.seed));
  state.put("order", order_name(options_));
  state.put("last update", options_.drop_last ? "dropped" : "kept");
  state.put("samples", std::to_string(samples_per_epoch()));
  state.put("data", fingerprint());
}

void Loader::load(StateReader& state) {
  state.expect("samples", std::to_string(samples_per_epoch()), "the number of training samples");
  const std::string saved = state.has("data") ? state.text("data") : "";
  state.expect("data", world_.is_main() && data_->had_fingerprint(saved) ? saved : fingerprint(),
               "the content of the training data");
  state.expect("seed", std::to_string(options_.seed), option("seed"));
  state.expect("order", order_name(options_), "the order of the samples");
  state.expect("last update", options_.drop_last ? "dropped" : "kept", "an epoch's short last update");

  const int64_t saved_batch = state.integer("batch-size");
  const int64_t saved_global = state.integer("global-batch");
  if (options_.batch_size && batch_size_ != saved_batch) state.refuse(option("batch-size"), saved_batch, batch_size_);
  // The same --accumulate on another rank count would give another global batch, so it yields to the saved one.
  const int64_t saved_accumulate = state.integer("accumulate");
  const bool other_accumulate = options_.accumulate && *options_.accumulate != saved_accumulate &&
                                *options_.accumulate * saved_batch * world_.size() != saved_global;
  if (options_.global_batch && global_batch_ != saved_global)
    state.refuse(option("global-batch"), saved_global, global_batch_);
  if (other_accumulate)
    state.refuse("the global batch", saved_global, *options_.accumulate * saved_batch * world_.size());
  const std::pair asked(std::exchange(global_batch_, saved_global), std::exchange(batch_size_, saved_batch));
  const int64_t meeting = state.has("samples that meet") ? state.integer("samples that meet") : 0;
  if (meeting > 0 && world_.forward_communicates() && !fit_micro_batch_to(meeting))
    throw InputError("cannot resume from ", quote(state.path().string()), ": its ", cannot_meet(meeting));
  if (asked != std::pair(global_batch_, batch_size_))
    world_.print("Keeping the checkpoint's global batch of ", global_batch_, " in micro-batches of ", batch_size_, ".");
  updates_done_ = state.integer("updates");
  prefetcher_.reset();
}

}  // namespace lockstep
