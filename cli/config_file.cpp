#include <yaml-cpp/yaml.h>

#include <lockstep/cli/arguments.h>
#include <lockstep/cli/config_file.h>
#include <lockstep/cli/option_table.h>
#include <lockstep/io/text_file.h>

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

std::vector<YAML::Node> parse(const std::string& path) {
  try {
    std::vector<YAML::Node> documents = YAML::LoadAll(read_text_file(path));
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
