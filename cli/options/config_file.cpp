#include <yaml-cpp/yaml.h>

#include <lockstep/cli/options/arguments.h>
#include <lockstep/cli/options/config_file.h>
#include <lockstep/cli/options/option_table.h>
#include <lockstep/io/files.h>

namespace lockstep::cli {
namespace {

// A list is what commas separate on the command line.
std::string flat_text(const YAML::Node& node, const std::string& place) {
  if (node.IsScalar() && !node.Scalar().empty()) return node.Scalar();
  if (node.IsScalar() || node.IsNull()) throw InputError(place, " has no value. Give it one, or remove the line.");
  if (node.IsMap()) throw InputError(place, " must be a value or a list, and not have keys of its own.");
  std::vector<std::string> items;
  for (const YAML::Node& item : node) {
    if (!item.IsScalar()) throw InputError(place, " must be a list of plain values.");
    items.push_back(item.Scalar());
  }
  return items.empty() ? "none" : join(items, ",");
}

std::vector<Given> values_of(const OptionSpec& option, const YAML::Node& node, const std::string& place) {
  const bool has_entries = option.repeatable && (node.IsSequence() || (node.IsMap() && option.name == "model-option"));
  if (!has_entries) return {{.text = flat_text(node, place), .place = place}};
  std::vector<Given> values;
  for (const auto& entry : node) {
    values.push_back({.text = node.IsMap() ? concat(flat_text(entry.first, place), '=', flat_text(entry.second, place))
                                           : flat_text(entry, place),
                      .place = place});
  }
  return values;
}

// Pages and word processors leave them. They look like spaces, and YAML takes them for letters.
void refuse_no_break_spaces(const std::string& text, const std::string& path) {
  constexpr std::string_view space = "\xc2\xa0";
  int64_t number = 0;
  for (const std::string& line : split(text, '\n')) {
    ++number;
    const std::string_view code = trim(std::string_view(line).substr(0, line.find('#')));
    for (size_t at = code.find(space); at != std::string::npos; at = code.find(space, at + 1)) {
      const size_t end = at + space.size();
      if (at > 0 && end < code.size() && std::string_view(":-, [").find(code[at - 1]) == std::string::npos &&
          code[end] != ':')
        continue;
      throw InputError(quote(path), ", line ", number, " has a no-break space (U+00A0). Type an ordinary space there.");
    }
  }
}

std::vector<YAML::Node> parse(const std::string& path) {
  const std::string text = read_text_file(path);
  refuse_no_break_spaces(text, path);
  try {
    std::vector<YAML::Node> documents = YAML::LoadAll(text);
    std::erase_if(documents, [](const YAML::Node& document) { return document.IsNull(); });
    return documents;
  } catch (const YAML::Exception& error) {
    throw InputError(quote(path), ", line ", error.mark.line + 1, ": ", printable(error.msg),
                     ". Mend the YAML there; indent with spaces, and put quotes around a value that starts with *.");
  }
}

}  // namespace

GivenOptions read_config_file(const std::string& path) {
  const std::vector<YAML::Node> documents = parse(path);
  if (documents.empty())
    throw InputError(quote(path), " sets nothing. Add lines such as 'lr: 0.01', or drop --config.");
  if (documents.size() > 1 || !documents.front().IsMap()) {
    throw InputError(quote(path), " must be one YAML document of lines such as 'lr: 0.01'.");
  }
  GivenOptions given;
  std::set<std::string> seen;
  for (const auto& entry : documents.front()) {
    const std::string line = concat(quote(path), ", line ", entry.first.Mark().line + 1);
    const std::string key = flat_text(entry.first, line);
    const OptionSpec* option = find_option(key);
    if (option == nullptr) {
      throw InputError(line, ": unknown key ", quote(key), ". ", suggestion(key, option_names()),
                       "The keys are the flags of --help.");
    }
    if (key == "config" || key == "help" || key == "version")
      throw InputError(line, ": ", key, " is for the command line only.");
    if (!seen.insert(key).second) throw InputError(line, ": ", key, " is set a second time. Remove one.");
    std::vector<Given> values = values_of(*option, entry.second, concat(line, ": ", key));
    for (Given& value : values) {
      constexpr std::string_view folder = "$CONFIG_DIR/";
      if (value.text.starts_with(folder))
        value.text = std::filesystem::path(path).parent_path() / value.text.substr(folder.size());
    }
    if (!values.empty()) given[key] = std::move(values);
  }
  return given;
}

Options read_options(const std::vector<std::string>& words) {
  GivenOptions typed = parse_arguments(words);
  const auto config = typed.extract("config");
  if (config && config.mapped().size() > 1) throw InputError("--config is given twice. Put all the keys in one file.");
  return {std::move(typed), config ? read_config_file(config.mapped().front().text) : GivenOptions()};
}

}  // namespace lockstep::cli
