#include <algorithm>

#include <lockstep/collectives/ranks.h>
#include <lockstep/io/preparation/survey_team.h>

namespace lockstep::detail {
namespace {

// The name of the survey that each rank's node asks for; empty if it asks for none.
std::vector<std::string> asked_of_ranks(World& world, const std::string& mine) {
  std::vector<std::string> names = gather_bytes(world, mine);
  std::vector<std::string> of_node(static_cast<size_t>(world.nodes()));
  const auto node_of = [&](size_t rank) { return static_cast<size_t>(world.node_of_rank()[rank]); };
  for (size_t rank = 0; rank < names.size(); ++rank) of_node[node_of(rank)] += names[rank];
  for (size_t rank = 0; rank < names.size(); ++rank) names[rank] = of_node[node_of(rank)];
  return names;
}

// Nothing if it fails: the node's first rank then does those stripes itself, and meets the error.
std::string do_own_stripes(NodeShare task, size_t place, size_t team_size, bool shown) try {
  SurveyRequest request;
  Serializer(std::move(task)).carry(request);
  Serializer results;
  std::vector<Survey> done;
  for (auto& [index, survey] : survey_stripes(request, place, team_size, shown)) done.push_back(std::move(survey));
  results.carry(done);
  return results.seal().description;
} catch (const std::exception&) {
  return "";
}

std::map<size_t, Survey> do_round(World& world, const std::vector<std::string>& names,
                                  std::optional<SurveyRequest> request) {
  const std::string& own = names[static_cast<size_t>(world.rank())];
  std::vector<size_t> team;
  for (size_t rank = 0; rank < names.size() && !own.empty(); ++rank) {
    if (names[rank] == own) team.push_back(rank);
  }
  NodeShare task = share_on_node(world, [&] {
    Serializer serializer;
    if (request) serializer.carry(*request);
    return serializer.seal();
  });
  const auto place = static_cast<size_t>(std::ranges::find(team, static_cast<size_t>(world.rank())) - team.begin());
  std::vector<std::string> results =
      gather_bytes(world, team.empty() ? "" : do_own_stripes(task, place, team.size(), world.is_main()));

  std::map<size_t, Survey> stripes;
  for (size_t member = 0; request && member < team.size(); ++member) {
    std::vector<Survey> done;
    Serializer(NodeShare{.description = std::move(results[team[member]])}).carry(done);
    for (size_t i = 0; i < done.size(); ++i) stripes[member + (i * team.size())] = std::move(done[i]);
  }
  return stripes;
}

}  // namespace

std::map<size_t, Survey> survey_with_team(World& world, const SurveyRequest& request, const std::string& name) {
  return do_round(world, asked_of_ranks(world, name), request);
}

void help_with_surveys(World& world) {
  while (true) {
    const std::vector<std::string> names = asked_of_ranks(world, "");
    if (std::ranges::all_of(names, &std::string::empty)) return;
    do_round(world, names, std::nullopt);
  }
}

}  // namespace lockstep::detail
