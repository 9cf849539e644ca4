#pragma once

#include <filesystem>
#include <memory>
#include <set>

#include <lockstep/cli/supervisor/child.h>

namespace lockstep::cli {

struct Node {
  std::string name;
  int ranks = 1;
  /// What it calls itself, once it has answered.
  std::string host;
  bool is_listed = true;
  bool is_up = false;
  /// One that fails again and again is tried less and less often.
  int losses = 0;
  double next_probe = 0;
  std::shared_ptr<Child> probe;
};

/// The nodes of a host list or of a Slurm allocation, or else this machine; and how to start a program on them.
class Nodes {
 public:
  Nodes(std::filesystem::path host_list, std::optional<int> ranks_per_node);

  /// Those that answered when they were last asked, and are not left out.
  std::vector<Node> up() const;
  /// Also those of nodes that are down.
  int listed_ranks() const;
  /// The launcher's words before those of the program.
  std::vector<std::string> launcher(const std::vector<Node>& nodes) const;

  /// Asks all for the first time, and shows the launcher's errors. Returns the names of those that did not answer.
  std::vector<std::string> greet();
  /// Asks those that are up, or all, and waits for their answers, though only briefly for those of `suspects`. Returns
  /// the names of those that are up no longer.
  std::vector<std::string> probe(bool all, const std::set<std::string>& suspects = {});
  /// Without waiting: asks those that are down and due, and any that the host list has gained.
  void probe_in_background();
  void leave_out(const std::string& name);

 private:
  void read_list();
  void add(const std::string& name, int ranks);
  void start_probe(Node& node, double patience) const;
  static void collect_probe(Node& node);

  std::filesystem::path host_list_;
  std::optional<int> ranks_per_node_;
  bool uses_slurm_;
  std::vector<Node> nodes_;
  double next_reading_ = 0;
  Child::Errors errors_of_probes_ = Child::Errors::shown;
};

}  // namespace lockstep::cli
