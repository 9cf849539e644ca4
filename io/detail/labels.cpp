#include <algorithm>
#include <charconv>
#include <cmath>
#include <set>

#include <lockstep/io/detail/labels.h>
#include <lockstep/runtime/error.h>

namespace lockstep::detail {
namespace {

constexpr int64_t most_classes = 1'000'000;

std::string shortest_form(double value) {
  if (std::isnan(value)) return "";
  if (value == std::floor(value) && std::abs(value) < 1e18) return std::to_string(static_cast<int64_t>(value));
  std::array<char, 32> digits{};
  // In single precision, so that a file of floats and one of text agree.
  return {digits.data(), std::to_chars(digits.begin(), digits.end(), static_cast<float>(value)).ptr};
}

}  // namespace

ClassLabels::ClassLabels(const DataFile& file, std::string field)
    : file_(file), field_(std::move(field)), numeric_(!file.is_text(field_)) {
  if (!numeric_) {
    names_ = file.text(field_);
    // As R, pandas and spreadsheets write a gap. `none` and `?` are often classes.
    const std::set<std::string> gaps{"NA", "NaN", "nan", "#N/A", "<NA>"};
    std::ranges::replace_if(names_, [&](const std::string& name) { return gaps.contains(name); }, "");
    return;
  }
  const at::Tensor values = file.numbers({field_}, at::kDouble).to(at::kDouble).contiguous();
  if (values.numel() != values.size(0)) {
    throw InputError(file.name(), ": ", quote(field_), " has ", values.numel() / values.size(0),
                     " values in each row, and classification needs one. Store class indices, or use --task regress.");
  }
  for (const double value : std::span(values.const_data_ptr<double>(), static_cast<size_t>(values.numel()))) {
    names_.push_back(shortest_form(value));
  }
}

void ClassLabels::learn(std::span<const int64_t> training_rows, std::optional<int64_t> classes,
                        Preprocessing& learnt) const {
  const auto is_index = [](const std::string& name) { return name.empty() || parse_integer(name); };
  if (std::ranges::all_of(names_, is_index)) {
    int64_t highest = 1;
    for (const std::string& name : names_) highest = std::max(highest, parse_integer(name).value_or(0));
    learnt.outputs = classes.value_or(std::min(highest, most_classes - 1) + 1);
    return;
  }

  std::set<std::string> distinct;
  for (const int64_t row : training_rows) distinct.insert(names_[static_cast<size_t>(row)]);
  distinct.erase(std::to_string(ignored_label));
  learnt.class_names.assign(distinct.begin(), distinct.end());
  learnt.outputs = classes.value_or(std::ssize(distinct));
  if (numeric_) std::ranges::sort(learnt.class_names, {}, parse_number);
  if (numeric_ && distinct.size() > 20 && 2 * distinct.size() > training_rows.size()) {
    throw InputError(file_.name(), ": ", quote(field_), " has ", distinct.size(), " different values in ",
                     counted(std::ssize(training_rows), "row"), ", which are hardly classes. Use --task regress.");
  }
  // A few words among class indices are far likelier to be slips than classes.
  const auto is_word = [&](const std::string& name) { return !numeric_ && !name.empty() && !parse_number(name); };
  const auto words = std::ranges::count_if(names_, is_word);
  if (words > 0 && 50 * words < rows()) {
    const auto first = std::ranges::find_if(names_, is_word);
    throw InputError(place(first - names_.begin()), ": the label ", quote(*first),
                     " is not a number, as nearly all others are. Mend it.");
  }
}

at::Tensor ClassLabels::encode(std::span<const int64_t> rows, const Preprocessing& learnt) const {
  std::map<std::string, int64_t> index_of{{std::to_string(ignored_label), ignored_label}};
  for (const std::string& name : learnt.class_names) index_of.emplace(name, std::ssize(index_of) - 1);
  at::Tensor labels = at::full({this->rows()}, ignored_label, at::kLong);
  auto* encoded = labels.data_ptr<int64_t>();
  for (const int64_t row : rows) {
    const std::string& name = names_[static_cast<size_t>(row)];
    std::optional<int64_t> index = parse_integer(name);
    if (!learnt.class_names.empty()) {
      const auto known = index_of.find(name);
      if (known == index_of.end()) {
        throw InputError(place(row), ": ", unknown_name("label", name, learnt.class_names),
                         " Every label must occur in the training rows.");
      }
      index = known->second;
    }
    if (!index || (*index != ignored_label && (*index < 0 || *index >= learnt.outputs))) {
      throw InputError(place(row), ": the label ", quote(name),
                       " is out of range; whole-number labels are class "
                       "indices, here from 0 to ",
                       learnt.outputs - 1, ". Mend it, or set the count with --model-option classes=N.");
    }
    encoded[row] = *index;
  }
  return labels;
}

}  // namespace lockstep::detail
