#include <ATen/ceil_div.h>

#include <lockstep/trainers/parameters/flat_weights.h>

namespace lockstep::detail {
namespace {

Layout lay_out(const std::vector<Parameter>& parameters, int64_t bucket_bytes, const Communicator& communicator) {
  std::vector<int64_t> sizes;
  sizes.reserve(parameters.size());
  for (const Parameter& parameter : parameters) sizes.push_back(parameter.tensor().numel());
  return {sizes, bucket_bytes / parameters.front().tensor().element_size(), communicator.rank(), communicator.size()};
}

}  // namespace

int64_t usual_bucket_bytes(const std::vector<Parameter>& parameters, bool on_gpu) {
  constexpr int64_t least = int64_t{8} << 20;
  constexpr int64_t most = int64_t{256} << 20;
  if (!on_gpu) return least;
  int64_t bytes = 0;
  for (const Parameter& parameter : parameters)
    bytes += at::round_up(parameter.tensor().numel(), Layout::alignment) * parameter.tensor().element_size();
  const int64_t buckets = std::max(std::clamp<int64_t>(bytes / least, 1, 4), at::ceil_div(bytes, most));
  return at::round_up<int64_t>(at::ceil_div(bytes, buckets), sizeof(double));
}

FlatWeights::FlatWeights(Communicator& communicator, const std::vector<Parameter>& parameters, int64_t bucket_bytes,
                         Copies copies)
    : WeightStore(parameters, lay_out(parameters, bucket_bytes, communicator)),
      communicator_(communicator),
      shared_(copies == Copies::per_node) {
  values_ = communicator.allocate(layout_.total, parameters_.front().tensor().scalar_type(), copies);
  for (size_t parameter = 0; parameter < parameters_.size(); ++parameter) {
    places_.push_back(view_in(values_, parameter).copy_(parameters_[parameter].tensor().detach()));
    bind(parameter);
  }
  communicator.barrier();
}

FlatWeights::~FlatWeights() {
  if (!shared_ || std::uncaught_exceptions() > 0) return;
  for (const Parameter& parameter : parameters_) {
    const at::Tensor own = parameter.tensor().detach().clone();
    for (const at::Tensor& leaf : parameter.leaves) leaf.set_data(own);
  }
}

// set_data keeps each parameter's own version counter, which views of the buffer would share.
void FlatWeights::bind(size_t parameter) const {
  for (const at::Tensor& leaf : parameters_[parameter].leaves) leaf.set_data(places_[parameter]);
}

at::Tensor FlatWeights::view_in(const at::Tensor& flat, size_t parameter) const {
  const at::Tensor& tensor = parameters_[parameter].tensor();
  return flat.narrow(0, layout_.offsets[parameter], tensor.numel()).view(tensor.sizes());
}

std::vector<at::Tensor> FlatWeights::tensors_of(const at::Tensor& shard) const {
  const at::Tensor whole = at::empty({layout_.total}, shard.options());
  for (const Bucket& bucket : layout_.buckets) {
    communicator_.all_gather(shard.narrow(0, bucket.begin / layout_.ranks, bucket.length / layout_.ranks),
                             whole.narrow(0, bucket.begin, bucket.length));
  }
  std::vector<at::Tensor> tensors;
  for (size_t i = 0; i < parameters_.size(); ++i) tensors.push_back(view_in(whole, i));
  return tensors;
}

void FlatWeights::even_out() {
  if (!shared_) communicator_.broadcast(values_);
}

void FlatWeights::reclaim() {
  for (size_t parameter = 0; parameter < parameters_.size(); ++parameter) {
    const at::Tensor& place = places_[parameter];
    for (const at::Tensor& leaf : parameters_[parameter].leaves) {
      if (leaf.const_data_ptr() == place.const_data_ptr() || leaf.numel() == 0) continue;
      if (shared_ || leaf.sizes() != place.sizes() || leaf.dtype() != place.dtype() ||
          leaf.device() != place.device()) {
        throw Error(quote(parameters_[parameter].name()),
                    " was replaced after its optimizer was made. Convert the "
                    "model first, and do not use share_weights with a model that changes its own weights.");
      }
      place.copy_(leaf.detach());
      bind(parameter);
    }
  }
}

}  // namespace lockstep::detail
