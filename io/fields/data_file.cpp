#include <algorithm>
#include <bit>

#include <lockstep/io/fields/data_file.h>
#include <lockstep/io/fields/numbers.h>
#include <lockstep/runtime/error.h>
#include <lockstep/runtime/option_names.h>

namespace lockstep::detail {
namespace {

std::string plain_name(std::string_view name) {
  std::string plain = lowercase(trim(name));
  std::ranges::replace_if(plain, [](char letter) { return letter == ' ' || letter == '-'; }, '_');
  return plain.starts_with('/') ? plain.substr(1) : plain;
}

template <class Number>
void add_numbers(const Column& column, at::ScalarType type, Words& words) {
  std::unordered_map<int64_t, int32_t> code_of_bits;
  const at::Tensor all = column.values->all().to(type);
  const std::span<const Number> values = values_of<Number>(all);
  const int64_t width = column.values->row_values();
  for (int64_t row = 0; row < column.rows(); ++row) {
    const Span span = column.is_sequences() ? column.span(row) : Span{.begin = row, .length = 1};
    for (const Number value :
         values.subspan(static_cast<size_t>(span.begin * width), static_cast<size_t>(span.length * width))) {
      const auto [entry, is_new] = code_of_bits.try_emplace(std::bit_cast<int64_t>(value));
      if (is_new) entry->second = words.code_of(shortest_form(value));
      words.add_code(entry->second);
    }
    words.end_row();
  }
}

}  // namespace

Names DataFile::default_inputs(const Names& taken) const {
  for (const char* usual : {"x", "input_ids"}) {
    if (const auto found = find(usual); found && std::ranges::count(taken, *found) == 0) return {*found};
  }
  Names rest = fields();
  std::erase_if(rest, [&](const std::string& field) { return std::ranges::count(taken, field) > 0; });
  if (rest.size() <= 1) return rest;
  return {require("x", option("input"))};
}

Names DataFile::all_other_columns(const Names& taken) const {
  if (const auto ids = find("input_ids")) return {*ids};
  Names inputs = fields();
  std::erase_if(inputs, [&](const std::string& field) { return std::ranges::count(taken, field) > 0; });
  return inputs;
}

bool names_an_image(std::string_view name) {
  constexpr std::array endings{".jpg", ".jpeg", ".jpe",  ".jfif", ".png",  ".bmp", ".gif",
                               ".tif", ".tiff", ".webp", ".heic", ".avif", ".ppm", ".pgm"};
  const size_t dot = name.rfind('.');
  return dot != std::string_view::npos && std::ranges::count(endings, lowercase(trim(name.substr(dot)))) > 0;
}

Names DataFile::word_columns(const Names& among) const {
  Names found;
  std::ranges::copy_if(among, std::back_inserter(found),
                       [&](const auto& each) { return kind(each) == FieldKind::text; });
  return found;
}

bool DataFile::holds_images(const std::string& field) const {
  if (is_prose() || kind(field) != FieldKind::text) return false;
  const Names cells = text(field);
  return 2 * std::ranges::count_if(cells, names_an_image) > std::ssize(cells);
}

Column DataFile::images(const std::string& field) const {
  std::vector<std::filesystem::path> files;
  for (const std::string& cell : text(field)) files.push_back(folder_ / cell);
  return Column::of_files(files);
}

Names DataFile::text(const std::string& field) const {
  throw InputError(what(field), " does not hold text. Name another field, or drop ", option("tokens"), ".");
}

Words DataFile::word_lists(const std::string& field) const {
  throw InputError(what(field), " does not hold lists of words. Give all files the same layout.");
}

Column DataFile::numbers(const Names& fields, at::ScalarType parsed_type) const {
  if (fields.size() == 1) return column(fields.front(), parsed_type);
  std::vector<ArrayPointer> parts;
  for (const std::string& field : fields) {
    const Column part = column(field, parsed_type);
    if (part.is_sequences()) {
      throw InputError(what(field), " has rows of different lengths, which cannot be joined with other fields. ",
                       "Name it alone with ", option("input"), ".");
    }
    if (!parts.empty() && part.rows() != parts.front()->rows()) {
      throw InputError(what(field), " has ", counted(part.rows(), "row"), ", but ", quote(fields.front()), " has ",
                       parts.front()->rows(), ". Name fields of one length.");
    }
    parts.push_back(part.values);
  }
  return {.values = join_arrays(std::move(parts), parsed_type)};
}

std::string DataFile::place(int64_t row, const std::string& field) const {
  return concat(name(), ", ", quote(field), ", row ", row, " (counting from 0)");
}

std::string DataFile::place_among(int64_t row, const Names& fields, int64_t index) const {
  const auto with_element = [&](const std::string& field) {
    return concat(place(row, field), index > 0 ? concat(", element ", index) : "");
  };
  if (fields.size() == 1) return with_element(fields.front());
  if (numbers(fields, at::kFloat).values->row_values() == std::ssize(fields)) {
    return place(row, fields.at(static_cast<size_t>(index)));
  }
  for (const std::string& field : fields) {
    const int64_t width = column(field, at::kFloat).values->row_values();
    if (index < width) return with_element(field);
    index -= width;
  }
  return place(row, fields.back());
}

Words DataFile::words(const std::string& field, Strings strings) const {
  FieldKind found = kind(field);
  if (found == FieldKind::numbers && strings == Strings::as_written && holds_strings(field)) {
    const bool listed = std::ranges::any_of(text(field), [](const std::string& cell) { return cell.starts_with('['); });
    found = listed ? FieldKind::word_lists : FieldKind::text;
  }
  if (found == FieldKind::word_lists) return word_lists(field);
  Words all;
  if (found == FieldKind::text || has_digit_names(field)) {
    for (const std::string& cell : text(field)) {
      all.add(trim(cell));
      all.end_row();
    }
  } else if (const Column values = column(field, at::kDouble); values.values->type() == at::kUInt64) {
    add_numbers<uint64_t>(values, at::kUInt64, all);
  } else if (values.values->holds_integers()) {
    add_numbers<int64_t>(values, at::kLong, all);
  } else {
    add_numbers<double>(values, at::kDouble, all);
  }
  return all;
}

Names DataFile::as_written(const std::string& field) const {
  if (is_table(field) || kind(field) == FieldKind::text) return text(field);
  Names cells;
  if (kind(field) == FieldKind::numbers) {
    const Column values = column(field, at::kDouble);
    if (!values.is_sequences() && !values.values->holds_integers() && values.values->row_values() == 1) {
      const bool is_wide = values.values->type() == at::kDouble;
      const at::Tensor all = values.values->all().to(at::kDouble);
      for (const double value : values_of<double>(all)) cells.push_back(shortest_form(value, is_wide));
      return cells;
    }
  }
  const Words all = words(field);
  for (int64_t row = 0; row < all.rows(); ++row) {
    Names own;
    for (const int32_t code : all.row(row)) own.push_back(all.word(code));
    cells.push_back(join(own, " "));
  }
  return cells;
}

std::optional<std::string> DataFile::find(const std::string& name) const {
  if (by_plain_name_.empty()) {
    for (const std::string& field : fields()) {
      const auto [entry, is_new] = by_plain_name_.emplace(plain_name(field), field);
      if (!is_new) entry->second.reset();
    }
  }
  const std::string wanted = plain_name(name);
  const auto direct = by_plain_name_.find(wanted);
  if (direct != by_plain_name_.end() && direct->second) return direct->second;

  std::optional<std::string> found;
  const Names all = fields();
  if (std::ranges::count(all, name) > 0) return name;
  for (const std::string& field : all) {
    const std::string plain = plain_name(field);
    if (direct != by_plain_name_.end() ? plain != wanted : !plain.ends_with('/' + wanted)) continue;
    if (found) {
      throw InputError(name_, ": ", quote(name), " could be ", quote(*found), " or ", quote(field),
                       ". Spell it exactly, with ", option("input"), " or ", option("label"), ".");
    }
    found = field;
  }
  return found;
}

std::string DataFile::require(const std::string& name, const std::string& flag) const {
  if (auto found = find(name)) return *found;
  throw InputError(name_, ": ", unknown_name("field", name, fields()), " Name it with ", flag,
                   formats({}).contains(Format::csv)
                       ? concat("; or if the file has no header, pass ", option("header", "no"), ".")
                       : ".");
}

std::string DataFile::what(const std::string& field) const { return concat(name_, ": ", quote(field)); }

}  // namespace lockstep::detail
