#include <cmath>
#include <ctime>
#include <iomanip>

#include <fcntl.h>
#include <nlohmann/json.hpp>
#include <yaml-cpp/emitter.h>

#include <lockstep/io/detail/checkpoint_folder.h>
#include <lockstep/io/detail/files.h>
#include <lockstep/io/detail/run_folder.h>
#include <lockstep/io/prediction_file.h>

namespace lockstep::detail {
namespace {

using Json = nlohmann::ordered_json;

std::string dump(const Json& document, int indent) {
  return document.dump(indent, ' ', false, Json::error_handler_t::replace) + '\n';
}

// JSON has no NaN or infinity; both become null.
Json encode(const Record& record) {
  Json line{{"split", record.split}, {"step", record.step}, {"epoch", record.epoch}};
  for (const auto& [name, value] : record.scores) {
    line[name] = name == "samples" ? Json(static_cast<int64_t>(value)) : Json(value);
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

}  // namespace

std::string to_lines(const History& history) {
  std::string lines;
  for (const Record& record : history) lines += dump(encode(record), -1);
  return lines;
}

History from_lines(const std::string& lines) {
  History history;
  for (const std::string& line : split(lines, '\n')) {
    if (!line.empty()) history.push_back(decode(Json::parse(line)));
  }
  return history;
}

std::string to_text(const Summary& summary) {
  Json document{{"status", summary.status}};
  for (const auto& [name, count] : summary.counts) document[name] = count;
  for (const auto& [name, fact] : summary.facts) document[name] = fact;
  document["resumed_from_step"] = summary.resumed_from_step ? Json(*summary.resumed_from_step) : Json();
  document["best"] = summary.best ? encode(*summary.best) : Json();
  document["test"] = summary.test ? encode(*summary.test) : Json();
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
    Summary summary{.status = document.at("status"), .digest = document.at("digest")};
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

fs::path make_new_run_folder(const fs::path& parent) {
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  localtime_r(&now, &local);
  std::error_code problem;
  fs::create_directories(parent, problem);
  for (int attempt = 1; !problem; ++attempt) {
    fs::path folder = parent / concat(std::put_time(&local, "%Y%m%d-%H%M%S"), attempt > 1 ? concat('-', attempt) : "");
    if (fs::create_directory(folder, problem)) return folder;
  }
  throw InputError("cannot make a folder under ", quote_path(fs::absolute(parent)), ": ", problem.message(),
                   ". Name another with --output.");
}

RunFolder::RunFolder(fs::path path) : path_(std::move(path)) {}

RunFolder::~RunFolder() {
  // The message of a failure is still to come, and belongs in the log.
  if (metrics_ && std::uncaught_exceptions() == 0) set_log_file({});
}

std::string RunFolder::read(const std::string& name) const {
  const fs::path file = path_ / name;
  return fs::exists(file) ? File(file, O_RDONLY).read_all() : "";
}

bool RunFolder::has_checkpoints() const { return !CheckpointFolder(path_ / "checkpoints").list().empty(); }

void RunFolder::open() {
  set_log_file(path_ / "run.log");
  metrics_ = std::make_unique<File>(path_ / "metrics.jsonl", O_WRONLY | O_APPEND | O_CREAT);
}

void RunFolder::begin(const Settings& settings, const std::string& lines) {
  if (fs::exists(path_ / "config.yaml") && !fs::exists(path_ / "run.log")) {
    const fs::path kept = path_ / "config.original.yaml";
    fs::copy_file(path_ / "config.yaml", kept, fs::copy_options::skip_existing);
    log(Level::warning, concat("the output folder's own config.yaml is kept as ", quote_path(kept), "."));
  }
  replace_file(path_ / "config.yaml", to_yaml(settings));
  replace_file(path_ / "metrics.jsonl", lines);
  open();
}

void RunFolder::withdraw_results() const {
  for (const char* name : {"summary.json", "predictions-valid.h5", "predictions-test.h5"}) fs::remove(path_ / name);
}

void RunFolder::append(const std::string& lines) const { metrics_->append(lines); }

void RunFolder::write_summary(const Summary& summary) const { replace_file(path_ / "summary.json", to_text(summary)); }

void RunFolder::write_trace(const std::vector<std::string>& events) const {
  replace_file(path_ / "trace.json",
               concat(R"({"displayTimeUnit":"ms","traceEvents":[)", '\n', join(events, ",\n"), "\n]}\n"));
}

void RunFolder::write_weights(const std::string& name, const NamedTensorFile& weights) const {
  write_safetensors(path_ / concat(name, ".safetensors"), weights);
}

void RunFolder::write_predictions(const std::string& split, const TensorMap& tensors) const {
  write_hdf5(path_ / concat("predictions-", split, ".h5"), tensors);
}

}  // namespace lockstep::detail
