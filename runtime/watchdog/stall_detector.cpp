#include <algorithm>
#include <map>
#include <set>

#include <lockstep/runtime/text.h>
#include <lockstep/runtime/watchdog/stall_detector.h>

namespace lockstep::detail {
namespace {

// Ranks that wait for a slow phase are in it too. It is under way on those that work, or whose wait is the phase.
bool works_in_slow_phase(const RankStatus& status) {
  return !status.slow_phase.empty() && (status.collective.empty() || status.collective == status.slow_phase);
}

std::string where(const RankStatus& status) {
  return concat(status.collective,
                status.update > 0 ? concat(" at update ", status.update) : " before the first update");
}

std::string abridged(std::vector<std::string> items, const char* separator) {
  constexpr size_t most = 16;
  if (const size_t all = items.size(); all > most) {
    items.resize(most);
    items.push_back(concat("and ", all - most, " more"));
  }
  return join(items, separator);
}

}  // namespace

StallDetector::StallDetector(std::vector<std::string> hosts, int rank, RankStatus own, double waiting_since)
    : hosts_(std::move(hosts)),
      rank_(static_cast<size_t>(rank)),
      peers_(hosts_.size(), {.heard = waiting_since, .excused = waiting_since}),
      all_waiting_since_(waiting_since) {
  peers_[rank_].status = std::move(own);
}

void StallDetector::hear(int rank, RankStatus status, double now) {
  Peer& peer = peers_.at(static_cast<size_t>(rank));
  // After its last collective a rank may take as long as it likes, so long as it lives.
  const bool is_ending = peers_[rank_].status->collective == end_of_job;
  if (!status.collective.empty() || !status.slow_phase.empty() || is_ending) peer.excused = now;
  peer.heard = now;
  peer.status = std::move(status);
}

std::string StallDetector::name(size_t rank) const { return concat("rank ", rank, " on ", hosts_[rank]); }

std::optional<StallDetector::Finding> StallDetector::judge(double now, double silence) {
  std::vector<std::string> late;
  std::set<std::string> living_hosts{hosts_[rank_]};
  double longest = 0;
  double longest_silence = 0;
  bool all_wait = !works_in_slow_phase(*peers_[rank_].status);
  for (size_t rank = 0; rank < peers_.size(); ++rank) {
    const Peer& peer = peers_[rank];
    if (rank == rank_) continue;
    const bool silent = now - peer.heard > silence;
    if (silent) longest_silence = std::max(longest_silence, now - peer.heard);
    if (!silent) living_hosts.insert(hosts_[rank]);
    if (silent || (peer.status && peer.excused < peer.heard)) {
      late.push_back(
          concat(name(rank), silent ? " does not answer (frozen, dead or cut off)" : " is busy in its own code"));
      longest = std::max(longest, now - peer.excused);
    }
    if (silent || (peer.status && (peer.status->collective.empty() || works_in_slow_phase(*peer.status))))
      all_wait = false;
  }
  if (!all_wait) all_waiting_since_ = now;

  if (!late.empty()) {
    return Finding{.seconds = longest,
                   .silent_seconds = longest_silence,
                   .message = concat(abridged(late, "; "), ", and has kept ", name(rank_), " waiting for ",
                                     readable_duration(longest), " in ", where(*peers_[rank_].status)),
                   .host_lost = living_hosts.size() < std::set(hosts_.begin(), hosts_.end()).size()};
  }
  // A rank that has just frozen still looks as if it waited, so this takes a round of answers.
  const double confirmed = std::ranges::all_of(peers_, [&](const Peer& peer) { return peer.status.has_value(); })
                               ? now - all_waiting_since_ - silence
                               : 0;
  if (confirmed <= 0) return std::nullopt;
  return Finding{.seconds = confirmed,
                 .message = concat("all ranks have been waiting for ", readable_duration(now - all_waiting_since_),
                                   ": ", describe_deadlock())};
}

std::string StallDetector::describe_deadlock() const {
  std::map<std::string, std::vector<std::string>> ranks_in;
  for (size_t rank = 0; rank < peers_.size(); ++rank) ranks_in[where(*peers_[rank].status)].push_back(name(rank));
  std::vector<std::string> groups;
  for (const auto& [place, ranks] : ranks_in) groups.push_back(concat(abridged(ranks, ", "), " in ", place));
  return concat(abridged(groups, "; "),
                ranks_in.size() > 1 ? ". The ranks' collectives are mismatched"
                                    : ". A device or the network is stuck, or they use different communicators");
}

}  // namespace lockstep::detail
