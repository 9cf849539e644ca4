#include <algorithm>

#include <lockstep/io/preparation/plan.h>

namespace lockstep {
namespace {

using namespace detail;

std::string describe_numbers(const DataFile& file, const std::string& field) {
  const Column column = file.numbers({field}, at::kFloat);
  const Array& values = *column.values;
  std::string text = values.holds_integers() ? "whole numbers" : "numbers";
  if (column.is_sequences()) {
    const auto [shortest, longest] = std::ranges::minmax(column.all_spans(), {}, &Span::length);
    text += concat(" in sequences of ", shortest.length, " to ", longest.length);
  }
  if (!values.row_shape().empty()) text += concat(", shape ", values.row_shape());
  return values.recipe().kind == Recipe::Kind::sparse ? text + ", sparse" : text;
}

std::string describe_field(const DataFile& file, const std::string& field) {
  try {
    const std::string rows = counted(file.rows(field), "row");
    if (file.holds_images(field)) return concat(rows, " of images");
    if (file.kind(field) == FieldKind::numbers) return concat(rows, " of ", describe_numbers(file, field));
    const Words words = file.words(field);
    return concat(rows, " of ", file.kind(field) == FieldKind::text ? "text, " : "lists of words, ",
                  words.distinct().size(), " distinct",
                  words.distinct().empty() ? "" : concat(", first ", quote(words.word(0))));
  } catch (const InputError& error) {
    return concat("cannot be used: ", error.what());
  }
}

}  // namespace

bool is_folder_of_data(const std::filesystem::path& folder) {
  return !fs::exists(folder / "checkpoints") && std::ranges::any_of(files_in(folder), [](const fs::path& file) {
    return names_an_image(file.native()) || file.extension() == ".parquet" || file.extension() == ".arrow";
  });
}

std::vector<std::string> describe_fields(const DataOptions& options) {
  constexpr size_t most_listed = 30;
  OpenOptions how = open_options(options, Purpose::learn);
  if (how.prose == OpenOptions::Prose::never) how.prose = OpenOptions::Prose::lines;
  how.expected_fields.insert(how.expected_fields.end(), {"label", "labels", "y", options.label});
  const DataFilePointer file = open_source(options.train, how);
  const Names fields = file->fields();
  Names lines{concat(file->name(), ": ", file->format(), ", ", counted(std::ssize(fields), "field"))};
  for (size_t i = 0; i < fields.size(); ++i) {
    if (i == most_listed && i + 1 < fields.size()) {
      lines.push_back(concat("  (", fields.size() - most_listed - 1, " more)"));
      i = fields.size() - 1;
    }
    lines.push_back(concat("  ", printable(fields[i]), ": ", describe_field(*file, fields[i])));
  }
  return lines;
}

}  // namespace lockstep
