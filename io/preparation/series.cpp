#include <algorithm>
#include <chrono>
#include <cmath>
#include <regex>

#include <lockstep/io/features/categories.h>
#include <lockstep/io/preparation/series.h>
#include <lockstep/runtime/option_names.h>

namespace lockstep::detail {
namespace {

// Of a date with the year first, and perhaps a time of day and a zone.
std::optional<double> seconds_of(const std::string& text) {
  static const std::regex pattern(
      R"((\d{4})[-/](\d\d?)(?:[-/](\d\d?)(?:[T ](\d\d?):(\d\d)(?::(\d\d(?:\.\d+)?))? ?(?:Z|UTC|([-+]\d\d):?(\d\d)?)?)?)?)");
  std::smatch parts;
  if (text.size() > 64 || !std::regex_match(text, parts, pattern)) return std::nullopt;
  const auto part = [&](size_t index, double otherwise = 0) {
    return parse_number(parts.str(index)).value_or(otherwise);
  };
  const auto date =
      std::chrono::year(static_cast<int>(part(1))) / static_cast<int>(part(2)) / static_cast<int>(part(3, 1));
  if (!date.ok()) return std::nullopt;
  const auto days = static_cast<double>(std::chrono::sys_days(date).time_since_epoch().count());
  const double hours = (24 * days) + part(4) - part(7);
  return (60 * ((60 * hours) + part(5) - std::copysign(part(8), part(7)))) + part(6);
}

std::vector<double> times_of(const DataFile& file, const std::string& field) {
  std::vector<double> times;
  if (file.kind(field) == FieldKind::numbers) {
    const at::Tensor all = file.numbers({field}, at::kDouble).values->all().to(at::kDouble);
    times.assign(all.const_data_ptr<double>(), all.const_data_ptr<double>() + all.numel());
  } else {
    for (const std::string& cell : file.text(field)) times.push_back(seconds_of(cell).value_or(NAN));
  }
  const auto odd = std::ranges::find_if(times, [](double time) { return !std::isfinite(time); });
  if (odd == times.end()) return times;
  throw InputError(file.place(odd - times.begin(), field),
                   " is not a time that sorts without doubt. Write numbers, or as in ",
                   "2024-02-01 13:30; or if the rows are in order, leave the column out with ", option("ignore"), ".");
}

std::string usual_time_field(const DataFile& file, const DataOptions& options) {
  Names candidates = file.fields();
  for (const std::string& name : options.ignored) std::erase(candidates, file.require(name, option("ignore")));
  for (const std::string& field : file.word_columns(candidates)) {
    if (seconds_of(file.text(field).front())) return field;
  }
  for (const char* name : {"timestamp", "datetime", "date", "time"}) {
    if (const auto found = file.find(name); found && std::ranges::count(candidates, *found) > 0) return *found;
  }
  return "";
}

Names series_names(const Words& words, bool caseless) {
  Names names;
  for (const std::string& word : words.distinct()) names.push_back(spelling_of(word, caseless));
  return names;
}

Rows series_of_rows(const DataFile& file, const std::string& field, int64_t rows, bool caseless) {
  const Words words = file.words(field);
  if (words.starts() != first_rows(rows + 1))
    throw InputError(file.name(), ": ", option("series"), " needs one value in each row of ", quote(field), ".");
  if (const auto gap = std::ranges::find(words.distinct(), ""); gap != words.distinct().end()) {
    throw InputError(file.place(words.first_row_with(static_cast<int32_t>(gap - words.distinct().begin())), field),
                     " is empty. Say which series the row belongs to.");
  }
  std::map<std::string, int64_t> numbers;
  Rows of_code;
  for (const std::string& name : series_names(words, caseless))
    of_code.push_back(numbers.emplace(name, std::ssize(numbers)).first->second);
  Rows series;
  for (const int32_t code : words.codes()) series.push_back(of_code[static_cast<size_t>(code)]);
  return series;
}

std::vector<bool> marks_of(RowSpan rows, int64_t count) {
  std::vector<bool> marks(static_cast<size_t>(count));
  for (const int64_t row : rows) marks[static_cast<size_t>(row)] = true;
  return marks;
}

}  // namespace

void choose_series_fields(const DataFile& file, DataOptions& options, Preprocessing& learnt) {
  const SeriesOptions& asked = options.series;
  learnt.window = asked.window.value();
  learnt.horizon = asked.horizon.value_or(1);
  learnt.time = asked.time.empty() ? usual_time_field(file, options) : file.require(asked.time, option("time"));
  if (!asked.series.empty()) {
    learnt.series = file.require(asked.series, option("series"));
    learnt.ignores_category_case = options.label_case == LabelCase::one_class;
    refuse_near_spellings(file, learnt.series, series_names(file.words(learnt.series), /*caseless=*/false), options,
                          "series");
  }
  for (const std::string& field : {learnt.time, learnt.series}) {
    const auto names_it = [&](const std::string& name) { return file.find(name) == field; };
    if (!field.empty() && options.inputs.empty() && std::ranges::none_of(options.categorical, names_it))
      options.ignored.push_back(field);
  }
}

Preprocessing for_rows(Preprocessing learnt) {
  if (learnt.window == 0 || learnt.sample_shape.empty()) return learnt;
  learnt.sample_shape.erase(learnt.sample_shape.begin());
  learnt.outputs /= learnt.horizon;
  for (std::vector<double>* each : {&learnt.target_scaling.mean, &learnt.target_scaling.deviation})
    each->resize(each->size() / static_cast<size_t>(learnt.horizon));
  return learnt;
}

Preprocessing for_windows(Preprocessing learnt) {
  if (learnt.window == 0) return learnt;
  learnt.sample_shape.insert(learnt.sample_shape.begin(), learnt.window);
  learnt.outputs *= learnt.horizon;
  learnt.target_shape.clear();
  for (std::vector<double>* each : {&learnt.target_scaling.mean, &learnt.target_scaling.deviation}) {
    const std::vector<double> of_row = *each;
    for (int64_t step = 1; step < learnt.horizon; ++step) each->insert(each->end(), of_row.begin(), of_row.end());
  }
  return learnt;
}

Timeline::Timeline(const DataFile& file, int64_t rows, const Preprocessing& learnt)
    : file_(file), window_(learnt.window), horizon_(learnt.horizon), order_(to_tensor(first_rows(rows))) {
  const std::span<int64_t> order = values_of<int64_t>(order_);
  const std::string time = learnt.time.empty() ? "" : file.require(learnt.time, option("time"));
  const std::vector<double> times = time.empty() ? std::vector<double>() : times_of(file, time);
  if (!time.empty() && std::ssize(times) != rows)
    throw InputError(file.name(), ": ", quote(time), " must have one time in each of the ", counted(rows, "row"), ".");
  if (!time.empty()) std::ranges::stable_sort(order, {}, [&](int64_t row) { return times[static_cast<size_t>(row)]; });
  if (!learnt.series.empty()) {
    series_field_ = file.require(learnt.series, option("series"));
    const Rows series = series_of_rows(file, series_field_, rows, learnt.ignores_category_case);
    const auto series_of = [&](int64_t row) { return series[static_cast<size_t>(row)]; };
    std::ranges::stable_sort(order, {}, series_of);
    for (size_t at = 1; at < order.size(); ++at) {
      if (series_of(order[at]) != series_of(order[at - 1])) starts_.push_back(static_cast<int64_t>(at));
    }
  }
  starts_.push_back(rows);
  if (time.empty()) {
    log(Level::info,
        concat(file.name(), " has no column of dates, so its first row counts as the earliest. To sort by ",
               "a column, name it with ", option("time"), "."));
  } else {
    check_steps(time, times);
  }
}

void Timeline::check_steps(const std::string& field, const std::vector<double>& times) const {
  const auto* order = order_.const_data_ptr<int64_t>();
  std::vector<std::pair<double, int64_t>> steps;  // Each with the row that it leads to.
  for (size_t series = 0; series + 1 < starts_.size(); ++series) {
    for (int64_t at = starts_[series] + 1; at < starts_[series + 1]; ++at) {
      steps.emplace_back(times[static_cast<size_t>(order[at])] - times[static_cast<size_t>(order[at - 1])], order[at]);
      if (steps.back().first > 0) continue;
      throw InputError(file_.place(order[at], field),
                       " has the time of an earlier row. If the file holds several series, ", "name their column with ",
                       option("series"),
                       ". Each series needs one row for each time, with the date and the hour in one column.");
    }
  }
  if (steps.empty()) return;
  std::ranges::sort(steps);
  const double usual = steps[steps.size() / 2].first;
  const auto jumps = std::ranges::count_if(steps, [&](const auto& step) { return step.first > 1.5 * usual; });
  if (jumps == 0) return;
  log(Level::warning, concat(file_.place(steps.back().second, field), " comes after the longest of ",
                             counted(jumps, "jump"), " in time. Windows count rows, and so reach across them."));
}

SplitRows Timeline::hold_out(const Rows& usable, const HoldOut& how, GroupNames names) const {
  if (how.method == HoldOut::Method::group) return detail::hold_out(usable, how, file_, names);
  detail::hold_out(usable, how, file_, names);  // Refuses fractions that make no sense.
  const std::vector<bool> is_usable = marks_of(usable, order_.numel());
  SplitRows split;
  for (size_t series = 0; series + 1 < starts_.size(); ++series) {
    const auto length = static_cast<double>(starts_[series + 1] - starts_[series]);
    const int64_t test = starts_[series + 1] - std::llround(length * how.test_fraction);
    const int64_t valid = test - std::llround(length * how.valid_fraction);
    for (int64_t at = starts_[series]; at < starts_[series + 1]; ++at) {
      const int64_t row = order_.const_data_ptr<int64_t>()[at];
      if (is_usable[static_cast<size_t>(row)])
        (at >= test ? split.test : (at >= valid ? split.valid : split.train)).push_back(row);
    }
  }
  if ((how.valid_fraction > 0 && split.valid.empty()) || (how.test_fraction > 0 && split.test.empty()) ||
      split.train.empty())
    throw InputError(file_.name(), ": its series are too short for those fractions of held-out rows. Change them.");
  return split;
}

void Timeline::lay_windows(Split& split, const Rows& usable, bool has_targets) const {
  const std::vector<bool> is_usable = marks_of(usable, order_.numel());
  const std::vector<bool> is_own = marks_of(values_of<int64_t>(split.rows), order_.numel());
  const int64_t horizon = has_targets ? horizon_ : 0;
  Rows firsts;
  Rows left_out;  // A row of each series that has some in the split, and no window.
  for (size_t series = 0; series + 1 < starts_.size(); ++series) {
    const size_t before = firsts.size();
    std::optional<int64_t> own_row;
    int64_t usable_run = 0;
    int64_t own_run = 0;
    for (int64_t at = starts_[series]; at < starts_[series + 1]; ++at) {
      const auto row = static_cast<size_t>(order_.const_data_ptr<int64_t>()[at]);
      usable_run = is_usable[row] ? usable_run + 1 : 0;
      own_run = is_own[row] ? own_run + 1 : 0;
      if (!own_row && is_own[row]) own_row = row;
      if (usable_run >= window_ + horizon && own_run >= horizon) firsts.push_back(at + 1 - window_ - horizon);
    }
    if (own_row && firsts.size() == before) left_out.push_back(*own_row);
  }
  if (firsts.empty()) {
    throw InputError(file_.name(), ": a split of ", counted(split.rows.numel(), "row"), " has no room for a window of ",
                     window_, has_targets ? concat(" and a horizon of ", horizon) : "",
                     ". Give it more rows of one series, or lower those.");
  }
  if (!left_out.empty()) {
    log(Level::warning,
        concat("left out ", with_commas(std::ssize(left_out)), " series with too few rows for a window of ", window_,
               has_targets ? concat(" and a horizon of ", horizon, " in a split") : "", ", such as that of ",
               file_.place(left_out.front(), series_field_), "."));
  }
  split.rows = to_tensor(firsts);
  split.windows = {.order = order_, .length = window_, .horizon = horizon_};
}

}  // namespace lockstep::detail
