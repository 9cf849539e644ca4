#include <algorithm>

#include <lockstep/io/formats/numbers.h>
#include <lockstep/io/preparation/labels.h>

namespace lockstep::detail {
namespace {

constexpr int64_t most_classes = 1'000'000;

void warn_of_letter_case(const std::string& file, const Names& names) {
  std::map<std::string, std::string> by_lowercase;
  for (const std::string& name : names) {
    const auto [other, is_new] = by_lowercase.emplace(lowercase(name), name);
    if (is_new) continue;
    log(Level::warning, concat(file, ": ", quote(other->second), " and ", quote(name), " are taken for two classes."));
    return;
  }
}

}  // namespace

ClassLabels::ClassLabels(const DataFile& file, std::string field, Words words)
    : file_(file),
      field_(std::move(field)),
      words_(std::move(words)),
      numeric_(file.kind(field_) == FieldKind::numbers) {
  for (const std::string& word : words_.distinct()) is_gap_.push_back(names_a_gap(word));
}

bool ClassLabels::has_gap(int64_t row) const {
  return std::ranges::any_of(words_.row(row), [&](int32_t code) { return is_gap_[static_cast<size_t>(code)]; });
}

void ClassLabels::learn(RowSpan training_rows, std::optional<int64_t> classes, Preprocessing& learnt) const {
  const Names& distinct = words_.distinct();
  int64_t highest = 1;
  bool all_indices = true;
  for (size_t code = 0; code < distinct.size(); ++code) {
    all_indices = all_indices && (is_gap_[code] || parse_integer(distinct[code]));
    highest = std::max(highest, parse_integer(distinct[code]).value_or(0));
  }
  const bool signs = std::ranges::is_permutation(distinct, Names{"-1", "1"});
  if (all_indices && !signs) {
    learnt.outputs = classes.value_or(std::min(highest, most_classes - 1) + 1);
    return;
  }

  std::vector<bool> used(distinct.size());
  for (const int64_t row : training_rows) {
    for (const int32_t code : words_.row(row)) used[static_cast<size_t>(code)] = true;
  }
  Names names;
  for (size_t code = 0; code < distinct.size(); ++code) {
    if (used[code] && distinct[code] != std::to_string(ignored_label)) names.push_back(distinct[code]);
  }
  std::ranges::sort(names);
  if (numeric_) std::ranges::sort(names, {}, parse_number);
  refuse_unlikely_classes(names, training_rows.size());
  warn_of_letter_case(file_.name(), names);
  warn_of_lone_label(used);
  learnt.outputs = classes.value_or(std::ssize(names));
  learnt.class_names = std::move(names);
}

// Where the other classes have several rows, it is likely another spelling of one of them.
void ClassLabels::warn_of_lone_label(const std::vector<bool>& used) const {
  std::vector<int64_t> counts(used.size());
  for (const int32_t code : words_.codes()) ++counts[static_cast<size_t>(code)];
  const auto lone = std::ranges::find(counts, 1);
  const auto code = static_cast<int32_t>(lone - counts.begin());
  if (lone == counts.end() || !used[static_cast<size_t>(code)] || words_.codes().size() < 2 * counts.size()) return;
  log(Level::warning, concat(place(words_.first_row_with(code)), ": the label ", quote(words_.word(code)),
                             " occurs only here, and is taken for a class of its own."));
}

void ClassLabels::refuse_unlikely_classes(const Names& names, size_t training_rows) const {
  if (names.empty()) throw InputError(file_.name(), ": ", quote(field_), " has no label in the training rows.");
  if (numeric_ && names.size() > 20 && 2 * names.size() > training_rows) {
    throw InputError(file_.name(), ": ", quote(field_), " has ", names.size(), " different values in ",
                     counted(static_cast<int64_t>(training_rows), "row"),
                     ", which are hardly classes. Use --task regress.");
  }
  // A few words among class indices are far likelier to be slips than classes.
  std::vector<bool> is_word;
  for (size_t code = 0; code < is_gap_.size(); ++code)
    is_word.push_back(!is_gap_[code] && !parse_number(words_.distinct()[code]));
  const auto stands_for_word = [&](int32_t code) { return is_word[static_cast<size_t>(code)]; };
  const auto words = std::ranges::count_if(words_.codes(), stands_for_word);
  if (words > 0 && 50 * words < std::ssize(words_.codes())) {
    const int32_t first = *std::ranges::find_if(words_.codes(), stands_for_word);
    throw InputError(place(words_.first_row_with(first)), ": the label ", quote(words_.word(first)),
                     " is not a number, as nearly all others are. Mend it.");
  }
}

ArrayPointer ClassLabels::encode(RowSpan rows, const Preprocessing& learnt) {
  std::map<std::string, int64_t> index_of{{std::to_string(ignored_label), ignored_label}};
  for (const std::string& name : learnt.class_names) index_of.emplace(name, std::ssize(index_of) - 1);
  std::vector<std::optional<int64_t>> indices;
  for (const std::string& name : words_.distinct()) {
    const auto known = index_of.find(name);
    std::optional<int64_t> index = known != index_of.end() ? std::optional(known->second) : std::nullopt;
    if (learnt.class_names.empty()) index = parse_integer(name);
    const bool in_range = index == ignored_label || (index >= 0 && index < learnt.outputs);
    indices.push_back(in_range ? index : std::nullopt);
  }

  for (const int64_t row : rows) {
    for (const int32_t code : words_.row(row)) {
      if (indices[static_cast<size_t>(code)]) continue;
      const std::string& name = words_.word(code);
      if (!learnt.class_names.empty() && !index_of.contains(name)) {
        throw InputError(place(row), ": ", unknown_name("label", name, learnt.class_names),
                         " Every label must occur in the training rows.");
      }
      throw InputError(place(row), ": the label ", quote(name), " is out of range; whole-number labels are class ",
                       "indices, here from 0 to ", learnt.outputs - 1,
                       name.starts_with('-') ? ". Write -100 for a row that is not to count, or give the classes names."
                                             : ". Mend it, or give the model more, as with --model-option classes=N.");
    }
  }
  if (!encoded_) {
    std::vector<int64_t> all;
    for (const int32_t code : words_.codes()) all.push_back(indices[static_cast<size_t>(code)].value_or(ignored_label));
    encoded_ = array_of(to_tensor(all));
  }
  return encoded_;
}

}  // namespace lockstep::detail
