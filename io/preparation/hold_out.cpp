#include <algorithm>
#include <cmath>
#include <set>

#include <lockstep/io/files/encoding.h>
#include <lockstep/io/preparation/hold_out.h>
#include <lockstep/io/sampler.h>
#include <lockstep/runtime/error.h>
#include <lockstep/runtime/option_names.h>
#include <lockstep/runtime/seeds.h>

namespace lockstep::detail {
namespace {

template <class Value>
Rows rank_values(const std::vector<Value>& values) {
  const std::set<Value> distinct(values.begin(), values.end());
  const std::vector<Value> sorted(distinct.begin(), distinct.end());
  Rows ranks;
  for (const Value& value : values) ranks.push_back(std::ranges::lower_bound(sorted, value) - sorted.begin());
  return ranks;
}

// Joining two groups by mistake does no harm, but splitting one puts it on both sides.
Names in_first_spelling(Names names) {
  std::map<std::string, std::string> by_form;
  std::map<std::string, std::string> by_name;
  for (std::string& name : names) {
    const auto [known, is_new] = by_name.try_emplace(name);
    if (is_new) known->second = by_form.try_emplace(loose_form(std::string(trim(name))), name).first->second;
    name = known->second;
  }
  return names;
}

// For each row of the file, the place of its group in sorted order.
Rows groups_of(const DataFile& file, const std::string& name, GroupNames names) {
  const std::string field = file.require(name, option("split", "group:FIELD"));
  if (file.kind(field) != FieldKind::numbers)
    return rank_values(names == GroupNames::exact ? file.text(field) : in_first_spelling(file.text(field)));
  const Column column = file.numbers({field}, at::kDouble);
  const at::Tensor values = column.values->all().to(at::kDouble);
  if (column.is_sequences() || values.numel() != values.size(0) || values.isnan().any().item<bool>()) {
    throw InputError(file.name(), ": ", option("split", "group"), " needs one value in each row of ", quote(field),
                     ".");
  }
  return rank_values(std::vector(values.const_data_ptr<double>(), values.const_data_ptr<double>() + values.numel()));
}

// Moves the last `count` of `units` out and returns them.
Rows take_last(Rows& units, double count) {
  const auto first = units.end() - std::clamp<int64_t>(std::llround(count), 0, std::ssize(units));
  Rows taken(first, units.end());
  units.erase(first, units.end());
  return taken;
}

// With a fifth, those are the units at 4, 9, 14 and so on.
Rows take_evenly(Rows& units, double fraction) {
  const auto due = [fraction](size_t seen) { return std::floor((static_cast<double>(seen) * fraction) + 1e-9); };
  Rows taken;
  Rows rest;
  for (size_t i = 0; i < units.size(); ++i) (due(i + 1) > due(i) ? taken : rest).push_back(units[i]);
  units = std::move(rest);
  return taken;
}

Rows take_fold(Rows& units, const HoldOut& how) {
  Rows taken;
  Rows rest;
  for (int64_t i = 0; i < std::ssize(units); ++i) {
    const int64_t part = how.method == HoldOut::Method::every_nth ? i % how.folds : i * how.folds / std::ssize(units);
    (part + 1 == how.fold ? taken : rest).push_back(units[static_cast<size_t>(i)]);
  }
  units = std::move(rest);
  return taken;
}

SplitRows split_units(Rows units, const HoldOut& how) {
  const auto total = static_cast<double>(units.size());
  SplitRows split;
  if (how.method == HoldOut::Method::every_nth) {
    split.test = take_evenly(units, how.test_fraction);
    split.valid = take_evenly(units, how.valid_fraction / (1 - how.test_fraction));
  } else {
    if (how.method == HoldOut::Method::random)
      units = subset_sampler(units).order(derive_seed(how.seed, Stream::split));
    split.test = take_last(units, total * how.test_fraction);
    split.valid = take_last(units, total * how.valid_fraction);
  }
  if (how.folds > 0) split.valid = take_fold(units, how);
  split.train = std::move(units);
  for (Rows* part : {&split.train, &split.valid, &split.test}) std::ranges::sort(*part);
  return split;
}

SplitRows split_groups(const Rows& rows, const HoldOut& how, const DataFile& file, GroupNames names) {
  const Rows group_of = groups_of(file, how.group_field, names);
  if (rows.back() >= std::ssize(group_of)) {
    throw InputError(file.name(), ": ", quote(how.group_field), " has fewer rows than the inputs.");
  }
  std::set<int64_t> present;
  for (const int64_t row : rows) present.insert(group_of[static_cast<size_t>(row)]);
  SplitRows split = split_units({present.begin(), present.end()}, how);
  for (Rows* part : {&split.train, &split.valid, &split.test}) {
    const Rows groups = std::exchange(*part, {});
    std::ranges::copy_if(rows, std::back_inserter(*part), [&](int64_t row) {
      return std::ranges::binary_search(groups, group_of[static_cast<size_t>(row)]);
    });
  }
  return split;
}

}  // namespace

SplitRows hold_out(Rows rows, const HoldOut& how, const DataFile& file, GroupNames names) {
  const bool in_range = how.valid_fraction >= 0 && how.test_fraction >= 0 && how.valid_fraction + how.test_fraction < 1;
  if (!in_range) {
    throw InputError(option("valid-fraction"), " and ", option("test-fraction"),
                     " must not be negative, and must add up to less than 1.");
  }
  if (how.valid_fraction == 0 && how.test_fraction == 0 && how.folds == 0) return {.train = std::move(rows)};
  const bool by_group = how.method == HoldOut::Method::group;
  const int64_t total = std::ssize(rows);
  SplitRows split = by_group ? split_groups(rows, how, file, names) : split_units(std::move(rows), how);
  const auto require_rows = [&](const Rows& part, bool wanted, const char* purpose) {
    if (!wanted || !part.empty()) return;
    throw InputError(file.name(), ": of its ", counted(total, "row"), by_group ? ", held out in whole groups," : "",
                     " none is left for ", purpose, ". Change ", option(how.folds > 0 ? "fold" : "valid-fraction"),
                     " or ", option("test-fraction"), ".");
  };
  require_rows(split.train, true, "training");
  require_rows(split.valid, how.valid_fraction > 0 || how.folds > 0, "validation");
  require_rows(split.test, how.test_fraction > 0, "testing");
  return split;
}

}  // namespace lockstep::detail
