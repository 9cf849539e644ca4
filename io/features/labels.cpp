#include <algorithm>
#include <set>

#include <lockstep/io/features/categories.h>
#include <lockstep/io/features/labels.h>
#include <lockstep/io/fields/numbers.h>
#include <lockstep/runtime/option_names.h>

namespace lockstep::detail {
namespace {

// "01" is a name, and not the index 1.
std::optional<int64_t> plain_integer(const std::string& word) {
  const std::optional<int64_t> value = parse_integer(word);
  return value && std::to_string(*value) == word ? value : std::nullopt;
}

}  // namespace

ClassLabels::ClassLabels(const InputSource& source, Words words)
    : file_(source.file),
      options_(source.options),
      field_(source.fields.front()),
      words_(std::move(words)),
      numeric_(file_.kind(field_) == FieldKind::numbers) {
  const bool strings = source.has_strings();
  for (const std::string& word : words_.distinct()) {
    if (source.revision() > 0 && word.find('\0') != std::string::npos) {
      throw InputError(place(words_.first_row_with(static_cast<int32_t>(is_gap_.size()))), ": the label ", quote(word),
                       " has a NUL character. Remove it.");
    }
    is_gap_.push_back(strings ? word.empty() : names_a_gap(word));
  }
}

std::string ClassLabels::spelling(const std::string& word, const Preprocessing& learnt) const {
  if (learnt.revision == 0 || numeric_) return word;
  const std::string form = spelling_of(word, learnt.ignores_label_case);
  return form.empty() ? word : form;
}

bool ClassLabels::has_gap(int64_t row) const {
  return std::ranges::any_of(words_.row(row), [&](int32_t code) { return is_gap_[static_cast<size_t>(code)]; });
}

// Whole numbers are indices unless most of those up to the highest never occur, as with postcodes.
std::optional<int64_t> ClassLabels::count_of_indices() const {
  const Names& distinct = words_.distinct();
  const auto is_models_name = [&](const std::string& word) {
    return std::ranges::count(options_.needs.class_names, word) > 0;
  };
  if (!numeric_ && std::ranges::all_of(distinct, is_models_name)) return std::nullopt;
  int64_t highest = 1;
  int64_t occurring = 0;
  for (size_t code = 0; code < distinct.size(); ++code) {
    if (is_gap_[code]) continue;
    const std::optional<int64_t> index = plain_integer(distinct[code]);
    if (!index) return std::nullopt;
    highest = std::max(highest, *index);
    occurring += *index >= 0 ? 1 : 0;
  }
  const bool as_written = options_.needs.takes_labels_as_written || options_.needs.ignore_index == -1;
  if (as_written) return options_.classes.value_or(2);
  if (std::ranges::is_permutation(distinct, Names{"-1", "1"})) return std::nullopt;
  if (options_.classes) return options_.classes;
  return occurring == 0 || highest <= 2 * occurring ? std::optional(highest + 1) : std::nullopt;
}

void ClassLabels::learn(RowSpan training_rows, Preprocessing& learnt) const {
  if (const std::optional<int64_t> count = count_of_indices()) {
    learnt.outputs = *count;
    return;
  }
  learnt.ignores_label_case = options_.label_case == LabelCase::one_class;
  const Names& distinct = words_.distinct();
  std::vector<bool> used(distinct.size());
  for (const int64_t row : training_rows) {
    for (const int32_t code : words_.row(row)) used[static_cast<size_t>(code)] = true;
  }
  std::set<std::string> spellings;
  for (size_t code = 0; code < distinct.size(); ++code) {
    // As with indices, a number that only a held-out row has is a class too.
    const bool counts = used[code] || (numeric_ && !is_gap_[code] && plain_integer(distinct[code]));
    if (counts && distinct[code] != std::to_string(ignored_label)) spellings.insert(spelling(distinct[code], learnt));
  }
  Names names(spellings.begin(), spellings.end());
  if (numeric_) std::ranges::stable_sort(names, {}, parse_number);
  refuse_unlikely_classes(names, training_rows.size());
  refuse_near_spellings(file_, field_, names, options_, "class");
  warn_of_lone_label(used, learnt);
  learnt.class_names = names;
  if (!options_.needs.class_names.empty()) take_models_numbering(names, learnt);
  learnt.outputs = options_.classes.value_or(std::ssize(learnt.class_names));
}

void ClassLabels::take_models_numbering(const Names& names, Preprocessing& learnt) const {
  learnt.class_names = options_.needs.class_names;
  std::set<std::string> known;
  for (const std::string& name : learnt.class_names) known.insert(spelling(name, learnt));
  for (const std::string& name : names) {
    if (known.contains(name)) continue;
    throw InputError(file_.name(), ": the model's label2id has no ", quote(name), ", but ",
                     quote(join(learnt.class_names)), ". Use those names, pass ", option("label-case", "ignore"),
                     " if only their case differs, or set the model's ",
                     "id2label to the file's labels and export it again.");
  }
}

// Where the other classes have several rows, it may be a misspelling of one of them.
void ClassLabels::warn_of_lone_label(const std::vector<bool>& used, const Preprocessing& learnt) const {
  if (words_.codes().size() < 2 * used.size()) return;
  std::map<std::string, int64_t> counts;
  std::vector<int64_t*> count_of_code;
  for (const std::string& word : words_.distinct()) count_of_code.push_back(&counts[spelling(word, learnt)]);
  for (const int32_t code : words_.codes()) ++*count_of_code[static_cast<size_t>(code)];
  for (size_t code = 0; code < used.size(); ++code) {
    if (!used[code] || *count_of_code[code] != 1) continue;
    log(Level::warning,
        concat(place(words_.first_row_with(static_cast<int32_t>(code))), ": the label ", quote(words_.distinct()[code]),
               " occurs only here, and is taken for a class of its own."));
    return;
  }
}

void ClassLabels::refuse_unlikely_classes(const Names& names, size_t training_rows) const {
  if (names.empty()) throw InputError(file_.name(), ": ", quote(field_), " has no label in the training rows.");
  if (numeric_ && names.size() > 20 && 2 * names.size() > training_rows) {
    throw InputError(file_.name(), ": ", quote(field_), " has ", names.size(), " different values in ",
                     counted(static_cast<int64_t>(training_rows), "row"), ", which are hardly classes. Use ",
                     option("task", "regress"), ".");
  }
  const int64_t last = words_.rows() - 1;
  for (const int32_t code : words_.row(last)) {
    if (spelling_of(words_.word(code), /*caseless=*/true) != "total" || words_.first_row_with(code) != last) continue;
    throw InputError(place(last), ": the last row alone has the label ", quote(words_.word(code)),
                     ". Remove it if it sums the others up, or move it up if it is a sample.");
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

std::optional<int64_t> ClassLabels::as_index(const std::string& word, const Preprocessing& learnt) const {
  const std::optional<int64_t> index = parse_integer(word);
  if (options_.needs.takes_labels_as_written || (index >= 0 && index < learnt.outputs)) return index;
  if (index == ignored_label || index == options_.needs.ignore_index) return ignored_label;
  return std::nullopt;
}

ArrayPointer ClassLabels::encode(RowSpan rows, const Preprocessing& learnt) {
  std::map<std::string, int64_t> index_of{{std::to_string(ignored_label), ignored_label}};
  for (size_t i = 0; i < learnt.class_names.size(); ++i) index_of.emplace(spelling(learnt.class_names[i], learnt), i);
  std::vector<std::optional<int64_t>> indices;
  for (const std::string& word : words_.distinct()) {
    if (learnt.class_names.empty()) {
      indices.push_back(as_index(word, learnt));
    } else {
      const auto known = index_of.find(spelling(word, learnt));
      indices.push_back(known != index_of.end() && known->second < learnt.outputs ? std::optional(known->second)
                                                                                  : std::nullopt);
    }
  }

  for (const int64_t row : rows) {
    for (const int32_t code : words_.row(row)) {
      if (indices[static_cast<size_t>(code)]) continue;
      const std::string& name = words_.word(code);
      if (!learnt.class_names.empty() && !index_of.contains(spelling(name, learnt))) {
        throw InputError(place(row), ": ", unknown_name("label", name, learnt.class_names),
                         " Every label must occur in the training rows.");
      }
      throw InputError(place(row), ": the label ", quote(name), " is out of range; whole-number labels are class ",
                       "indices, here from 0 to ", learnt.outputs - 1,
                       name.starts_with('-') ? ". Write -100 for a row that is not to count, or give the classes names."
                                             : concat(". Mend it, or give the model more, as with ",
                                                      option("model-option", "classes=N"), "."));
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
