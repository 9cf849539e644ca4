// Events of a user, an item and a time become each user's history. Its last item is for the test, the one before for
// validation, and the rest for training.

#include <algorithm>
#include <unordered_set>

#include <lockstep/io/features/field_choice.h>
#include <lockstep/io/features/tokens.h>
#include <lockstep/io/preparation/plan.h>
#include <lockstep/runtime/option_names.h>

namespace lockstep::detail {
namespace {

constexpr int64_t default_history = 50;

Words one_word_a_row(const DataFile& file, const std::string& field, MissingValues& missing_values, int64_t rows,
                     Strings strings) {
  Words words = file.words(field, strings);
  if (words.starts() != first_rows(rows + 1)) {
    throw InputError(file.name(), ": ", quote(field), " must have one value in each of the ", counted(rows, "row"),
                     ".");
  }
  for (int64_t row = 0; row < rows; ++row) {
    if (words.word(words.row(row).front()).empty()) missing_values.report(row, {field});
  }
  return words;
}

// Year first, and all of one length, so that the order of the texts is that of the times.
bool is_sortable_time(std::string_view text) {
  const auto digits = [&](size_t begin, size_t count) {
    return text.substr(begin, count).find_first_not_of("0123456789") == std::string_view::npos;
  };
  const bool has_date =
      text.size() >= 10 && digits(0, 4) && digits(5, 2) && digits(8, 2) && !digits(4, 1) && text[4] == text[7];
  return has_date && (text.size() == 10 || (text.size() >= 16 && digits(11, 2) && text[13] == ':' && digits(14, 2)));
}

std::string_view zone_of(std::string_view time) {
  return time.substr(std::min(time.find_first_not_of("0123456789:.", 11), time.size()));
}

// Events at one time keep the file's order.
void sort_by_time(const DataFile& file, const std::string& field, Rows& rows) {
  const auto by = [&](const auto& times) {
    std::ranges::stable_sort(rows, {}, [&](int64_t row) -> const auto& { return times[static_cast<size_t>(row)]; });
  };
  if (file.kind(field) == FieldKind::numbers) {
    const at::Tensor stored = file.numbers({field}, at::kDouble).values->all();
    const at::Tensor times = stored.to(stored.is_floating_point() ? at::kDouble : at::kLong);
    times.is_floating_point() ? by(values_of<double>(times)) : by(values_of<int64_t>(times));
    return;
  }
  Names times = file.text(field);
  const std::string zone(zone_of(times[static_cast<size_t>(rows.front())]));
  for (const int64_t row : rows) {
    std::string& time = times[static_cast<size_t>(row)];
    if (!is_sortable_time(time) || zone_of(time) != zone || zone.ends_with('M')) {
      throw InputError(file.place(row, field), ": ", quote(time),
                       " is not a time that sorts without doubt. Write all as ",
                       "numbers, or as in 2024-02-01 13:30:00 and in one time zone.");
    }
    time.resize(time.size() - zone.size());
    if (time.size() > 10) time[10] = ' ';
  }
  by(times);
}

struct Histories {
  Names users;
  /// Token ids, a sequence for each user.
  Column items;
};

Histories read_histories(const DataFile& file, const DataOptions& options, Purpose purpose, Preprocessing& learnt) {
  const Names fields = input_fields(file, learnt);
  if (fields.size() != 3)
    throw InputError(file.name(), " needs three fields. Name them with ", option("input", "USER,ITEM,TIME"), ".");
  const int64_t events = file.rows(fields[0]);
  MissingValues missing_values(file, events, options);
  const Strings strings = learnt.revision > 0 ? Strings::as_written : Strings::as_cells;
  const Words users = one_word_a_row(file, fields[0], missing_values, events, strings);
  const Words items = one_word_a_row(file, fields[1], missing_values, events, strings);
  one_word_a_row(file, fields[2], missing_values, events, strings);
  Rows rows = missing_values.usable_rows();
  const auto user_of = [&](int64_t row) { return users.row(row).front(); };
  sort_by_time(file, fields[2], rows);
  std::ranges::stable_sort(rows, {}, user_of);

  // Every item of the file is a candidate, also one that only a held-out event names.
  if (purpose == Purpose::learn) {
    Names catalogue = items.distinct();
    std::erase(catalogue, "");
    learnt.tokens = "items";
    set_vocabulary(std::move(catalogue), options.starting_from, learnt);
  }
  const std::vector<int32_t> id_of = token_ids(items.distinct(), learnt);
  Histories histories;
  std::vector<int32_t> ids;
  std::vector<int64_t> starts;
  for (size_t i = 0; i < rows.size(); ++i) {
    if (i == 0 || user_of(rows[i]) != user_of(rows[i - 1])) {
      starts.push_back(std::ssize(ids));
      histories.users.push_back(users.word(user_of(rows[i])));
    }
    const int32_t item = items.row(rows[i]).front();
    ids.push_back(id_of[static_cast<size_t>(item)]);
    if (ids.back() == Preprocessing::unknown_token && purpose != Purpose::predict) {
      throw InputError(file.place(rows[i], fields[1]), ": the weights were trained without the item ",
                       quote(items.word(item)), ". Take them alone with ", option("init-partial"), ".");
    }
  }
  starts.push_back(std::ssize(ids));
  if (const auto unknown = std::ranges::count(ids, Preprocessing::unknown_token); unknown > 0) {
    log(Level::warning, concat(file.name(), ": read the items of ", counted(unknown, "event"), " as unknown."));
  }
  histories.items = Column::of_starts(array_of(to_tensor(ids)), starts);
  return histories;
}

Feed recent_items(const Column& items, const std::vector<Span>& spans, const DataOptions& options) {
  return {
      .name = "x", .column = Column::of_spans(items.values, spans), .length = options.needs.shortest, .mask = "mask"};
}

// Each item but a history's first is a target once. The most recent window is the full one.
Split training_windows(const Column& items, const DataOptions& options, int64_t longest) {
  std::vector<Span> inputs;
  std::vector<Span> targets;
  for (const auto [begin, length] : items.all_spans()) {
    for (int64_t end = length >= 3 ? length - 3 : length - 1; end > 0; end -= longest) {
      inputs.push_back({.begin = begin + std::max<int64_t>(0, end - longest), .length = std::min(end, longest)});
      targets.push_back({.begin = inputs.back().begin + 1, .length = inputs.back().length});
    }
  }
  const Feed x = recent_items(items, inputs, options);
  return {.feeds = {x,
                    {.name = "y",
                     .column = Column::of_spans(items.values, targets),
                     .padding = ignored_label,
                     .length = x.length}},
          .rows = to_tensor(first_rows(std::ssize(inputs)))};
}

bool repeats_in_training(const Column& items) {
  const std::span<int32_t> ids = values_of<int32_t>(items.values->recipe().tensor);
  return std::ranges::any_of(items.all_spans(), [&](Span history) {
    const int64_t trained = history.length >= 3 ? history.length - 2 : history.length;
    const auto first = ids.begin() + history.begin;
    return std::ssize(std::unordered_set(first, first + trained)) < trained;
  });
}

// `held_out` counts from the end of each history; with 0 all of it is input.
Split ranking_split(const Column& items, const DataOptions& options, const Preprocessing& learnt, int64_t held_out) {
  const int64_t longest = learnt.max_length;
  const std::span<int32_t> ids = values_of<int32_t>(items.values->recipe().tensor);
  std::vector<Span> recent;
  std::vector<Span> seen;
  std::vector<int64_t> targets;
  int64_t repeats = 0;
  for (const auto [begin, length] : items.all_spans()) {
    if (held_out > 0 && length < 3) continue;
    const int64_t known = length - held_out;
    seen.push_back({.begin = begin, .length = learnt.ranks_seen_items ? 0 : known});
    recent.push_back({.begin = begin + std::max<int64_t>(0, known - longest), .length = std::min(known, longest)});
    if (held_out == 0) continue;
    targets.push_back(ids[static_cast<size_t>(begin + known)]);
    repeats += static_cast<int64_t>(std::count(ids.begin() + begin, ids.begin() + begin + known, targets.back()) > 0);
  }
  if (repeats > 0 && !learnt.ranks_seen_items) {
    log(Level::warning,
        concat(counted(repeats, "held-out item"), " had been seen by their users. The model ranks only ",
               "unseen items, so these count as misses."));
  }
  Split split{
      .feeds = {recent_items(items, recent, options), {.name = "seen", .column = Column::of_spans(items.values, seen)}},
      .rows = to_tensor(first_rows(std::ssize(seen)))};
  if (held_out > 0) split.feeds.push_back({.name = "y", .column = {.values = array_of(to_tensor(targets))}});
  return split;
}

void refuse_other_options(const DataOptions& options, Purpose purpose) {
  const HoldOut& split = options.hold_out;
  const bool has_files = !options.valid.files.empty() || !options.test.files.empty();
  if (purpose != Purpose::predict && (has_files || split.valid_fraction > 0 || split.test_fraction > 0)) {
    throw InputError(option("task", "next-item"), " holds out each user's last two items. Drop ", option("valid"), ", ",
                     option("test"), " and their fractions.");
  }
  if (!options.tokens.empty() || options.log1p || options.normalize == Normalize::per_sample) {
    throw InputError(option("task", "next-item"), " takes items as they are. Drop ", option("tokens"), ", ",
                     option("log1p"), " and ", option("normalize"), ".");
  }
}

}  // namespace

Plan plan_histories(const DataFile& file, const DataOptions& options, Purpose purpose, Preprocessing& learnt) {
  refuse_other_options(options, purpose);
  Histories histories = read_histories(file, options, purpose, learnt);
  const Column& items = histories.items;
  if (purpose == Purpose::learn) {
    learnt.ranks_seen_items = repeats_in_training(items);
    learnt.max_length = options.max_length.value_or(default_history);
    learnt.sample_shape = {learnt.max_length};
    learnt.outputs = learnt.vocabulary_size;
  }
  if (purpose == Purpose::predict) {
    return {.test = ranking_split(items, options, learnt, 0), .users = std::move(histories.users)};
  }
  Plan plan{.train = training_windows(items, options, learnt.max_length),
            .valid = ranking_split(items, options, learnt, 2),
            .test = ranking_split(items, options, learnt, 1)};
  if (plan.train.rows.numel() == 0 || plan.test.rows.numel() == 0) {
    throw InputError(file.name(), " has too few events for each user to train and test on. Check ",
                     option("input", "USER,ITEM,TIME"), ".");
  }
  if (const int64_t few = items.rows() - plan.test.rows.numel(); few > 0) {
    log(Level::warning, concat(file.name(), ": ", counted(few, "user"), " with under three events are not evaluated."));
  }
  return plan;
}

}  // namespace lockstep::detail
