#include <algorithm>
#include <map>
#include <utility>

#include <lockstep/runtime/option_names.h>
#include <lockstep/runtime/text.h>

namespace lockstep {
namespace {

// Fields and values that are not just the option's name with underscores.
std::string in_cpp(std::string_view name, std::string_view value) {
  static const std::map<std::string, std::string> spellings{{"backend", "transport"},
                                                            {"bucket-size", "bucket_bytes"},
                                                            {"decimal", "decimal_mark"},
                                                            {"devices", "gpus"},
                                                            {"ema-after", "ema.after"},
                                                            {"ema-decay", "ema.decay"},
                                                            {"ema-every", "ema.every"},
                                                            {"eval-batch-size", "evaluation.batch_size"},
                                                            {"eval-ema", "evaluation.use_ema"},
                                                            {"eval-every", "evaluation.every"},
                                                            {"eval-first", "evaluation.before_training"},
                                                            {"group", "groups"},
                                                            {"ignore", "ignored"},
                                                            {"in-memory", "in_memory_bytes"},
                                                            {"init-partial", "partial"},
                                                            {"input", "inputs"},
                                                            {"loss-scale", "loss_scale.initial"},
                                                            {"loss-scale-backoff", "loss_scale.backoff"},
                                                            {"loss-scale-growth", "loss_scale.growth"},
                                                            {"loss-scale-interval", "loss_scale.interval"},
                                                            {"milestones", "schedule.factors"},
                                                            {"optimizer", "algorithm"},
                                                            {"quotes", "quoting"},
                                                            {"shard-size", "shard_bytes"},
                                                            {"split", "hold_out"},
                                                            {"stall-timeout", "stall_timeout_seconds"},
                                                            {"task", "target"},
                                                            {"test-labels", "test.label_files"},
                                                            {"time-limit", "time_limit_seconds"},
                                                            {"train-labels", "train.label_files"},
                                                            {"valid-labels", "valid.label_files"},
                                                            {"backend auto", "automatic"},
                                                            {"decimal comma", "','"},
                                                            {"decimal point", "'.'"},
                                                            {"header no", "false"},
                                                            {"header yes", "true"},
                                                            {"label-case ignore", "one_class"},
                                                            {"label-case keep", "two_classes"},
                                                            {"missing drop", "drop_row"},
                                                            {"quotes no", "false"},
                                                            {"quotes yes", "true"},
                                                            {"task autoencode", "inputs"},
                                                            {"task classify", "classes"},
                                                            {"task language-model", "next_token"},
                                                            {"task multilabel", "label_sets"},
                                                            {"task regress", "values"}};
  const auto spelt = [](const std::string& key, std::string_view word) {
    if (const auto found = spellings.find(key); found != spellings.end()) return found->second;
    std::string plain(word);
    if (!key.starts_with("encoding ")) std::ranges::replace(plain, '-', '_');
    return plain;
  };
  if (name == "input" && value == "all") return "`all_inputs`";
  if (name == "model-option") return concat("the model's option", value.empty() ? "" : " ", value);
  return concat('`', spelt(std::string(name), name), value.empty() ? "" : " = ", spelt(concat(name, ' ', value), value),
                '`');
}

OptionSpelling::Spell& current_spelling() {
  static OptionSpelling::Spell spell = in_cpp;
  return spell;
}

}  // namespace

std::string option(std::string_view name, std::string_view value) { return current_spelling()(name, value); }

OptionSpelling::OptionSpelling(Spell spell) : outer_(std::exchange(current_spelling(), std::move(spell))) {}

OptionSpelling::~OptionSpelling() { current_spelling() = std::move(outer_); }

}  // namespace lockstep
