#include <algorithm>
#include <set>

#include <ATen/ops/zeros_like.h>

#include <lockstep/io/record.h>
#include <lockstep/models/exported/model/graph_wiring.h>
#include <lockstep/models/supervised_task.h>
#include <lockstep/models/wiring.h>
#include <lockstep/runtime/option_names.h>

namespace lockstep {
namespace {

using Tensors = std::vector<ExportedTensor>;

bool is_scalar(const ExportedTensor& tensor) { return tensor.sizes.empty() && at::isFloatingType(tensor.type); }

bool is_complex(const ExportedTensor& tensor) { return at::isComplexType(tensor.type); }

at::Tensor as_real(const at::Tensor& values) {
  return values.is_complex() ? at::view_as_real(values.resolve_conj()) : values;
}

std::vector<int64_t> without_ones(at::IntArrayRef sizes) {
  std::vector<int64_t> rest = sizes.vec();
  std::erase(rest, 1);
  return rest;
}

template <class Test>
std::optional<ExportedTensor> first_of(const Tensors& tensors, Test test) {
  const auto found = std::ranges::find_if(tensors, test);
  return found == tensors.end() ? std::nullopt : std::optional(*found);
}

std::optional<ExportedTensor> label_input(const ExportedFacts& facts) {
  const std::set<std::string> names{"labels", "label", "y", "target", "targets"};
  return facts.inputs.size() < 2
             ? std::nullopt
             : first_of(facts.inputs, [&](const auto& input) { return names.contains(input.name); });
}

// In a tuple, the first scalar is the loss if the model was given labels, or has nothing else to give.
std::optional<ExportedTensor> loss_output(const ExportedFacts& facts) {
  if (auto named = first_of(facts.outputs, [](const auto& output) { return output.name == "loss"; })) return named;
  if (!label_input(facts) && !std::ranges::all_of(facts.outputs, is_scalar)) return std::nullopt;
  return first_of(facts.outputs,
                  [](const auto& output) { return is_scalar(output) && output.name.starts_with("output_"); });
}

std::optional<ExportedTensor> score_output(const ExportedFacts& facts) {
  const auto scores = [](const ExportedTensor& output) {
    return !output.sizes.empty() && (at::isFloatingType(output.type) || is_complex(output)) && output.name != "loss";
  };
  const auto named = first_of(facts.outputs, [&](const auto& output) {
    return scores(output) && (output.name == "logits" || output.name == "scores");
  });
  return named ? named : first_of(facts.outputs, scores);
}

// Flat rows take the model's shape, and dimensions of 1 may come and go. Anything else would scramble the values.
at::Tensor fitted(const at::Tensor& tensor, const ExportedTensor& spec) {
  if (is_complex(spec) && !tensor.is_complex() && tensor.dim() > std::ssize(spec.sizes) && tensor.size(-1) == 2)
    return fitted(at::view_as_complex(tensor), spec);
  at::Tensor typed = tensor.to(spec.type);
  if (std::ssize(spec.sizes) == tensor.dim() || spec.sizes.empty()) return typed;
  const std::vector<int64_t> given = without_ones(tensor.sizes().slice(1));
  std::vector<int64_t> shape{tensor.size(0)};
  std::vector<int64_t> wanted;
  for (const auto& size : std::span(spec.sizes).subspan(1)) {
    shape.push_back(size.is_fixed() ? size.least : (wanted.size() < given.size() ? given[wanted.size()] : 1));
    if (shape.back() != 1) wanted.push_back(shape.back());
  }
  const bool flat =
      (given.size() == 1 || wanted.size() == 1) && c10::multiply_integers(given) == c10::multiply_integers(wanted);
  return flat || given == wanted ? typed.reshape(shape) : typed;
}

// Its free dimensions are those of `like`.
at::Tensor filled(const ExportedTensor& spec, at::IntArrayRef like, int64_t value, c10::Device device) {
  std::vector<int64_t> shape;
  for (const auto& size : spec.sizes) {
    shape.push_back(size.is_fixed() || shape.size() >= like.size() ? std::max<int64_t>(size.least, 1)
                                                                   : like[shape.size()]);
  }
  return at::full(shape, value, at::TensorOptions(spec.type).device(device));
}

}  // namespace

bool Wiring::returns_loss(const ExportedFacts& facts) { return loss_output(facts).has_value(); }
bool Wiring::returns_scores(const ExportedFacts& facts) { return score_output(facts).has_value(); }
std::optional<ExportedTensor> Wiring::labels_of(const ExportedFacts& facts) { return label_input(facts); }

Wiring::Wiring(ExportedModel exported, Target target)
    : exported_(std::move(exported)),
      target_(target),
      labels_(label_input(exported_.facts())),
      loss_(loss_output(exported_.facts())),
      scores_(score_output(exported_.facts())) {
  for (const ExportedTensor& input : exported_.facts().inputs) {
    if (input.sizes.empty())
      throw InputError("the model's input ", quote(input.name), " has no batch dimension. Make it part of the model.");
    if (input.name == "attention_mask" && exported_.facts().inputs.size() > 1) {
      mask_ = input;
    } else if (!labels_ || input.name != labels_->name) {
      more_inputs_.push_back(input);
    }
  }
  if (more_inputs_.empty()) throw InputError("the model has no input for the data. Export it with one.");
  main_ = more_inputs_.front();
  more_inputs_.erase(more_inputs_.begin());
  if (!loss_ && !scores_)
    throw InputError("the model returns neither scores nor a `loss`. Export it with one of them.");
  if (loss_ && !std::ranges::all_of(loss_->sizes, [](const auto& size) { return size.most == 1; })) {
    throw InputError("the model's loss is ", loss_->describe(), ". Return its mean.");
  }
  if (labels_ && target == Target::next_item)
    throw InputError(option("task", "next-item"), " makes its own loss. Export the model without labels.");
  if (target == Target::target_tokens && (!labels_ || labels_->sizes.size() != 2)) {
    throw InputError(option("task", "seq2seq"),
                     " gives the target's token ids to the input `labels`. Export the model with that input.");
  }
  for (const ExportedTensor& output : exported_.facts().outputs) {
    const bool has_rows = !output.sizes.empty() && output.sizes.front().is_fixed() == batch_sizes().is_fixed();
    if (has_rows && scores_ && output.name != scores_->name && output.name != "loss") more_outputs_.insert(output.name);
  }
  shifts_labels_ = target == Target::next_token && loss_ && (!labels_ || ignores_first_label());
}

// Transformers' causal models shift the labels themselves, and others want them shifted. Only trying tells which.
bool Wiring::ignores_first_label() const {
  if (main_.sizes.size() != 2 || labels_->sizes.size() != 2) {
    throw InputError("the model's ", quote(labels_->name), " are not one for each token. Choose another ",
                     option("task"), ".");
  }
  // Trying would read all of a large model three times.
  if (exported_.has_unread_weights() && loss_->labels != ExportedTensor::Labels::other)
    return loss_->labels == ExportedTensor::Labels::shifted;
  const int64_t length = std::max({int64_t{2}, main_.sizes[1].least, labels_->sizes[1].least});
  // The lowest ids are often padding, which a loss may ignore.
  const int64_t token = std::clamp<int64_t>(main_.vocabulary.value_or(4) - 1, 1, 5);
  TensorMap inputs;
  for (const ExportedTensor& input : exported_.facts().inputs) {
    const int64_t value =
        input.name == main_.name || input.name == labels_->name ? token : input.name == "attention_mask";
    inputs[input.name] = filled(input, {std::max<int64_t>(2, batch_sizes().least), length}, value, at::kCPU);
  }
  const at::Tensor loss = exported_.probe(inputs).at(loss_->name);
  const auto heeds_label = [&](int64_t place) {
    TensorMap changed = inputs;
    changed[labels_->name] = inputs.at(labels_->name).clone();
    changed[labels_->name].select(1, place).fill_(token - 1);
    return !exported_.probe(changed).at(loss_->name).equal(loss);
  };
  if (!loss.isfinite().all().item<bool>() || !heeds_label(-1)) {
    throw InputError(
        "it cannot be told whether the model shifts its labels. Export it without them, so that it returns only "
        "scores.");
  }
  return !heeds_label(0);
}

std::optional<int64_t> Wiring::outputs() const {
  if (!scores_) return std::nullopt;
  const ExportedTensor::Size last =
      scores_->sizes.size() > 1 ? scores_->sizes.back() : ExportedTensor::Size{.least = 1, .most = 1};
  if (!last.is_fixed()) return std::nullopt;
  return target_ == Target::classes ? std::max<int64_t>(last.least, 2) : last.least;
}

ModelNeeds::Form Wiring::form_of_input() const {
  using Form = ModelNeeds::Form;
  if (takes_graphs()) return Form::graphs;
  const std::vector<ExportedTensor::Size>& sizes = main_.sizes;
  if (sizes.size() == 2 && (main_.type == at::kLong || main_.type == at::kInt)) return Form::token_ids;
  if (sizes.size() < 2 || is_complex(main_)) return Form::numbers;
  // With two free sizes it is a grid.
  const bool has_length = !sizes[1].is_fixed() && (sizes.size() == 2 || (sizes.size() == 3 && sizes[2].is_fixed()));
  return mask_ || has_length || ModelShape{.target = target_}.scores_each_token() ? Form::vectors : Form::numbers;
}

bool Wiring::scores_each_element() const {
  const std::optional<ExportedTensor>& result = scores_ ? scores_ : labels_;
  if (!result || takes_graphs()) return result && result->has_node_rows;
  return target_ == Target::values && form_of_input() != ModelNeeds::Form::numbers && result->sizes.size() > 1 &&
         !result->sizes[1].is_fixed();
}

void Wiring::ask_of(DataOptions& data) const {
  using Form = ModelNeeds::Form;
  ModelNeeds& needs = data.needs = {
      .form = form_of_input(), .shifts_labels = shifts_labels_, .has_own_tokens = true, .main_input = main_.name};
  for (const ExportedTensor& input : more_inputs_) needs.more_inputs.push_back(input.name);
  if (takes_graphs()) needs = exported::needs_of_graphs(exported_.facts(), labels_ ? labels_->name : "");
  needs.scores_each_element = scores_each_element();
  const auto is_field = [](const std::optional<ExportedTensor>& each) {
    return each && (each->sizes.size() > 2 || is_complex(*each));
  };
  needs.keeps_target_shape = target_ == Target::values && (is_field(scores_) || is_field(labels_));
  needs.has_free_sizes = needs.form == Form::numbers && !std::all_of(main_.sizes.begin() + 1, main_.sizes.end(),
                                                                     std::mem_fn(&ExportedTensor::Size::is_fixed));
  if (needs.form != Form::numbers && needs.form != Form::graphs) {
    needs.shortest = main_.sizes[1].least;
    needs.longest = main_.sizes[1].most;
  }
  constexpr int64_t usual_image_size = 224;
  needs.image_size = main_.sizes.back().is_fixed() ? main_.sizes.back().least : usual_image_size;
  const ExportedFacts& facts = exported_.facts();
  needs.pad_token = facts.pad_token;
  // Padding is at the end, where a model that predicts the next token never looks.
  needs.knows_padding = mask_ || facts.pad_token || target_ == Target::next_token || target_ == Target::next_item;
  if (std::ssize(facts.class_names) == outputs()) needs.class_names = facts.class_names;
  needs.takes_labels_as_written = loss_ && labels_ && !facts.has_cross_entropy;
  if (loss_) needs.ignore_index = loss_->ignore_index.value_or(ignored_label);
  // Another sequence, or the labels of an encoder and a decoder, may have tokens where the first input has padding.
  needs.keeps_padding = target_ != Target::next_token && (target_ == Target::tags || !needs.more_inputs.empty());
  data.vocabulary = takes_graphs() ? std::nullopt : main_.vocabulary;
  if (target_ == Target::target_tokens && labels_) needs.longest_target = labels_->sizes[1].most;
  if (target_ == Target::classes || target_ == Target::tags || target_ == Target::label_sets ||
      target_ == Target::target_tokens)
    data.classes = outputs();
}

TensorMap Wiring::inputs_of(const Batch& batch) const {
  if (takes_graphs()) return exported::inputs_of_graphs(exported_.facts(), labels_ ? labels_->name : "", batch);
  const at::Tensor& x = batch.at("x");
  TensorMap inputs{{main_.name, fitted(x, main_)}};
  const auto from = [&](const char* field, const ExportedTensor& spec, int64_t otherwise) {
    const auto found = batch.find(field);
    inputs[spec.name] =
        found != batch.end() ? fitted(found->second, spec) : filled(spec, x.sizes(), otherwise, x.device());
  };
  if (mask_) from(batch.contains("input/attention_mask") ? "input/attention_mask" : "mask", *mask_, 1);
  // A prediction has no labels, and no use for the loss.
  if (labels_) from("y", *labels_, 0);
  if (const int64_t own = loss_ ? loss_->ignore_index.value_or(ignored_label) : ignored_label;
      labels_ && own != ignored_label)
    inputs[labels_->name] = inputs[labels_->name].masked_fill(inputs[labels_->name].eq(ignored_label), own);
  for (const ExportedTensor& input : more_inputs_) inputs[input.name] = fitted(batch.at("input/" + input.name), input);
  return inputs;
}

// Whether the model's cross-entropy has the very labels that the task counts and scores.
bool Wiring::takes_task_labels() const {
  using Labels = ExportedTensor::Labels;
  return loss_ && labels_ && !at::isFloatingType(labels_->type) &&
         loss_->labels == (shifts_labels_ ? Labels::shifted : Labels::reshaped);
}

ExportedRequest Wiring::request_of(const ModelRequest& request) const {
  ExportedRequest asked{.sample_seeds = request.sample_seeds, .sink = request.score_sink};
  if (!request.on_host.empty() && !request.at("x").is_cpu()) asked.on_host = inputs_of(request.on_host);
  if (request.wants_scores || !scores_) return asked;
  asked.unwanted = more_outputs_;
  if (loss_ && !request.score_sink) {
    asked.unwanted.insert(scores_->name);
  } else if (takes_task_labels()) {
    asked.streamed = scores_->name;
  } else if (!loss_ && request.takes_cross_entropy && scores_->sizes.size() == 3) {
    asked.streamed = scores_->name;
    asked.labels = request.on_host.at("y");
  }
  return asked;
}

ExportedRequest Wiring::training_request() const {
  ModelRequest request(Batch{{"x", at::zeros({1})}});
  request.wants_scores = false;
  ExportedRequest asked = request_of(request);
  if (!loss_ && scores_->sizes.size() == 3 && target_ != Target::values) {
    asked.streamed = scores_->name;
    asked.labels = at::zeros({1}, at::kLong);
  }
  return asked;
}

std::vector<std::string> Wiring::describe_passes() const { return exported_.describe_passes(training_request()); }

ModelOutput Wiring::output_of(const TensorMap& outputs, int64_t samples) const {
  ModelOutput output;
  for (const auto& [name, returned] : outputs) {
    const at::Tensor values = as_real(returned);
    if (name == (loss_ ? loss_->name : "loss")) {
      output.loss = values.reshape({});
    } else if (scores_ && name == scores_->name) {
      // A squeeze() takes a batch of one away.
      output.scores = values.dim() < std::ssize(scores_->sizes) ? values.unsqueeze(0) : values;
      if (output.scores.dim() == 1) output.scores = output.scores.unsqueeze(1);
    } else if (more_outputs_.contains(name)) {
      output.more[name] = values;
    } else if (values.dim() == 0 && values.is_floating_point() && !name.ends_with(divisor_of(""))) {
      output.parts[is_reserved_score(name) ? "model_" + name : name] = values;
    }
  }
  if (loss_ && !labels_ && !shifts_labels_) output.weight = static_cast<double>(samples);
  // Where the task can count the labels on the host, a GPU is not waited for.
  if (const auto divisor = loss_ && !takes_task_labels() ? outputs.find(divisor_of(loss_->name)) : outputs.end();
      divisor != outputs.end())
    output.weight = divisor->second.item<double>();
  if (exported_.facts().gathers_rows && loss_) output.weight = static_cast<double>(samples);
  // A single score is that of class 1 of two.
  if (target_ == Target::classes && output.scores.defined() && output.scores.size(-1) == 1) {
    output.scores = at::cat({at::zeros_like(output.scores), output.scores}, -1);
  }
  return output;
}

Model Wiring::model() const {
  const ExportedFacts& facts = exported_.facts();
  return {.module = exported_.module(),
          .forward =
              [wiring = *this](const ModelRequest& request) {
                ModelOutput output =
                    wiring.output_of(wiring.exported_.forward(wiring.inputs_of(request), wiring.request_of(request)),
                                     request.at("x").size(0));
                for (const ExportedTensor& each : wiring.exported_.facts().outputs) {
                  if (each.has_node_rows && output.more.contains(each.name) && request.wants_scores)
                    output.more[each.name] = by_graph(output.more[each.name], request.on_host.at("x"));
                }
                return output;
              },
          .leaves_weights_alone = !facts.writes_parameters,
          .obstacle_to_sharding = facts.writes_parameters
                                      ? "it writes to its weights in forward"
                                      : (facts.writes_buffers ? "it changes a buffer in forward" : ""),
          .shifts_labels = shifts_labels_,
          .has_batch_norm = facts.has_batch_norm,
          .gathers_rows = facts.gathers_rows,
          .scores_each_step = scores_each_element() && !takes_graphs(),
          .scores_each_node = scores_each_element() && takes_graphs(),
          .node_mask = exported::mask_of_nodes(facts)};
}

const std::string& Wiring::name_of_scores() const {
  if (!scores_) throw InputError("the model returns no scores, so there is nothing to predict. Export it with them.");
  return scores_->name;
}

bool Wiring::mixes_samples(const Dataset& data) const {
  const int64_t half = std::max<int64_t>(2, batch_sizes().least);
  if (exported_.facts().evaluation_is_random || data.size() < 2 * half || !batch_sizes().admits(2 * half)) return false;
  std::vector<int64_t> rows;
  for (int64_t i = 0; i < 2 * half; ++i) rows.push_back(i * data.size() / (2 * half));
  const Batch all = data.batch({.rows = rows});

  const Model probed{
      .module = exported_.module(),
      .forward =
          [this](const Batch& batch) { return output_of(exported_.probe(inputs_of(batch)), batch.at("x").size(0)); },
      .shifts_labels = shifts_labels_};
  SupervisedTask task(probed,
                      [](const at::Tensor& /*scores*/, const at::Tensor& /*targets*/) { return Loss{.weight = 0}; });
  const auto run = [&](int64_t begin, int64_t count) {
    MicroBatch micro{.rows = std::vector<int64_t>(static_cast<size_t>(count))};
    for (const auto& [name, values] : all)
      micro.batch[name] = micro.on_host[name] = takes_graphs() ? values : values.narrow(0, begin, count);
    if (takes_graphs()) {
      micro.batch = micro.on_host =
          data.batch({.rows = std::span(rows).subspan(static_cast<size_t>(begin), micro.rows.size())});
    }
    // A mean over nodes would otherwise hide behind a larger one over graphs.
    for (const ExportedTensor& input : more_inputs_) {
      if (input.is_target && input.has_node_rows && at::isFloatingType(input.type))
        micro.batch.at("input/" + input.name).mul_(1000);
    }
    return task.evaluation_step(micro);
  };
  const auto sum_of = [](const Loss& loss) { return loss.weight > 0 ? loss.weight * loss.value.item<double>() : 0; };
  const auto differ = [](const at::Tensor& one, const at::Tensor& other) {
    return one.sizes() != other.sizes() || (one - other).abs().max().gt(1e-3 * one.abs().max()).item<bool>();
  };
  const Evaluation whole = run(0, 2 * half);
  const Evaluation first = run(0, half);
  const double in_halves = sum_of(first.loss) + sum_of(run(half, half).loss);
  return std::abs(sum_of(whole.loss) - in_halves) > 1e-3 * std::abs(in_halves) ||
         (whole.predictions.defined() &&
          differ(whole.predictions.slice(0, 0, first.predictions.size(0)), first.predictions));
}

void Wiring::check_widths(const Preprocessing& learnt) const {
  if (!takes_graphs() && main_.vocabulary && learnt.vocabulary_size > *main_.vocabulary) {
    throw InputError("the data has ", counted(learnt.vocabulary_size, "token"),
                     ", with those for padding and the unknown, but the model's ", "embedding has ", *main_.vocabulary,
                     ". Export a larger one.");
  }
  const bool must_match = target_ == Target::values || target_ == Target::label_sets || target_ == Target::next_item;
  const bool is_field = target_ == Target::values && scores_ && (scores_->sizes.size() > 2 || is_complex(*scores_));
  if (must_match && !is_field && outputs() && *outputs() != learnt.outputs) {
    throw InputError("the model gives ", counted(*outputs(), "score"), ", and this ", option("task"), " needs ",
                     learnt.outputs, ". Check ", option("task"), " and ", option("label"), ".");
  }
}

void Wiring::check(const Data& data) const {
  check_widths(data.preprocessing);
  // Unread weights may be more than a CPU could go through. The first update names any fault of a model's own loss.
  if (exported_.has_unread_weights() && loss_) return;
  const std::vector<int64_t> rows(
      static_cast<size_t>(std::clamp<int64_t>(2, batch_sizes().least, batch_sizes().most.value_or(INT32_MAX))));
  const Batch batch = data.train->batch({.rows = rows});
  ModelOutput output;
  try {
    output = output_of(exported_.try_out(inputs_of(batch)), std::ssize(rows));
  } catch (const InputError&) {
    throw;
  } catch (const Error& error) {
    throw InputError("on the first training sample, ", error.what(), ". Check that the data is what the model takes.");
  }
  if (!output.scores.defined() || output.loss.defined()) return;
  const at::Tensor& y = batch.at("y");
  const bool by_class = target_ == Target::classes || ModelShape{.target = target_}.scores_each_token();
  // Values in another order of dimensions would be scrambled.
  const std::vector<int64_t> given = without_ones(output.scores.sizes().slice(1));
  const std::vector<int64_t> wanted = without_ones(y.sizes().slice(1));
  const bool is_other_field = target_ == Target::values && given.size() > 1 && wanted.size() > 1 && given != wanted;
  if (by_class ? output.scores.sizes().slice(0, output.scores.dim() - 1) != y.sizes()
               : output.scores.numel() != y.numel() || is_other_field) {
    throw InputError("the model gives scores of shape ", output.scores.sizes(), " for labels of shape ", y.sizes(),
                     ". Check ", option("task"), "; classes must be the scores' last dimension.");
  }
}

}  // namespace lockstep
