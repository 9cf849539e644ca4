#include <algorithm>
#include <csignal>
#include <iostream>
#include <utility>

#include <lockstep/cli/supervisor/start.h>
#include <lockstep/runtime/activity.h>
#include <lockstep/runtime/error.h>

namespace lockstep::cli {
namespace {

constexpr double tick_seconds = 0.05;
// Loading the libraries from a busy file system can take this many silence timeouts.
constexpr double patience_for_first_heartbeat = 12;

}  // namespace

Start::Start(const std::vector<std::string>& command, std::vector<Node> nodes, std::string id, double silence_timeout)
    : launcher_(command, Child::Errors::shown),
      nodes_(std::move(nodes)),
      id_(std::move(id)),
      silence_timeout_(silence_timeout),
      last_tick_(detail::now_seconds()) {
  for (const Node& node : nodes_) rank_count_ += node.ranks;
}

void Start::listen(double seconds) {
  std::vector<std::string> lines = launcher_.read_lines(seconds);
  // Time for which the supervisor was itself held up is nobody's silence.
  const double now = detail::now_seconds();
  clock_ += std::min(now - std::exchange(last_tick_, now), 4 * tick_seconds);
  for (std::string& line : lines) {
    const std::optional<detail::Heartbeat> beat = detail::Heartbeat::take_from(line, id_);
    std::cout << line << (beat ? "" : "\n");
    if (beat && beat->rank >= 0) hear(*beat);
  }
  std::cout.flush();
}

void Start::hear(const detail::Heartbeat& beat) {
  Rank& rank = ranks_[beat.rank];
  rank = {.host = beat.host, .heard = clock_, .has_ended = rank.has_ended || beat.exit_code};
  if (update_ > 0) fastest_advance_ = std::max(fastest_advance_, beat.update - update_);
  update_ = std::max(update_, beat.update);
  saves_ = std::max(saves_, beat.saves);
  // Only rank 0 knows that the results are written.
  if (!beat.exit_code || last_word_ || (beat.exit_code == exit_code::finished && beat.rank != 0)) return;
  last_word_ = beat;
  last_word_at_ = clock_;
}

std::set<std::string> Start::nodes_silent_since(double time) const {
  std::set<std::string> silent;
  for (const auto& [number, rank] : ranks_) {
    const auto node = std::ranges::find(nodes_, rank.host, &Node::host);
    if (!rank.has_ended && rank.heard < time) silent.insert(node != nodes_.end() ? node->name : rank.host);
  }
  return silent;
}

std::optional<Ending> Start::find_silence() const {
  // Ranks that fell silent together are named together.
  std::set<std::string> silent = nodes_silent_since(clock_ - silence_timeout_);
  if (!silent.empty()) silent = nodes_silent_since(clock_ - silence_timeout_ + (2 * detail::heartbeat_seconds));
  const bool is_late = std::ssize(ranks_) < rank_count_ && clock_ > patience_for_first_heartbeat * silence_timeout_;
  for (const Node& node : nodes_) {
    const auto heard = std::ranges::count(ranks_, node.host, [](const auto& entry) { return entry.second.host; });
    if (is_late && heard < node.ranks) silent.insert(node.name);
  }
  if (silent.empty() && !is_late) return std::nullopt;
  return Ending{.exit_code = exit_code::failed,
                .cause = concat(silent.empty() ? "a rank" : join(silent), is_late ? " did not start" : " fell silent"),
                .suspects = silent,
                .noticing_seconds = is_late ? clock_ : silence_timeout_};
}

Ending Start::ending_of(int launcher_code) const {
  if (last_word_ && last_word_->exit_code != exit_code::failed) return {.exit_code = *last_word_->exit_code};
  double first = clock_;
  double last = 0;
  for (const auto& [number, rank] : ranks_) {
    first = std::min(first, rank.heard);
    last = std::max(last, rank.heard);
  }
  // A launcher gives the other ranks a moment before it kills them.
  Ending ending{.exit_code = last_word_ || launcher_code == 0 ? exit_code::failed : launcher_code,
                .suspects = nodes_silent_since(last - (2 * detail::heartbeat_seconds)),
                .noticing_seconds = clock_ - first};
  if (!ending.suspects.empty()) {
    ending.cause = concat("a rank died on ", join(ending.suspects));
  } else if (last_word_) {
    ending.cause = concat("rank ", last_word_->rank, " on ", last_word_->host, " failed: ", last_word_->message);
    if (ending.cause.ends_with('.')) ending.cause.pop_back();
    const auto node = std::ranges::find(nodes_, last_word_->host, &Node::host);
    if (last_word_->is_alone && node != nodes_.end()) ending.suspects = {node->name};
  } else {
    ending.cause = concat("the launcher ended with code ", launcher_code);
  }
  return ending;
}

std::optional<Ending> Start::watch() {
  const std::optional<int> code = launcher_.exit_code();
  listen(code ? 0 : tick_seconds);
  if (code) return ending_of(*code);
  // A launcher may wait for ever for a node that is lost while the job ends.
  if (last_word_)
    return clock_ - last_word_at_ > silence_timeout_ ? std::optional(ending_of(exit_code::failed)) : std::nullopt;
  if (wants_to_leave_ && std::ssize(ranks_) == rank_count_ && !std::exchange(has_signalled_, true))
    launcher_.signal(SIGUSR1);
  return find_silence();
}

}  // namespace lockstep::cli
