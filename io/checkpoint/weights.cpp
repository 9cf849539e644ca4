#include <algorithm>
#include <set>

#include <nlohmann/json.hpp>

#include <lockstep/collectives/communicator.h>
#include <lockstep/collectives/ranks.h>
#include <lockstep/io/checkpoint/checkpoint_folder.h>
#include <lockstep/io/checkpoint/hub_weights.h>
#include <lockstep/io/files.h>
#include <lockstep/io/files/tensor_types.h>
#include <lockstep/io/hollow_tensor.h>
#include <lockstep/io/weights.h>
#include <lockstep/runtime/option_names.h>

namespace lockstep {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(LoadReport, loaded, missing, unexpected, other_shape)

namespace {

std::string listed(const std::vector<std::string>& names) {
  constexpr size_t most = 8;
  std::vector<std::string> shown;
  for (size_t i = 0; i < std::min(most, names.size()); ++i) shown.push_back(printable(names[i]));
  return concat(join(shown), names.size() > most ? concat(" and ", names.size() - most, " more") : "");
}

TensorMap without_prefixes(const TensorMap& stored, const TensorMap& model, const LoadOptions& options) {
  std::vector<std::string> prefixes{options.strip_prefix};
  if (options.partial) prefixes.insert(prefixes.end(), {"module.", "_orig_mod.", "module."});
  TensorMap renamed;
  for (const auto& [original, values] : stored) {
    std::string name = original;
    for (const std::string& prefix : prefixes) {
      if (!model.contains(name) && name.starts_with(prefix)) name.erase(0, prefix.size());
    }
    if (!renamed.emplace(name, values).second) {
      throw InputError("two tensors of the file are both ", quote(name), " once their prefix is taken off");
    }
  }
  return renamed;
}

LoadReport match(const TensorMap& stored, const TensorMap& model) {
  LoadReport report;
  for (const auto& [name, values] : stored) {
    const auto target = model.find(name);
    if (target == model.end()) {
      report.unexpected.push_back(name);
    } else if (target->second.sizes() != values.sizes()) {
      report.other_shape.push_back(concat(name, ' ', values.sizes(), " for ", target->second.sizes()));
    } else {
      report.loaded.push_back(name);
    }
  }
  for (const auto& entry : model) {
    // Files often hold a tied weight under only one of its names.
    const auto is_twin = [&](const std::string& name) { return tied(model.at(name), entry.second); };
    if (!stored.contains(entry.first) && std::ranges::none_of(report.loaded, is_twin))
      report.missing.push_back(entry.first);
  }
  return report;
}

// `readable` is the model as rank 0 can read it. `stored` gets the file's tensors, under the model's names.
LoadReport plan_load(const TensorMap& model, const TensorMap& readable, const std::filesystem::path& source,
                     const LoadOptions& options, TensorMap& stored) {
  const NamedTensorFile file = detail::open_weights(source);
  const std::optional<std::filesystem::path> hub_file = detail::find_hub_weights(source);
  stored = without_prefixes(file.tensors, model, options);
  if (hub_file) stored = detail::with_models_names(stored, model);
  LoadReport report = match(stored, model);
  if (hub_file && detail::is_adapter(*hub_file))
    std::erase_if(report.missing, [&](const std::string& name) { return !model.at(name).requires_grad(); });
  if (const auto omitted = file.metadata.find(omitted_weights_key); omitted != file.metadata.end()) {
    if (omitted->second == digest_of(readable, {report.missing.begin(), report.missing.end()})) report.missing.clear();
    if (!report.missing.empty() && !options.partial) {
      throw InputError(detail::quote_path(source), " has only the weights that were trained, and belongs to other ",
                       "frozen weights than this model has. Use the archive that it was trained with.");
    }
  }
  const bool exact = report.missing.empty() && report.unexpected.empty() && report.other_shape.empty();
  if (report.loaded.empty() || (!options.partial && !exact)) {
    throw InputError(
        detail::quote_path(source), " does not fit the model: ", report.summary(), ". Check the model's options",
        options.partial ? " and the prefix." : concat(", or load what fits with ", option("init-partial"), "."));
  }
  return report;
}

// `source` is defined on rank 0.
void load_sharded(World& world, const at::Tensor& source, const at::Tensor& target) {
  at::Tensor values;
  on_main(world, [&] { values = detail::read_values(source).to(target.scalar_type()); });
  if (!world.is_main()) values = at::empty(target.sizes(), target.scalar_type());
  host_communicator(world).broadcast(values);
  const Piece mine = detail::own_piece(target);
  mine.values.copy_(detail::read_range(values, mine.offset, mine.values.numel()));
}

void read_unread(const TensorMap& tensors) {
  for (const auto& [name, tensor] : tensors) {
    if (detail::is_unread(tensor)) tensor.set_data(detail::read_values(tensor));
  }
}

at::Tensor unread_from_checkpoint(const std::shared_ptr<const detail::StoredCheckpoint>& checkpoint,
                                  const std::string& name) {
  const detail::StoredTensor& stored = checkpoint->manifest.tensors.at(name);
  const auto read = [checkpoint, name](int64_t begin, int64_t count) {
    return detail::read_stored_tensor(checkpoint->path, checkpoint->manifest, name).view(-1).narrow(0, begin, count);
  };
  return detail::unread_tensor(stored.sizes, detail::tensor_type_named(stored.type).type, read);
}

void require_same_model(World& world, const TensorMap& tensors) {
  std::string outline;
  for (const auto& [name, tensor] : tensors) {
    outline += concat(printable(name), ' ', tensor.scalar_type(), tensor.sizes(),
                      tensor.requires_grad() ? "" : " frozen", '\n');
  }
  const std::vector<std::string> here = split(outline, '\n');
  const std::vector<std::string> on_main = split(broadcast_bytes(world, outline), '\n');
  const auto [mine, theirs] = std::ranges::mismatch(here, on_main);
  if (here != on_main) {
    throw Error("the ranks built different models: this one has ", quote(mine == here.end() ? "" : *mine),
                " where rank 0 has ", quote(theirs == on_main.end() ? "" : *theirs));
  }
}

// They are most of a model that is fine-tuned, and the ranks have usually read them from one file.
std::set<std::string> frozen_and_same_everywhere(World& world, const Weights& weights) {
  std::set<std::string> frozen = weights.frozen();
  if (frozen.empty()) return {};
  detail::Checksum checksum;
  for (const auto& [name, tensor] : weights.parameters) {
    if (!frozen.contains(name) || detail::is_sharded(tensor)) continue;
    const at::Tensor plain = tensor.cpu().contiguous();
    checksum.add(plain.const_data_ptr(), plain.nbytes());
  }
  const std::vector<std::string> all = gather_bytes(world, checksum.hex());
  if (std::ranges::count(all, checksum.hex()) < world.size()) frozen.clear();
  return frozen;
}

}  // namespace

void Weights::add(const std::string& name, const Weights& other) {
  const std::string prefix = name.empty() ? "" : name + '.';
  for (const auto& [key, tensor] : other.parameters) parameters.emplace_back(prefix + key, tensor);
  for (const auto& [key, tensor] : other.buffers) buffers.emplace_back(prefix + key, tensor);
}

TensorMap Weights::all() const {
  TensorMap tensors;
  for (const NamedTensors* list : {&parameters, &buffers}) {
    for (const auto& [name, tensor] : *list) {
      if (!tensor.defined()) throw Error("the weight ", quote(name), " is undefined");
      if (!tensors.emplace(name, tensor).second) throw Error("two weights are named ", quote(name));
    }
  }
  return tensors;
}

std::set<std::string> Weights::frozen() const {
  std::set<std::pair<const void*, int64_t>> trained;
  for (const auto& [name, tensor] : parameters) {
    if (tensor.requires_grad()) trained.insert(detail::address_of(tensor));
  }
  std::set<std::string> names;
  for (const auto& [name, tensor] : parameters) {
    if (!trained.contains(detail::address_of(tensor))) names.insert(name);
  }
  return names;
}

std::string digest_of(const TensorMap& tensors, const std::set<std::string>& names) {
  detail::Checksum checksum;
  for (const std::string& name : names) {
    checksum.add(name);
    detail::read_in_pieces(tensors.at(name), [&](const at::Tensor& piece) {
      const at::Tensor values = piece.to(at::kFloat);
      checksum.add(values.const_data_ptr(), values.nbytes());
    });
  }
  return checksum.hex();
}

TensorMap Weights::mapped(const std::function<at::Tensor(const at::Tensor&)>& convert) const {
  TensorMap converted;
  std::map<std::pair<const void*, int64_t>, std::pair<at::Tensor, at::Tensor>> seen;
  for (const auto& [name, tensor] : all()) {
    auto& [original, result] = seen[detail::address_of(tensor)];
    if (!original.defined() || !tied(original, tensor)) {
      original = tensor;
      const Piece mine = detail::own_piece(tensor);
      result = convert(mine.values);
      if (detail::is_sharded(tensor))
        result = detail::sharded_tensor(tensor.sizes(), {mine.offset, result}, detail::is_replica(tensor));
    }
    converted[name] = result;
  }
  return converted;
}

bool tied(const at::Tensor& first, const at::Tensor& second) {
  return first.is_same(second) || (first.numel() > 0 && detail::address_of(first) == detail::address_of(second) &&
                                   first.sizes() == second.sizes() && first.strides() == second.strides());
}

void replicate(World& world, const Weights& weights) {
  const TensorMap tensors = weights.all();
  require_same_model(world, tensors);
  read_unread(tensors);
  const auto in_step = world.size() > 1 ? frozen_and_same_everywhere(world, weights) : std::set<std::string>();
  for (const auto& [name, tensor] : tensors) {
    if (world.size() == 1 || in_step.contains(name) || detail::is_sharded(tensor)) continue;
    const at::Tensor plain = tensor.detach().cpu().contiguous();
    host_communicator(world).broadcast(plain);
    if (plain.const_data_ptr() != tensor.const_data_ptr()) tensor.detach().copy_(plain);
  }
  for (const auto& [name, moved] :
       weights.mapped([&](const at::Tensor& tensor) { return tensor.to(world.device()); })) {
    if (tensors.at(name).device() != world.device()) tensors.at(name).set_data(moved);
  }
}

std::string LoadReport::summary() const {
  std::string text = concat(counted(std::ssize(loaded), "tensor"), " matched");
  if (!missing.empty()) text += concat("; missing: ", listed(missing));
  if (!unexpected.empty()) text += concat("; unexpected: ", listed(unexpected));
  if (!other_shape.empty()) text += concat("; of another shape: ", listed(other_shape));
  return text;
}

void save_weights(World& world, const Weights& weights, const std::filesystem::path& file) {
  const SlowPhase phase("saving weights");
  detail::on_main_with_whole(world, weights.all(), [&](const TensorMap& whole) {
    write_safetensors(file, {.tensors = whole});
    return std::string();
  });
}

LoadReport load_weights(World& world, const Weights& weights, const std::filesystem::path& source,
                        const LoadOptions& options) {
  const SlowPhase phase("loading weights");
  world.barrier();  // Ranks that share weights may still be reading them.
  const TensorMap model = weights.all();
  read_unread(model);
  TensorMap stored;
  LoadReport report = nlohmann::json::parse(detail::on_main_with_whole(world, model, [&](const TensorMap& readable) {
    const LoadReport planned = plan_load(model, readable, source, options, stored);
    for (const std::string& name : planned.loaded) {
      if (!detail::is_sharded(model.at(name))) model.at(name).detach().copy_(detail::read_values(stored.at(name)));
    }
    return nlohmann::json(planned).dump();
  }));
  for (const std::string& name : report.loaded) {
    if (detail::is_sharded(model.at(name))) load_sharded(world, stored[name], model.at(name));
  }
  replicate(world, weights);
  world.barrier();
  return report;
}

NamedTensorFile read_weights(const std::filesystem::path& source, const std::string& section) {
  NamedTensorFile content = detail::open_weights(source, section);
  read_unread(content.tensors);
  return content;
}

NamedTensorFile detail::open_weights(const std::filesystem::path& source, const std::string& section) {
  if (const auto file = find_hub_weights(source)) return open_hub_weights(*file);
  if (!std::filesystem::is_directory(source)) return open_safetensors(source);
  const auto checkpoint = std::make_shared<const StoredCheckpoint>(locate_checkpoint(source));
  const auto& [path, manifest] = *checkpoint;
  NamedTensorFile content;
  std::set<std::string> sections;
  for (const auto& [name, stored] : manifest.tensors) {
    sections.insert(name.substr(0, name.rfind('/')));
    if (name.starts_with(section + '/')) {
      content.tensors[name.substr(section.size() + 1)] = unread_from_checkpoint(checkpoint, name);
    }
  }
  if (content.tensors.empty()) {
    throw InputError(detail::quote_path(path), ": ", unknown_name("part", section, {sections.begin(), sections.end()}));
  }
  // The best model has no copy of constant weights.
  for (const auto& [name, stored] : manifest.tensors) {
    if (section == "best/model" && name.starts_with("model/") && !manifest.tensors.contains("best/" + name))
      content.tensors[name.substr(name.find('/') + 1)] = unread_from_checkpoint(checkpoint, name);
  }
  constexpr std::string_view metadata = "trainer/metadata/";
  for (const auto& [name, value] : manifest.values) {
    const auto* text = std::get_if<std::string>(&value);
    if (text != nullptr && name.starts_with(metadata)) content.metadata[name.substr(metadata.size())] = *text;
  }
  return content;
}

}  // namespace lockstep
