#include <cmath>

#include <yaml-cpp/yaml.h>

#include <lockstep/io/files/json_lines.h>
#include <lockstep/io/run_folder.h>

namespace lockstep::detail {
namespace {

using Json = nlohmann::ordered_json;

Json encode(const Record& record) {
  Json line{{"split", record.split}, {"step", record.step}, {"epoch", record.epoch}};
  for (const auto& [name, value] : record.scores) {
    line[name] = name == "samples" || name == "also_in_training" ? Json(static_cast<int64_t>(value)) : Json(value);
  }
  return line;
}

Record decode(const Json& line) {
  Record record{.split = line.at("split"), .step = line.at("step"), .epoch = line.at("epoch")};
  for (const auto& [name, value] : line.items()) {
    if (name != "split" && name != "step" && name != "epoch")
      record.scores[name] = value.is_null() ? NAN : value.get<double>();
  }
  return record;
}

}  // namespace

std::string to_yaml(const Settings& settings) {
  YAML::Emitter yaml;
  yaml << YAML::BeginMap;
  std::map<std::string, Settings> groups;
  for (const auto& [key, value] : settings) {
    if (const size_t dot = key.find('.'); dot != std::string::npos) {
      groups[key.substr(0, dot)][key.substr(dot + 1)] = value;
    } else if (value.ends_with('\n')) {
      yaml << YAML::Key << key << YAML::Value << YAML::BeginSeq;
      for (const std::string& item : split(trim(value), '\n')) yaml << item;
      yaml << YAML::EndSeq;
    } else {
      yaml << YAML::Key << key << YAML::Value << value;
    }
  }
  for (const auto& [group, entries] : groups) {
    yaml << YAML::Key << group << YAML::Value << YAML::BeginMap;
    for (const auto& [key, value] : entries) yaml << YAML::Key << key << YAML::Value << value;
    yaml << YAML::EndMap;
  }
  yaml << YAML::EndMap;
  return concat(yaml.c_str(), '\n');
}

Settings from_yaml(const std::string& text, const std::string& source) {
  Settings settings;
  try {
    for (const auto& [key, value] : YAML::Load(text).as<std::map<std::string, YAML::Node>>()) {
      if (value.IsMap()) {
        for (const auto& [inner, each] : value.as<Settings>()) settings[concat(key, '.', inner)] = each;
      } else if (value.IsSequence()) {
        settings[key] = concat(join(value.as<std::vector<std::string>>(), "\n"), '\n');
      } else {
        settings[key] = value.as<std::string>();
      }
    }
  } catch (const YAML::Exception& error) {
    throw InputError(source, error.mark.is_null() ? "" : concat(", line ", error.mark.line + 1),
                     ": these are not the settings that a run writes. Mend or remove the file.");
  }
  return settings;
}

std::string to_lines(const History& history) {
  std::string lines;
  for (const Record& record : history) lines += dump(encode(record));
  return lines;
}

History from_lines(const std::string& lines, const std::string& source) {
  History history;
  for_each_line(lines, source, [&](const Json& line) { history.push_back(decode(line)); });
  return history;
}

std::string to_text(const Summary& summary) {
  Json document{{"status", summary.status}};
  for (const auto& [name, count] : summary.counts) document[name] = count;
  for (const auto& [name, fact] : summary.facts) document[name] = fact;
  document["resumed_from_step"] = summary.resumed_from_step ? Json(*summary.resumed_from_step) : Json();
  document["restarts"] = Json::array();
  for (const Restart& each : summary.restarts) {
    document["restarts"].push_back({{"cause", each.cause},
                                    {"step", each.step},
                                    {"updates_lost", each.updates_lost},
                                    {"nodes", each.nodes},
                                    {"seconds", each.seconds}});
  }
  document["best"] = summary.best ? encode(*summary.best) : Json();
  document["test"] = summary.test ? encode(*summary.test) : Json();
  document["tested_weights"] = summary.tested_weights;
  document["timing"] = summary.timing;
  document["timing_by_rank"] = summary.timing_by_rank;
  document["memory"] = summary.memory;
  const auto& slow = summary.slow_rank;
  document["slow_rank"] = slow ? Json{{"rank", slow->rank}, {"host", slow->host}, {"ratio", slow->ratio}} : Json();
  document["digest"] = summary.digest;
  return dump(document, 2);
}

std::optional<Summary> parse_summary(const std::string& text) {
  try {
    const Json document = Json::parse(text);
    Summary summary{.status = document.at("status"),
                    .digest = document.at("digest"),
                    .tested_weights = document.at("tested_weights")};
    summary.counts["steps"] = document.at("steps");
    for (const auto& [name, value] : document.at("timing").items())
      summary.timing[name] = value.is_null() ? NAN : value.get<double>();
    if (!document.at("best").is_null()) summary.best = decode(document["best"]);
    if (!document.at("test").is_null()) summary.test = decode(document["test"]);
    return summary;
  } catch (const Json::exception&) {
    return std::nullopt;
  }
}

}  // namespace lockstep::detail
