#include <algorithm>
#include <regex>

#include <lockstep/io/features/categories.h>
#include <lockstep/io/fields/numbers.h>
#include <lockstep/io/files/encoding.h>
#include <lockstep/runtime/option_names.h>

namespace lockstep::detail {
namespace {

// With more, a model that can embed them does.
constexpr size_t most_one_hot_names = 32;
// So few different values are categories, whatever else they look like.
constexpr int64_t few_names = 20;

bool is_a_time(const std::string& word) {
  static const std::regex pattern(
      R"((\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{2,4}|\d\d?:\d\d|\d\d?[- ][A-Za-z]{3,9}[- ]\d{2,4}|[A-Za-z]{3,9} \d\d?,? \d{4}).*)");
  return word.size() < 64 && std::regex_match(word, pattern);
}

bool has_a_unit(const std::string& word) {
  static const std::regex pattern(R"(([-+<>~$ ]|€|£|¥)*\d[\d.,' ]*[^\d]{0,8})");
  return word.size() < 64 && std::regex_match(word, pattern);
}

// What most of a column's different words are, if that is no category.
const char* other_kind_of(Names words, int64_t rows) {
  constexpr size_t enough = 1000;
  const int64_t different = std::ssize(words);
  words.resize(std::min(words.size(), enough));
  const auto most = [&](auto test) { return 2 * std::ranges::count_if(words, test) > std::ssize(words); };
  if (most(names_an_image)) return "the names of images, which can only be the one input";
  if (most(is_a_time)) return "dates or times. Turn them into numbers, such as the year, the weekday or the hour";
  if (most([](const std::string& word) {
        return could_be_number(word) && !is_missing(word) && std::isalpha(word.front() & 0x7f) == 0;
      }))
    return "numbers, but as text or among words. Store them as numbers, with empty cells for gaps";
  if (different > few_names && most(has_a_unit)) return "numbers with a unit or with spaces. Store them without";
  const auto is_a_sentence = [](const std::string& word) { return std::ranges::count(word, ' ') > 5; };
  if (different > few_names && (2 * different > rows || most(is_a_sentence)))
    return "free text or names, which can only be the one input";
  return nullptr;
}

}  // namespace

std::string spelling_of(const std::string& word, bool caseless) {
  return std::string(trim(caseless ? loose_form(word) : normal_form(word)));
}

void refuse_near_spellings(const DataFile& file, const std::string& field, const Names& words,
                           const DataOptions& options, const char* thing) {
  if (options.label_case != LabelCase::refuse) return;
  std::map<std::string, std::string> by_form;
  for (const std::string& word : words) {
    const std::string& other = by_form.emplace(loose_form(word), word).first->second;
    if (other == word) continue;
    throw InputError(file.name(), ": ", quote(field), " has ", quote(other), " and ", quote(word),
                     ", which differ only in letter case, width or a full stop. Pass ", option("label-case", "ignore"),
                     " if they are one ", thing, ", or ", option("label-case", "keep"), " if they are two.");
  }
}

Categories::Categories(InputSource source, const Preprocessing& learnt) : source_(std::move(source)) {
  const DataOptions& options = source_.options;
  const Names& fields = source_.fields;
  if (source_.purpose != Purpose::learn) {
    for (const Category& each : learnt.categories) add(each.input, /*is_named=*/true);
    return;
  }
  std::set<std::string> named;
  for (const std::string& name : options.categorical) {
    const std::string field = *named.insert(source_.file.require(name, option("categorical"))).first;
    if (std::ranges::count(fields, field) == 0)
      throw InputError(option("categorical"), " names ", quote(field), ", which is no input. Take it out.");
  }
  const Names words = fields.size() > 1 && options.tokens.empty() ? source_.file.word_columns(fields) : Names();
  for (const std::string& field : fields) {
    if (!named.contains(field) && std::ranges::count(words, field) == 0) continue;
    add(&field - fields.data(), named.contains(field));
    refuse_other_words(columns_.back());
  }
  const bool takes_them = options.needs.form == ModelNeeds::Form::numbers && !options.max_length &&
                          options.tokens.empty() && options.target != Target::inputs && options.target != Target::tags;
  if (empty() || takes_them) return;
  throw InputError(source_.file.name(), ": ", quote(columns_.front().field),
                   " holds categories, which neither a model of ", "sequences nor an autoencoder takes. Use ",
                   option("model", "mlp"), " with a label, or leave it out with ", option("ignore"), ".");
}

void Categories::add(int64_t input, bool is_named) {
  if (input < 0 || input >= std::ssize(source_.fields))
    throw InputError("the model has more inputs than are named. Name them all with ", option("input"), ".");
  const std::string& field = source_.fields[static_cast<size_t>(input)];
  WordColumn column{.input = input,
                    .field = field,
                    .words = source_.file.words(field),
                    .has_strings = source_.file.holds_strings(field),
                    .is_named = is_named};
  for (int64_t row = 0; row < column.words.rows(); ++row) {
    if (column.words.row(row).size() == 1) continue;
    throw InputError(source_.file.place(row, field),
                     " is a list, and a category is one value. Leave the column out with ", option("ignore"), ".");
  }
  columns_.push_back(std::move(column));
}

Names Categories::WordColumn::spellings(bool caseless) const {
  Names all;
  for (const std::string& word : words.distinct()) {
    const bool is_gap = !has_strings && names_a_gap(word);
    all.emplace_back(is_gap ? "" : spelling_of(word, caseless));
  }
  return all;
}

void Categories::refuse_other_words(const WordColumn& column) const {
  Names words = column.spellings(/*caseless=*/false);
  std::erase(words, "");
  if (const char* kind = column.is_named ? nullptr : other_kind_of(words, column.words.rows())) {
    throw InputError(source_.file.name(), ": ", quote(column.field), ", with cells such as ", quote(words.front()),
                     ", holds ", kind, ". Or leave the column out with ", option("ignore"),
                     "; or if these are categories, name it with ", option("categorical"), ".");
  }
  refuse_near_spellings(source_.file, column.field, words, source_.options, "category");
}

bool Categories::are(const std::vector<Category>& learnt) const {
  return std::ranges::equal(columns_, learnt, {}, &WordColumn::input, &Category::input);
}

Names Categories::other_fields() const {
  Names fields = source_.fields;
  for (const WordColumn& column : columns_) std::erase(fields, column.field);
  return fields;
}

void Categories::find_missing(int64_t rows, MissingValues& missing_values) const {
  constexpr auto role = MissingValues::Role::input_category;
  for (const WordColumn& column : columns_) {
    if (column.words.rows() != rows) {
      throw InputError(source_.file.name(), ": ", quote(column.field), " has ", counted(column.words.rows(), "row"),
                       ", but other inputs have ", rows, ". Name fields of one length.");
    }
    const Names spellings = column.spellings(/*caseless=*/false);
    for (int64_t row = 0; row < rows && !missing_values.tolerates(role); ++row) {
      if (spellings[static_cast<size_t>(column.code(row))].empty()) missing_values.report(row, {column.field}, 0, role);
    }
  }
}

void Categories::learn(RowSpan training_rows, Preprocessing& learnt) const {
  constexpr int64_t most_inputs = int64_t{1} << 20;
  if (empty()) return;
  learnt.ignores_category_case = source_.options.label_case == LabelCase::one_class;
  for (const WordColumn& column : columns_) {
    const Names spellings = column.spellings(learnt.ignores_category_case);
    std::vector<bool> used(spellings.size());
    for (const int64_t row : training_rows) used[static_cast<size_t>(column.code(row))] = true;
    std::set<std::string> names;
    for (size_t code = 0; code < used.size(); ++code) {
      if (used[code] && (learnt.fills_gaps || !spellings[code].empty())) names.insert(spellings[code]);
    }
    learnt.categories.push_back(
        {.input = column.input,
         .names = {names.begin(), names.end()},
         .embedded = source_.options.needs.embeds_categories && names.size() > most_one_hot_names});
    // An id travels in `x`, where fp32 holds whole numbers only so far.
    if (width_beside_numbers(learnt) <= most_inputs && names.size() < (size_t{1} << 24U)) continue;
    throw InputError(source_.file.name(), ": ", quote(column.field), " has ", with_commas(std::ssize(names)),
                     " categories, which are too many for this model. Join the rare ones, or leave it out with ",
                     option("ignore"), ".");
  }
}

Feed Categories::feed(RowSpan rows, const Preprocessing& learnt) {
  const at::Tensor ids = encoded_ ? at::Tensor() : at::empty({this->rows(), std::ssize(columns_)}, at::kInt);
  for (size_t i = 0; i < columns_.size(); ++i) {
    const WordColumn& column = columns_[i];
    const Names& names = learnt.categories[i].names;
    const Names spellings = column.spellings(learnt.ignores_category_case);
    std::vector<int32_t> id_of;
    for (const std::string& word : spellings) {
      const auto found = std::ranges::lower_bound(names, word);
      id_of.push_back(found != names.end() && *found == word ? static_cast<int32_t>(found - names.begin()) + 1 : 0);
    }
    for (int64_t row = 0; ids.defined() && row < this->rows(); ++row) {
      values_of<int32_t>(ids)[(static_cast<size_t>(row) * columns_.size()) + i] =
          id_of[static_cast<size_t>(column.code(row))];
    }
    const auto is_unseen = [&](int64_t row) {
      const auto code = static_cast<size_t>(column.code(row));
      return id_of[code] == 0 && !spellings[code].empty();
    };
    if (const auto first = std::ranges::find_if(rows, is_unseen); first != rows.end()) {
      log(Level::warning,
          concat(source_.file.name(), ": in ", counted(std::ranges::count_if(rows, is_unseen), "row"), ", ",
                 quote(column.field), " has a category that the training rows lack, such as ",
                 quote(column.words.word(column.code(*first))), ". It counts as none of the known ones."));
    }
  }
  if (!encoded_) encoded_ = array_of(ids);
  return {.name = "x", .holds = Feed::Holds::categories, .column = {.values = encoded_}, .type = source_.options.type};
}

int64_t width_beside_numbers(const Preprocessing& learnt) {
  int64_t width = std::ssize(learnt.marked);
  for (const Category& each : learnt.categories) width += each.embedded ? 1 : std::ssize(each.names);
  return width;
}

}  // namespace lockstep::detail
