// An archive is a zip file with one top folder. That holds models/model.json, and under data/ the weights and the
// constants. The companion adds lockstep/, with the same layout for the graph of evaluation mode, less the weights;
// and there the id that the model pads with, the names of its classes, and the id of the job that it was prepared for.
// Further methods have that layout under lockstep/methods/NAME/, and a model of graphs has a graphs.json in each.
// Of a large model, the weights are in safetensors files beside it, which lockstep/linked_weights.json lists.

#include <algorithm>

#include <lockstep/models/exported/archive/complex_weights.h>
#include <lockstep/models/exported/archive/contents.h>
#include <lockstep/models/exported/archive/graph_reader.h>
#include <lockstep/models/exported/archive/narrow_weights.h>
#include <lockstep/models/exported/archive/signature.h>
#include <lockstep/models/exported/passes/portable.h>
#include <lockstep/runtime/error.h>
#include <lockstep/runtime/option_names.h>

namespace lockstep::exported {
namespace {

using Kind = Program::Input::Kind;

constexpr int known_schema = 8;
constexpr const char* use_companion = "Export it with lockstep.export, which adds a graph for evaluation";

// Those say where in Python a node came from.
void erase_metadata(Json& part) {
  if (part.is_object()) part.erase("metadata");
  if (!part.is_structured()) return;
  for (Json& inner : part) erase_metadata(inner);
}

class ArchiveReader {
 public:
  ArchiveReader(const std::filesystem::path& path, std::optional<at::ScalarType> type)
      : name_(detail::quote_path(path)), folder_(path.parent_path()), zip_(path), type_(type) {
    const std::string first = zip_.names().empty() ? "" : zip_.names().front();
    top_ = first.substr(0, first.find('/') + 1);
    if (!has("models/model.json")) {
      throw InputError(
          name_,
          " holds no exported model. Write it with lockstep.export, or torch.export.save of PyTorch 2.10 or later.");
    }
  }

  Contents read(const std::string& method) {
    const Json program = read_program("");
    const std::string listing = top_ + "data/weights/model_weights_config.json";
    if (!has("data/weights/model_weights_config.json") && !program.value("torch_version", "2.10").starts_with("2.1")) {
      throw InputError(name_, " was saved by PyTorch ", printable(program.value("torch_version", "")),
                       ", which pickles the weights. Export it again with PyTorch 2.10 or later.");
    }
    retype_.from = main_float_type(program);
    retype_.to = type_.value_or(retype_.from);
    weights_ = read_stored_tensors(zip_, listing, retype_, facts().unsupported, digest_, linked_weights());
    all_.training = bind(program, "");
    facts().versions = concat("PyTorch ", printable(program.value("torch_version", "?")), ", schema ", known_schema,
                              '.', program["schema_version"].at("minor").get<int>());
    facts().from_companion = has("lockstep/models/model.json");
    if (facts().from_companion) {
      all_.evaluation = bind(read_program("lockstep/"), "lockstep/");
    } else {
      derive_evaluation();
    }
    fit_narrow_weights(std::array{&all_.training, &all_.evaluation});
    if (has("lockstep/job")) facts().job = printable(zip_.read(top_ + "lockstep/job"));
    if (has("lockstep/pad_token")) facts().pad_token = parse_integer(zip_.read(top_ + "lockstep/pad_token"));
    if (has("lockstep/classes.json"))
      Json::parse(zip_.read(top_ + "lockstep/classes.json")).get_to(facts().class_names);
    note_operators();
    list_weights();
    list_methods();
    if (method == "forward") {
      list_interface(program, "lockstep/");
    } else {
      take_method(method);
    }
    return std::move(all_);
  }

 private:
  ExportedFacts& facts() { return all_.facts; }
  bool has(const std::string& entry) const { return std::ranges::count(zip_.names(), top_ + entry) > 0; }

  void list_methods() {
    const std::string start = top_ + "lockstep/methods/";
    constexpr std::string_view end = "/models/model.json";
    for (const std::string& entry : zip_.names()) {
      if (entry.starts_with(start) && entry.ends_with(end) && entry.size() > start.size() + end.size())
        facts().methods.push_back(entry.substr(start.size(), entry.size() - start.size() - end.size()));
    }
  }

  void take_method(const std::string& method) {
    if (std::vector<std::string> known = facts().methods; std::ranges::count(known, method) == 0) {
      known.emplace_back("forward");
      throw InputError(option("method"), ": ", unknown_name("method", method, known),
                       " Others are added by lockstep.export's `methods`.");
    }
    const std::string folder = concat("lockstep/methods/", method, '/');
    const Json program = read_program(folder);
    all_.evaluation = bind(program, folder);
    fit_narrow_weights(std::array{&all_.training, &all_.evaluation});
    all_.training = all_.evaluation;
    facts().cannot_train = concat("only forward can be trained, and not ", quote(method), ".");
    facts().gathers_rows = false;
    list_interface(program, folder);
  }

  // Export records least sizes that only its example needed, such as two graphs.
  void describe_graphs(const Json& description) {
    facts().takes_graphs = true;
    const auto lists = [&](const char* key, const Json& item) {
      return std::ranges::count(description.at(key), item) > 0;
    };
    for (Program* program : {&all_.training, &all_.evaluation}) {
      for (Program::Input& input : program->inputs) {
        for (ExportedTensor::Size& size : input.spec.sizes) size.least = size.is_fixed() ? size.least : 0;
        input.spec.has_node_rows = lists("node_inputs", input.spec.name);
        input.spec.is_target = lists("targets", input.spec.name);
      }
      for (size_t i = 0; i < program->outputs.size(); ++i)
        program->outputs[i].spec.has_node_rows = lists("node_outputs", i);
    }
  }

  TensorMap linked_weights() {
    if (!has("lockstep/linked_weights.json")) return {};
    const std::string listing = zip_.read(top_ + "lockstep/linked_weights.json");
    digest_.add(listing);
    return open_linked_weights(folder_ / "weights", listing);
  }

  Json read_program(const std::string& folder) const {
    Json program = Json::parse(zip_.read(top_ + folder + "models/model.json"));
    if (const int major = program.at("schema_version").at("major"); major != known_schema) {
      throw InputError(name_, " has version ", major, " of the export schema, and Lockstep reads version ",
                       known_schema, ". Export it with the PyTorch version that `train --version` names.");
    }
    if (has("byteorder") && zip_.read(top_ + "byteorder") != "little") throw Error("it is big-endian");
    return program;
  }

  Program::Input bind_input(const Json& program, const Json& spec, const TensorMap& constants) const {
    const auto [kind, fields] = choice_of(spec);
    if (kind == "constant_input") return {};
    if (kind == "user_input") {
      const auto [value_kind, value] = choice_of(fields.at("arg"));
      if (value_kind == "as_none") return {};
      if (value_kind != "as_tensor")
        throw InputError(name_, " has an input that is no tensor. Pass a tensor in its place, and export again.");
      return {.kind = Kind::given, .spec = describe_value(program, value.at("name"), retype_)};
    }
    if (kind != "parameter" && kind != "buffer" && kind != "tensor_constant") {
      throw InputError(name_, " needs a ", quote(kind),
                       ", which only Python has. Remove custom classes and printing, and export again.");
    }
    const std::string name = fields.at(kind + "_name");
    const bool is_weight = kind != "tensor_constant" && fields.value("persistent", true);
    const TensorMap& stored = is_weight ? weights_ : constants;
    if (!stored.contains(name)) throw Error("it lacks the values of ", quote(name));
    return {.kind = is_weight ? (kind == "parameter" ? Kind::parameter : Kind::buffer) : Kind::constant,
            .spec = {.name = name},
            .tensor = stored.at(name)};
  }

  void bind_outputs(const Json& program, Program& bound) const {
    const Json& specs = program["graph_module"]["signature"].at("output_specs");
    if (specs.size() != bound.graph.outputs.size()) throw Error("its outputs do not match its signature");
    const std::vector<std::string> names = output_names(program);
    size_t returned = 0;
    for (size_t index = 0; index < specs.size(); ++index) {
      const auto [kind, fields] = choice_of(specs[index]);
      if (kind == "user_output") {
        const std::string& name = names.at(returned++);
        if (!fields.at("arg").contains("as_tensor")) continue;
        bound.outputs.push_back(
            {.spec = describe_value(program, fields["arg"]["as_tensor"].at("name"), retype_), .index = index});
        bound.outputs.back().spec.name = name;
      } else if (kind == "buffer_mutation" || kind == "parameter_mutation") {
        const std::string name = fields.at(kind == "buffer_mutation" ? "buffer_name" : "parameter_name");
        const auto input = std::ranges::find_if(
            bound.inputs, [&](const auto& each) { return each.kind != Kind::given && each.spec.name == name; });
        if (input == bound.inputs.end() || input->kind == Kind::constant) refuse_changing_constant(name);
        input->replaced_by = index;
      } else if (kind != "user_input_mutation") {
        throw InputError(name_, " has an output of the kind ", quote(kind), ". Export the forward pass alone.");
      }
    }
  }

  Program bind(const Json& program, const std::string& folder) {
    const TensorMap constants = read_stored_tensors(zip_, top_ + folder + "data/constants/model_constants_config.json",
                                                    retype_, facts().unsupported, digest_);
    const Json& module = program.at("graph_module");
    Program bound{.graph = read_graph(module.at("graph"), retype_, facts().unsupported)};
    make_portable(bound.graph);
    for (const Json& spec : module.at("signature").at("input_specs"))
      bound.inputs.push_back(bind_input(program, spec, constants));
    if (bound.inputs.size() != bound.graph.inputs.size()) throw Error("its inputs do not match its signature");
    bind_outputs(program, bound);
    join_complex_pairs(bound, facts());
    note_uses(bound);
    bound.tap_cross_entropies();
    add_to_graph_digest(module.at("graph").at("nodes"), top_ + folder + "data/constants/");
    return bound;
  }

  void add_to_graph_digest(Json nodes, const std::string& constants) {
    erase_metadata(nodes);
    graph_digest_.add(nodes.dump());
    for (const std::string& entry : zip_.names()) {
      if (entry.starts_with(constants) && !entry.ends_with(".json") && !entry.ends_with('/'))
        graph_digest_.add(zip_.read(entry));
    }
  }

  static void note_uses(Program& bound) {
    const std::vector<InputUse> uses = uses_of_inputs(bound.graph);
    for (size_t i = 0; i < uses.size(); ++i) bound.inputs[i].use = uses[i];
  }

  void derive_evaluation() {
    if (const Node* sign = sign_of_evaluation_mode(all_.training.graph)) {
      facts().cannot_train =
          concat(name_, " was exported in evaluation mode, so ", sign->describe(),
                 " is switched off for training too. ", "Call model.train() before exporting, or use lockstep.export.");
    }
    Program& evaluation = all_.evaluation = all_.training;
    std::string obstacle = switch_to_evaluation(evaluation.graph);
    if (!obstacle.empty()) obstacle += " is random";
    evaluation.graph.plan_lifetimes();
    note_uses(evaluation);
    for (const Program::Input& input : evaluation.inputs) {
      const bool changes = input.kind == Kind::buffer && (input.use.written || input.replaced_by);
      if (changes && obstacle.empty()) obstacle = concat("it changes ", quote(input.spec.name));
    }
    if (obstacle.empty()) return;
    facts().cannot_evaluate = concat(name_, " has only a graph for training, which cannot serve for evaluation, as ",
                                     obstacle, ". ", use_companion, "; or train with no validation or test data.");
  }

  void list_weights() {
    std::vector<std::pair<at::Tensor, std::vector<std::string>>> distinct;
    for (const Program::Input& input : all_.training.inputs) {
      if ((input.kind != Kind::parameter && input.kind != Kind::buffer) || !input.tensor.defined()) continue;
      all_.weights.push_back(
          {.name = input.spec.name, .values = input.tensor, .is_parameter = input.kind == Kind::parameter});
      const auto twin =
          std::ranges::find_if(distinct, [&](const auto& each) { return each.first.is_same(input.tensor); });
      if (twin == distinct.end() && input.kind == Kind::parameter) facts().parameters += input.tensor.numel();
      (twin == distinct.end() ? distinct.emplace_back(input.tensor, std::vector<std::string>()) : *twin)
          .second.push_back(input.spec.name);
    }
    for (auto& [tensor, names] : distinct) {
      if (names.size() > 1) facts().ties.push_back(std::move(names));
    }
    for (const Program* program : {&all_.training, &all_.evaluation}) {
      for (const Program::Input& input : program->inputs) {
        const bool changes = input.use.written || input.replaced_by;
        const bool of_batch_norm = facts().has_batch_norm && (input.spec.name.ends_with("num_batches_tracked") ||
                                                              input.spec.name.find("running_") != std::string::npos);
        facts().writes_parameters |= input.kind == Kind::parameter && changes;
        facts().writes_buffers |= input.kind == Kind::buffer && changes && !of_batch_norm;
      }
    }
  }

  void list_interface(const Json& program, const std::string& folder) {
    if (has(folder + "graphs.json")) describe_graphs(Json::parse(zip_.read(top_ + folder + "graphs.json")));
    const std::vector<Program::Input>& inputs = all_.training.inputs;
    const bool whole = facts().unsupported.empty();
    for (const Program::Input& input : inputs) {
      if (input.kind != Kind::given) continue;
      ExportedTensor& listed = facts().inputs.emplace_back(input.spec);
      for (const size_t table : input.use.looked_up_in) {
        const at::Tensor& weight = inputs[table].tensor;
        if (weight.defined() && weight.dim() == 2)
          listed.vocabulary = std::max(listed.vocabulary.value_or(0), weight.size(0));
      }
      if (input.use.read || !whole || facts().takes_graphs) continue;
      facts().unsupported.push_back(
          concat("its graph never reads the input ", quote(input.spec.name), ". That happens when one tensor is ",
                 "the example for two inputs. Clone it, or leave the input out, and export again."));
    }
    for (const Program::Output& output : all_.training.outputs) facts().outputs.push_back(output.spec);
    for (const Json& spec : program["graph_module"]["signature"]["input_specs"]) {
      if (!spec.contains("constant_input")) continue;
      const auto [kind, value] = choice_of(spec["constant_input"].at("value"));
      if (kind == "as_none" || !value.is_primitive()) continue;
      facts().fixed_arguments.push_back(
          printable(concat(spec["constant_input"].at("name").get<std::string>(), " = ", value.dump())));
    }
  }

  void add_to_digest(const Operand& operand) {
    const c10::IValue& value = operand.constant;
    const bool wraps_number = value.isTensor() && value.toTensor().defined() && value.toTensor().numel() == 1;
    digest_.add(concat('%', operand.slot, ' ', wraps_number ? c10::IValue(value.toTensor().item()) : value, ';'));
    for (const Operand& item : operand.items) add_to_digest(item);
  }

  void note_operators() {
    for_each_node(all_.training.graph, [&](const Node& node) {
      facts().has_batch_norm |= is_training_batch_norm(node);
      facts().had_sync_batch_norm |= node.module_class.ends_with(".SyncBatchNorm") && is_training_batch_norm(node);
      facts().has_cross_entropy |= is_cross_entropy(node);
      facts().gathers_rows |= node.target == all_gather_target;
      digest_.add(node.target);
      for (const Operand& input : node.inputs) add_to_digest(input);
    });
    for_each_node(all_.evaluation.graph, [&](const Node& node) { facts().evaluation_is_random |= is_random(node); });
    std::vector<std::string>& problems = facts().unsupported;
    for (size_t i = problems.size(); i-- > 0;) {
      if (std::ranges::count(problems, problems[i]) > 1) problems.erase(problems.begin() + static_cast<ptrdiff_t>(i));
    }
    facts().digest = digest_.hex();
    facts().graph_digest = graph_digest_.hex();
  }

  std::string name_;
  std::filesystem::path folder_;
  detail::ZipFile zip_;
  std::optional<at::ScalarType> type_;
  std::string top_;
  Retyping retype_;
  TensorMap weights_;
  detail::Checksum digest_;
  detail::Checksum graph_digest_;
  Contents all_;
};

}  // namespace

Contents read_archive(const std::filesystem::path& path, std::optional<at::ScalarType> type,
                      const std::string& method) {
  const auto damaged = [&](std::string_view reason) {
    return InputError(detail::quote_path(path), " is not a whole exported model: ", printable(reason.substr(0, 200)),
                      ". Export it again.");
  };
  try {
    return ArchiveReader(path, type).read(method);
  } catch (const InputError&) {
    throw;
  } catch (const c10::Error& error) {
    throw damaged(error.what_without_backtrace());
  } catch (const std::exception& error) {
    throw damaged(error.what());
  }
}

}  // namespace lockstep::exported
