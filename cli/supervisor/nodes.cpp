#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <regex>
#include <thread>

#include <lockstep/cli/supervisor/nodes.h>
#include <lockstep/io/files.h>
#include <lockstep/runtime/activity.h>
#include <lockstep/runtime/supervision.h>

namespace lockstep::cli {
namespace {

constexpr double probe_patience_seconds = 10;
constexpr double patience_for_suspect_seconds = 2;
constexpr double seconds_between_probes = 2;
constexpr int most_probes_at_once = 64;

std::string environment(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

std::vector<std::string> nodes_of_allocation() {
  Child scontrol({"scontrol", "show", "hostnames", environment("SLURM_JOB_NODELIST")}, Child::Errors::shown);
  std::vector<std::string> names;
  for (bool goes_on = true; goes_on;) {
    goes_on = !scontrol.exit_code();
    std::ranges::move(scontrol.read_lines(0.1), std::back_inserter(names));
  }
  if (names.empty()) throw InputError("scontrol did not list the job's nodes. Put it on the PATH, or pass --hosts.");
  return names;
}

}  // namespace

Nodes::Nodes(std::filesystem::path host_list, std::optional<int> ranks_per_node)
    : host_list_(std::move(host_list)),
      ranks_per_node_(ranks_per_node),
      uses_slurm_(!environment("SLURM_JOB_NODELIST").empty()) {
  const auto usual = static_cast<int>(parse_integer(environment("SLURM_NTASKS_PER_NODE")).value_or(1));
  if (!host_list_.empty()) {
    read_list();
  } else {
    for (const std::string& name : uses_slurm_ ? nodes_of_allocation() : std::vector<std::string>{"localhost"})
      add(name, usual);
  }
}

void Nodes::add(const std::string& name, int ranks) {
  const auto known = std::ranges::find(nodes_, name, &Node::name);
  Node& node = known != nodes_.end() ? *known : nodes_.emplace_back(Node{.name = name});
  node.is_listed = true;
  node.ranks = ranks_per_node_.value_or(ranks);
}

// As for mpirun, a host that is named twice has two slots.
void Nodes::read_list() {
  static const std::regex entry(R"(([\w][\w.@-]*)(?:\s+slots\s*=\s*([1-9]\d{0,3}))?(?:\s+max[_-]slots\s*=\s*\d+)?)");
  std::vector<std::pair<std::string, int>> listed;
  int64_t number = 0;
  for (const std::string& line : split(read_text_file(host_list_), '\n')) {
    ++number;
    const std::string text(trim(line.substr(0, line.find('#'))));
    std::smatch parts;
    if (text.empty()) continue;
    if (text.size() > 1000 || !std::regex_match(text, parts, entry)) {
      throw InputError(quote(host_list_.string()), ", line ", number, ": ", quote(text),
                       " is no host. Write its name, and if it has several ranks, as in node1 slots=4.");
    }
    const auto known = std::ranges::find(listed, parts.str(1), &decltype(listed)::value_type::first);
    (known != listed.end() ? *known : listed.emplace_back(parts.str(1), 0)).second +=
        static_cast<int>(parse_integer(parts.str(2)).value_or(1));
  }
  if (listed.empty()) throw InputError(quote(host_list_.string()), " names no host. Write one on each line.");
  for (Node& node : nodes_) node.is_listed = false;
  for (const auto& [name, ranks] : listed) add(name, ranks);
}

std::vector<Node> Nodes::up() const {
  std::vector<Node> found;
  std::ranges::copy_if(nodes_, std::back_inserter(found),
                       [](const Node& node) { return node.is_up && node.is_listed; });
  return found;
}

int Nodes::listed_ranks() const {
  int ranks = 0;
  for (const Node& node : nodes_) ranks += node.is_listed ? node.ranks : 0;
  return ranks;
}

std::vector<std::string> Nodes::launcher(const std::vector<Node>& nodes) const {
  std::vector<std::string> hosts;
  int ranks = 0;
  for (const Node& node : nodes) {
    hosts.push_back(uses_slurm_ ? node.name : concat(node.name, ':', node.ranks));
    ranks += node.ranks;
  }
  if (uses_slurm_) {
    // The step before may still hold the nodes, while Slurm waits for one that is lost.
    std::vector<std::string> words{"srun",
                                   "--mpi=pmix",
                                   "--overlap",
                                   "--kill-on-bad-exit",
                                   "--export=ALL",
                                   concat("--nodes=", nodes.size()),
                                   concat("--ntasks=", ranks),
                                   concat("--ntasks-per-node=", (ranks + std::ssize(nodes) - 1) / std::ssize(nodes)),
                                   concat("--nodelist=", join(hosts, ","))};
    if (const std::string cpus = environment("SLURM_CPUS_PER_TASK"); !cpus.empty())
      words.push_back("--cpus-per-task=" + cpus);
    return words;
  }
  std::vector<std::string> words{"mpirun",    "--host", join(hosts, ","), "-np", std::to_string(ranks),
                                 "--bind-to", "none"};
  for (const char* name : {detail::Supervision::variable, "LD_LIBRARY_PATH", "LOCKSTEP_CACHE"}) {
    if (!environment(name).empty()) words.insert(words.end(), {"-x", name});
  }
  return words;
}

void Nodes::start_probe(Node& node, double patience) const {
  std::vector<std::string> command = launcher({{.name = node.name}});
  command.emplace_back("hostname");
  node.probe = std::make_shared<Child>(command, errors_of_probes_);
  node.next_probe = detail::now_seconds() + patience;
}

void Nodes::collect_probe(Node& node) {
  const std::optional<int> code = node.probe->exit_code();
  if (!code && detail::now_seconds() < node.next_probe) return;
  const std::vector<std::string> said = node.probe->read_lines();
  node.is_up = code == 0 && !said.empty();
  if (node.is_up) node.host = trim(said.back());
  node.probe.reset();
  node.next_probe = detail::now_seconds() + seconds_between_probes;
}

std::vector<std::string> Nodes::greet() {
  probe(/*all=*/true);
  errors_of_probes_ = Child::Errors::dropped;
  std::vector<std::string> silent;
  for (const Node& node : nodes_) {
    if (!node.is_up) silent.push_back(node.name);
  }
  return silent;
}

std::vector<std::string> Nodes::probe(bool all, const std::set<std::string>& suspects) {
  std::vector<Node*> asked;
  std::vector<Node*> were_up;
  for (Node& node : nodes_) {
    if (node.is_listed && (node.is_up || all)) asked.push_back(&node);
    if (node.is_listed && node.is_up) were_up.push_back(&node);
  }
  const auto is_open = [](const Node* node) { return node->probe != nullptr; };
  for (auto next = asked.begin(); next != asked.end() || std::ranges::any_of(asked, is_open);) {
    for (; next != asked.end() && std::count_if(asked.begin(), next, is_open) < most_probes_at_once; ++next)
      start_probe(**next, suspects.contains((*next)->name) ? patience_for_suspect_seconds : probe_patience_seconds);
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
    for (Node* node : asked) {
      if (node->probe) collect_probe(*node);
    }
  }
  std::vector<std::string> lost;
  for (const Node* node : were_up) {
    if (!node->is_up) lost.push_back(node->name);
  }
  return lost;
}

void Nodes::probe_in_background() {
  const double now = detail::now_seconds();
  if (!host_list_.empty() && now >= next_reading_) {
    next_reading_ = now + seconds_between_probes;
    try {
      read_list();
    } catch (const Error&) {  // Someone may be editing it.
      next_reading_ = now + probe_patience_seconds;
    }
  }
  for (Node& node : nodes_) {
    if (node.probe) collect_probe(node);
    if (!node.probe && node.is_listed && !node.is_up && now >= node.next_probe)
      start_probe(node, probe_patience_seconds);
  }
}

void Nodes::leave_out(const std::string& name) {
  constexpr double longest_wait = 600;
  Node& node = *std::ranges::find(nodes_, name, &Node::name);
  node.is_up = false;
  node.next_probe = detail::now_seconds() + std::min(longest_wait, std::ldexp(seconds_between_probes, node.losses++));
}

}  // namespace lockstep::cli
