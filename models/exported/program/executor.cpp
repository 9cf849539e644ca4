#include <algorithm>

#include <lockstep/models/exported/graph/analysis.h>
#include <lockstep/models/exported/passes/passes.h>
#include <lockstep/models/exported/program/attention_masks.h>
#include <lockstep/models/exported/program/executor.h>
#include <lockstep/models/exported/program/wrappers.h>
#include <lockstep/models/exported/rows/losses.h>
#include <lockstep/models/exported/rows/packed_attention.h>
#include <lockstep/models/exported/rows/rules.h>
#include <lockstep/runtime/error.h>
#include <lockstep/runtime/seeds.h>
#include <lockstep/trainers/weight_use.h>

namespace lockstep::exported {
namespace {

bool is_dropout(const Node& node) { return node.target == "aten.dropout.default"; }

template <class Test>
bool any_tensor(c10::ArrayRef<c10::IValue> values, Test test) {
  return std::ranges::any_of(values, [&](const c10::IValue& value) {
    return value.isList() ? any_tensor(value.toListRef(), test)
                          : value.isTensor() && value.toTensor().defined() && test(value.toTensor());
  });
}

class Executor {
 public:
  Executor(const Graph& graph, const Execution& how)
      : graph_(graph), how_(how), values_(graph.slots.size()), plan_(how.checkpoints, how.owner) {}

  Values run(Values arguments) {
    if (arguments.size() != graph_.inputs.size())
      throw Error("a graph of ", graph_.inputs.size(), " inputs was given ", arguments.size());
    for (size_t i = 0; i < arguments.size(); ++i) values_[graph_.inputs[i]] = std::move(arguments[i]);
    for (const Node& node : graph_.nodes) {
      try {
        call(node);
      } catch (const c10::Error& error) {
        throw Error("in the exported model, ", node.describe(), " failed: ", printable(error.what_without_backtrace()));
      }
      store(node);
      drop_spent(node);
    }
    if (how_.skips_rows) plan_.carry_out(values_);
    Values outputs;
    for (const Operand& output : graph_.outputs) outputs.push_back(output.value(values_, how_.device));
    return outputs;
  }

 private:
  void load(const Node& node, c10::Device device) {
    stack_.clear();
    for (const Operand& input : node.inputs) stack_.push_back(input.value(values_, device));
    // These do not go through Node::call.
    if (!detail::HollowStorage::any_exists() || (!is_attention(node) && !is_dropout(node))) return;
    for (c10::IValue& value : stack_) {
      if (value.isTensor()) value = detail::solid(value.toTensor());
    }
  }

  // Masks and labels stay on the host for the nodes that work out rows from them.
  void load_for_gpu(const Node& node) {
    load(node, c10::kCPU);
    const bool is_whole_numbers = std::ranges::all_of(node.outputs, [&](size_t slot) {
      return !graph_.slots[slot] || at::isIntegralType(graph_.slots[slot]->type, /*includeBool=*/true);
    });
    const bool is_loss = node.target == chunked_loss_target;
    if (is_whole_numbers && !is_loss && !node.pinned && node.graphs.empty() && !is_random(node) &&
        !any_tensor(stack_, [](const at::Tensor& each) { return !each.is_cpu(); })) {
      return;
    }
    if (!is_loss && !is_attention(node) && !takes_labelled_rows(plan_, node, stack_)) load_on_device(node);
  }

  void load_on_device(const Node& node) {
    std::vector<size_t> slots;
    for (const Operand& input : node.inputs) input.list_slots(slots);
    std::vector<std::pair<size_t, c10::IValue>> on_host;
    for (const size_t slot : slots) {
      if (!values_[slot].isTensor() || !values_[slot].toTensor().is_cpu()) continue;
      on_host.emplace_back(slot, std::exchange(values_[slot], detail::upload(values_[slot].toTensor(), how_.device)));
    }
    load(node, how_.device);
    for (auto& [slot, value] : on_host) values_[slot] = std::move(value);
  }

  SampleKeys keys_of(const Node& node) const {
    SampleKeys keys;
    for (const uint64_t seed : how_.sample_seeds)
      keys.push_back(derive_seed(seed, Stream::training, {static_cast<int64_t>(node.outputs.front())}));
    return keys;
  }

  Tensors defer(const Node& node) {
    if (node.pinned) return {};
    if (is_attention(node)) return attention_.defer(plan_, node, stack_, keys_of(node));
    if (is_dropout(node)) return defer_dropout(plan_, node, stack_, keys_of(node));
    const Tensors results = defer_row_wise(plan_, node, stack_);
    return results.empty() ? defer_axis_wise(plan_, node, stack_) : results;
  }

  void call(const Node& node) {
    const bool has_two_devices = how_.skips_rows && !how_.device.is_cpu();
    has_two_devices ? load_for_gpu(node) : load(node, how_.device);
    if (const bool is_chunked = node.target == chunked_loss_target;
        is_chunked || takes_labelled_rows(plan_, node, stack_)) {
      drop_spent(node);
      stack_ = {is_chunked ? run_chunked_loss(plan_, stack_, values_, how_.score_sink)
                           : cross_entropy_of_labelled_rows(plan_, node, stack_, values_)};
      return;
    }
    if (how_.skips_rows) {
      if (const Tensors placeholders = defer(node); !placeholders.empty()) {
        stack_.assign(placeholders.begin(), placeholders.end());
        return;
      }
      const bool needs_values = node.target != "aten.sym_size.int" && any_tensor(stack_, is_placeholder);
      if (needs_values && how_.stops != nullptr) how_.stops->push_back(&node);
      if (needs_values) plan_.carry_out(values_);
      if (needs_values || is_attention(node)) has_two_devices ? load_on_device(node) : load(node, how_.device);
    }
    call_on_whole_tensors(node);
  }

  void call_on_whole_tensors(const Node& node) {
    if (is_attention(node) && how_.drops_plain_masks) masks_.simplify(stack_);
    const bool has_keys = !how_.sample_seeds.empty();
    if (!node.graphs.empty()) {
      stack_ = run_wrapper(node, std::move(stack_), how_);
    } else if (has_keys && is_dropout(node) && stack_[2].toBool() && stack_[1].toDouble() != 0) {
      stack_ = {drop_whole(stack_[0].toTensor(), stack_[1].toDouble(), keys_of(node))};
    } else if (has_keys && is_attention(node)) {
      const Attention attention(stack_);
      stack_ = {
          attention.run([&](const at::Tensor& weights) { return drop_whole(weights, attention.rate, keys_of(node)); })};
    } else {
      node.call(stack_);
    }
  }

  void store(const Node& node) {
    auto output = node.outputs.begin();
    const auto put = [&](c10::IValue value) {
      if (output == node.outputs.end()) throw Error(node.describe(), " gave more results than when it was exported");
      values_[*output++] = std::move(value);
    };
    for (c10::IValue& result : stack_) {
      if (!result.isTensorList()) {
        put(std::move(result));
        continue;
      }
      for (const c10::IValue& each : result.toListRef()) put(each);
    }
    if (!stack_.empty() && output != node.outputs.end())
      throw Error(node.describe(), " gave fewer results than when it was exported");
  }

  void drop_spent(const Node& node) {
    for (const size_t slot : node.spent) values_[slot] = c10::IValue();
  }

  const Graph& graph_;
  const Execution& how_;
  Values values_;
  Values stack_;
  RowPlan plan_;
  PackedAttention attention_;
  AttentionMasks masks_;
};

}  // namespace

Values execute(const Graph& graph, Values arguments, const Execution& how) {
  return Executor(graph, how).run(std::move(arguments));
}

}  // namespace lockstep::exported
