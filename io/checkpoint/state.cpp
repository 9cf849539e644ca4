#include <lockstep/collectives/communicator.h>
#include <lockstep/collectives/ranks.h>
#include <lockstep/io/checkpoint/checkpoint_folder.h>
#include <lockstep/io/checkpoint/snapshot.h>
#include <lockstep/io/files/encoding.h>
#include <lockstep/io/files/tensor_types.h>
#include <lockstep/io/hollow_tensor.h>
#include <lockstep/io/state.h>
#include <lockstep/runtime/huge_pages.h>
#include <lockstep/runtime/option_names.h>

namespace lockstep {
namespace {

void put_value(detail::Snapshot& snapshot, const std::string& name, detail::Value value) {
  if (!snapshot.manifest.values.emplace(name, std::move(value)).second) {
    throw Error("the checkpoint already has a value named ", quote(name));
  }
}

at::Tensor memory_for(detail::Snapshot& snapshot, const std::string& name, at::IntArrayRef sizes, at::ScalarType type,
                      bool pinned) {
  const std::vector<Piece>& used = snapshot.used_pieces[name];
  const size_t index = snapshot.pieces[name].size();
  if (index < used.size() && used[index].values.sizes() == sizes && used[index].values.scalar_type() == type) {
    return used[index].values;
  }
  at::Tensor fresh = at::empty(sizes, at::TensorOptions(type).pinned_memory(pinned));
  if (!pinned) detail::prefer_huge_pages(fresh.data_ptr(), fresh.nbytes());
  return fresh;
}

std::vector<Piece> pieces_to_save(const at::Tensor& tensor, int rank) {
  const bool saves = detail::is_sharded(tensor) ? !detail::is_replica(tensor) : rank == 0;
  return saves ? std::vector{detail::own_piece(tensor)} : std::vector<Piece>();
}

template <class Type>
Type value_of(const StateReader& reader, const detail::Manifest& manifest, const std::string& name) {
  const auto found = manifest.values.find(name);
  if (found == manifest.values.end()) reader.refuse_because(concat("it has no ", quote(name)));
  if (const auto* value = std::get_if<Type>(&found->second)) return *value;
  reader.refuse_because(concat(quote(name), " was saved as another type"));
}

}  // namespace

void detail::Snapshot::start_copies() {
  const c10::Stream copies = side_stream(device);
  StreamPoint(current_stream(device)).precede(copies);
  const c10::StreamGuard guard(copies);
  for (const Staged& each : staged) each.on_host.copy_(each.on_device, /*non_blocking=*/true);
  on_host.emplace(copies);
}

void detail::Snapshot::finish_copies() {
  if (on_host) on_host->wait();
  staged.clear();
}

void StateWriter::put_integer(const std::string& name, int64_t value) { put_value(*snapshot_, prefix_ + name, value); }

void StateWriter::put(const std::string& name, double value) { put_value(*snapshot_, prefix_ + name, value); }

void StateWriter::put(const std::string& name, const std::string& value) {
  if (!detail::is_utf8(value)) throw Error(quote(prefix_ + name), " is not UTF-8 text; save it as a tensor of bytes");
  put_value(*snapshot_, prefix_ + name, value);
}

void StateWriter::put(const std::string& name, const at::Tensor& value) {
  if (detail::is_sharded(value)) {
    put_sharded(name, value.sizes(), value.scalar_type(), pieces_to_save(value, snapshot_->rank));
  } else if (snapshot_->rank == 0) {
    put_pieces(name, value.sizes(), value.scalar_type(), {{.values = value}}, Copy::yes);
  }
}

void StateWriter::put_replicated(const std::string& name, const at::Tensor& value) {
  constexpr size_t worth_sharing_bytes = size_t{64} << 10U;
  if (detail::is_sharded(value) || value.nbytes() < worth_sharing_bytes * static_cast<size_t>(snapshot_->ranks)) {
    put(name, value);
    return;
  }
  const int64_t begin = value.numel() * snapshot_->rank / snapshot_->ranks;
  const int64_t end = value.numel() * (snapshot_->rank + 1) / snapshot_->ranks;
  put_sharded(name, value.sizes(), value.scalar_type(),
              {{.offset = begin, .values = value.detach().reshape(-1).slice(0, begin, end)}});
}

void StateWriter::put_constant(const std::string& name, const at::Tensor& value) {
  put_pieces(name, value.sizes(), value.scalar_type(), pieces_to_save(value, snapshot_->rank), Copy::no);
  snapshot_->constants.insert(prefix_ + name);
}

void StateWriter::put_sharded(const std::string& name, at::IntArrayRef sizes, at::ScalarType type,
                              const std::vector<Piece>& mine) {
  put_pieces(name, sizes, type, mine, snapshot_->blocks ? Copy::no : Copy::yes);
}

void StateWriter::put_pieces(const std::string& name, at::IntArrayRef sizes, at::ScalarType type,
                             const std::vector<Piece>& mine, Copy copies) {
  const std::string full_name = prefix_ + name;
  const detail::StoredTensor stored{.type = std::string(detail::tensor_type(type).name), .sizes = sizes.vec()};
  if (!snapshot_->manifest.tensors.emplace(full_name, stored).second) {
    throw Error("the checkpoint already has a tensor named ", quote(full_name));
  }
  for (const auto& [offset, values] : mine) {
    if (values.numel() == 0) continue;
    if (copies == Copy::no) {
      snapshot_->pieces[full_name].push_back({.offset = offset, .values = values.detach().to(type).contiguous()});
      continue;
    }
    const bool queued = !values.is_cpu() && values.device() == snapshot_->device;
    const at::Tensor copy = memory_for(*snapshot_, full_name, values.sizes(), type, queued);
    snapshot_->pieces[full_name].push_back({.offset = offset, .values = copy});
    if (const auto bytes = static_cast<int64_t>(values.nbytes()); queued && bytes <= snapshot_->spare_device_bytes) {
      snapshot_->spare_device_bytes -= bytes;
      snapshot_->staged.push_back({.on_device = values.detach().clone(at::MemoryFormat::Contiguous), .on_host = copy});
    } else {
      copy.copy_(values.detach(), /*non_blocking=*/queued);
    }
  }
}

void StateWriter::put_part(const std::string& name, const Stateful& part) const {
  StateWriter own = section(name);
  part.save(own);
}

void StateReader::read_part(const std::string& name, Stateful& part) const {
  StateReader own = section(name);
  part.load(own);
}

const std::filesystem::path& StateReader::path() const { return checkpoint_->path; }

bool StateReader::has(const std::string& name) const {
  const detail::Manifest& manifest = checkpoint_->manifest;
  return manifest.values.contains(prefix_ + name) || manifest.tensors.contains(prefix_ + name);
}

std::vector<std::string> StateReader::tensor_names() const {
  std::vector<std::string> names;
  for (const auto& [name, stored] : checkpoint_->manifest.tensors) {
    if (name.starts_with(prefix_)) names.push_back(name.substr(prefix_.size()));
  }
  return names;
}

int64_t StateReader::integer(const std::string& name) const {
  return value_of<int64_t>(*this, checkpoint_->manifest, prefix_ + name);
}

double StateReader::number(const std::string& name) const {
  return value_of<double>(*this, checkpoint_->manifest, prefix_ + name);
}

std::string StateReader::text(const std::string& name) const {
  return value_of<std::string>(*this, checkpoint_->manifest, prefix_ + name);
}

at::Tensor StateReader::tensor(const std::string& name) const {
  const auto found = checkpoint_->manifest.tensors.find(prefix_ + name);
  if (found == checkpoint_->manifest.tensors.end()) refuse_because(concat("it has no ", quote(prefix_ + name)));
  World& world = checkpoint_->world;
  const at::Tensor values = world.is_main()
                                ? detail::read_stored_tensor(checkpoint_->path, checkpoint_->manifest, found->first)
                                : at::empty(found->second.sizes, detail::tensor_type_named(found->second.type).type);
  host_communicator(world).broadcast(values);
  return values;
}

at::Tensor StateReader::tensor_like(const std::string& name, at::IntArrayRef sizes, at::ScalarType type) const {
  at::Tensor values = tensor(name);
  if (values.sizes() != sizes) refuse(concat("the shape of ", quote(prefix_ + name)), values.sizes(), sizes);
  if (values.scalar_type() != type) {
    refuse(concat("the type of ", quote(prefix_ + name)), detail::tensor_type(values.scalar_type()).name,
           detail::tensor_type(type).name);
  }
  return values;
}

void StateReader::read_into(const std::string& name, const at::Tensor& target) const {
  if (detail::is_sharded(target)) {
    read_sharded(name, target.sizes(), target.scalar_type(), {detail::own_piece(target)});
  } else {
    target.detach().copy_(tensor_like(name, target.sizes(), target.scalar_type()));
  }
}

void StateReader::read_sharded(const std::string& name, at::IntArrayRef sizes, at::ScalarType type,
                               const std::vector<Piece>& mine) const {
  const at::Tensor whole = tensor_like(name, sizes, type).view(-1);
  for (const auto& [offset, values] : mine) values.copy_(whole.narrow(0, offset, values.numel()));
}

void StateReader::afterwards(std::function<void()> action) const {
  checkpoint_->afterwards.push_back(std::move(action));
}

void StateReader::expect(const std::string& name, const std::string& now, const std::string& what) const {
  const std::string saved = has(name) ? text(name) : "";
  const std::string current = broadcast_bytes(checkpoint_->world, now);
  if (saved != current) refuse(what, saved.empty() ? "not set" : saved, current.empty() ? "not set" : current);
}

void StateReader::refuse_because(const std::string& difference) const {
  throw InputError("cannot resume from ", quote(checkpoint_->path.string()), ": ", difference,
                   ". Go back to what the run had, or start a new run in another ", option("output"), " folder.");
}

}  // namespace lockstep
