#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <random>

#include <lockstep/cli/commands/supervise.h>
#include <lockstep/cli/options/arguments.h>
#include <lockstep/cli/options/config_file.h>
#include <lockstep/cli/options/training_options.h>
#include <lockstep/cli/supervisor/start.h>
#include <lockstep/io/run_folder.h>
#include <lockstep/runtime/activity.h>

namespace lockstep::cli {
namespace {

using Words = std::vector<std::string>;

constexpr const char* supervise_usage =
    "usage: train supervise [--hosts FILE] [--min-nodes N] [--ranks-per-node N] -- FLAGS";
constexpr int most_restarts_in_vain = 2;

std::atomic<int> requests_to_leave = 0;
std::atomic<int> interrupts = 0;

void note_signal(int number) {
  ++requests_to_leave;
  if (number == SIGINT) ++interrupts;
}

std::optional<int> count_in(const std::map<std::string, std::string>& flags, const std::string& name) {
  if (!flags.contains(name)) return std::nullopt;
  const int64_t count = parse_integer(flags.at(name)).value_or(0);
  if (count < 1 || count > 1'000'000)
    throw InputError("--", name, " must be a count of 1 or more, but is ", quote(flags.at(name)), ".");
  return static_cast<int>(count);
}

// Counts the failures in a row of starts that did not surely get further than all before them.
class RestartsInVain {
 public:
  void note_failure(const Start& start) {
    fastest_advance_ = std::max(fastest_advance_, start.fastest_advance());
    // Without a known speed, nothing bounds how far a start went after its last heartbeat.
    const bool is_past_silent =
        last_heard_at_ < 0 || (fastest_advance_ > 0 && start.update() > last_heard_at_ + (2 * fastest_advance_) + 1);
    count_ = is_past_silent && start.update() > last_word_at_ ? 0 : count_ + 1;
    int64_t& furthest = start.has_last_word() ? last_word_at_ : last_heard_at_;
    furthest = std::max(furthest, start.update());
  }

  int count() const { return count_; }

 private:
  int64_t last_word_at_ = -1;   // The furthest update of the starts that told of their end,
  int64_t last_heard_at_ = -1;  // and of those that fell silent.
  int64_t fastest_advance_ = 0;
  int count_ = 0;
};

class Supervisor {
 public:
  Supervisor(const std::map<std::string, std::string>& flags, Words of_train)
      : nodes_(flags.contains("hosts") ? flags.at("hosts") : "", count_in(flags, "ranks-per-node")),
        least_nodes_(static_cast<size_t>(count_in(flags, "min-nodes").value_or(1))),
        words_(std::move(of_train)) {
    Options options = read_options(words_);
    silence_timeout_ = silence_timeout(options, /*is_supervised=*/true);
    starts_afresh_ = options.text("resume") == "never";
    if (options.given("time-limit")) deadline_ = detail::now_seconds() + options.duration("time-limit");
    names_output_ = options.given("output");
    std::random_device random;
    told_.id = concat("lockstep-", std::hex, random(), random());
  }

  int run() {
    if (const Words silent = nodes_.greet(); !silent.empty()) {
      log(Level::warning,
          concat(join(silent), " did not answer, and will join the job when it does. Check the name and the node."));
    }
    if (!has_enough_nodes(/*asks_again=*/false)) return exit_code::failed;
    if (!names_output_) words_.insert(words_.end(), {"--output", detail::make_new_run_folder("runs").string()});
    told_.first_ranks = nodes_.listed_ranks();
    for (; requests_to_leave == 0; ++told_.generation) {
      if (const std::optional<int> code = start_once()) return *code;
    }
    return exit_code::interrupted;
  }

  /// With the output folder, once it has run.
  const Words& words_of_train() const { return words_; }

 private:
  Words command(const std::vector<Node>& nodes) const {
    setenv(detail::Supervision::variable, told_.to_text().c_str(), 1);
    Words all = nodes_.launcher(nodes);
    all.push_back(program_);
    all.insert(all.end(), words_.begin(), words_.end());
    if (goes_on_from_own_) all.insert(all.end(), {"--resume", "auto"});
    if (deadline_) {
      all.insert(all.end(),
                 {"--time-limit", concat(std::max(1LL, std::llround(*deadline_ - detail::now_seconds())), 's')});
    }
    return all;
  }

  // An exit code if the job is over.
  std::optional<int> start_once() {
    const std::vector<Node> nodes = nodes_.up();
    log(Level::info, concat("Supervisor: starting on ", join(names_of(nodes)), "."));
    told_.seconds = detail::now_seconds() - started_;
    std::optional<Start> start(std::in_place, command(nodes), nodes, told_.id, silence_timeout_);
    std::optional<Ending> ending;
    Words newcomers;
    for (int64_t saves = 0; !(ending = start->watch());) {
      if (interrupts > 1) return exit_code::interrupted;
      nodes_.probe_in_background();
      if (std::exchange(saves, start->saves()) < start->saves() && newcomers.empty()) newcomers = others_than(nodes);
      if (requests_to_leave > 0 || !newcomers.empty()) start->ask_to_leave();
    }
    const int64_t update = start->update();
    const bool has_failed = ending->exit_code != exit_code::finished && ending->exit_code != exit_code::bad_input &&
                            ending->exit_code != exit_code::interrupted;
    if (has_failed) restarts_in_vain_.note_failure(*start);
    goes_on_from_own_ = goes_on_from_own_ || start->saves() > 0 || (starts_afresh_ && update > 0);
    if (update > 0) told_.breaks.clear();
    detail::Break noted{.updates = std::max<int64_t>(0, update - 1),
                        .noticing_seconds = ending->noticing_seconds,
                        .noticed_at = detail::wall_clock_seconds(),
                        .generation = told_.generation};
    start.reset();

    const bool is_out_of_time = deadline_ && detail::now_seconds() >= *deadline_;
    const bool grows = ending->exit_code == exit_code::interrupted && !newcomers.empty();
    if (!grows && !has_failed) return ending->exit_code;
    if (requests_to_leave > 0 || is_out_of_time) return exit_code::interrupted;
    noted.cause = grows ? concat(join(newcomers), " joined") : ending->cause;
    if (has_failed && !can_go_on_after(*ending, noted.cause)) return ending->exit_code;
    log(Level::info, concat("Supervisor: ", noted.cause, "."));
    told_.breaks.push_back(noted);
    if (has_failed) ++told_.failures;
    return std::nullopt;
  }

  // A job that fails again where it failed before, on nodes that all answer, fails by itself.
  bool can_go_on_after(const Ending& ending, std::string& cause) {
    // A lost node can take other nodes' ranks with it, so suspects are blamed only if all nodes answer.
    const Words lost = nodes_.probe(/*all=*/false, ending.suspects);
    for (const std::string& name : lost) nodes_.leave_out(name);
    for (const Node& node : nodes_.up()) {
      if (lost.empty() && ending.suspects.contains(node.name)) nodes_.leave_out(node.name);
    }
    if (!lost.empty() && std::set(lost.begin(), lost.end()) != ending.suspects) cause = concat(join(lost), " was lost");
    if (restarts_in_vain_.count() >= most_restarts_in_vain && all_answer(lost)) {
      log(Level::error,
          concat("the job has failed ", restarts_in_vain_.count() + 1,
                 " times with no progress, on nodes that answer, so it is not started again. The last cause: ", cause,
                 "."));
      return false;
    }
    if (has_enough_nodes(/*asks_again=*/true)) return true;
    log(Level::error, concat("the last start ended as ", cause, "."));
    return false;
  }

  // With more patience than a suspect had.
  bool all_answer(const Words& names) {
    nodes_.probe(/*all=*/true);
    const Words up = names_of(nodes_.up());
    return std::ranges::all_of(names, [&](const std::string& name) { return std::ranges::count(up, name) > 0; });
  }

  // A suspect that answers is better than too few nodes.
  bool has_enough_nodes(bool asks_again) {
    if (asks_again && nodes_.up().size() < least_nodes_) nodes_.probe(/*all=*/true);
    const std::vector<Node> up = nodes_.up();
    if (up.size() >= least_nodes_) return true;
    log(Level::error,
        concat(up.empty() ? "no node answers" : concat("only ", join(names_of(up)), " can be reached"),
               ", and --min-nodes is ", least_nodes_, ". Check each with `",
               nodes_.launcher({{.name = "NODE"}}).front() == "srun" ? "srun --nodelist" : "mpirun --host",
               " NODE hostname`; the same command then goes on from the last checkpoint."));
    return false;
  }

  static Words names_of(const std::vector<Node>& nodes) {
    Words names;
    for (const Node& node : nodes) names.push_back(node.name);
    return names;
  }

  Words others_than(const std::vector<Node>& working) const {
    Words names = names_of(nodes_.up());
    for (const Node& node : working) std::erase(names, node.name);
    return names;
  }

  // Read once, because the link changes if the file is replaced.
  std::string program_ = std::filesystem::read_symlink("/proc/self/exe");
  Nodes nodes_;
  size_t least_nodes_;
  Words words_;
  double started_ = detail::now_seconds();
  double silence_timeout_ = 0;
  std::optional<double> deadline_;
  bool names_output_ = false;
  bool starts_afresh_ = false;
  bool goes_on_from_own_ = false;
  detail::Supervision told_;
  RestartsInVain restarts_in_vain_;
};

}  // namespace

int supervise(const std::vector<std::string>& words) {
  if (std::getenv("OMPI_COMM_WORLD_RANK") != nullptr)
    throw InputError("train supervise starts mpirun itself. Run it without.");
  const auto dashes = std::ranges::find(words, "--");
  const auto flags =
      parse_subcommand({words.begin(), dashes}, {"hosts", "min-nodes", "ranks-per-node"}, supervise_usage);
  Supervisor supervisor(flags, {dashes == words.end() ? dashes : dashes + 1, words.end()});
  for (const int each : {SIGINT, SIGTERM, SIGUSR1}) std::signal(each, note_signal);
  const int code = supervisor.run();
  if (code != exit_code::interrupted) return code;
  Words start{program_invocation_name, "supervise"};
  start.insert(start.end(), words.begin(), dashes);
  start.emplace_back("--");
  log(Level::info, concat("To go on, run\n  ", resume_command(start, supervisor.words_of_train(), {})));
  return code;
}

}  // namespace lockstep::cli
