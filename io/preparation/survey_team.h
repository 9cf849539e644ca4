#pragma once

#include <lockstep/io/statistics/surveyor.h>
#include <lockstep/runtime/world.h>

// While each node's first rank reads the data, all ranks share its long passes. Nodes that ask for the same survey at
// the same time are one team.
namespace lockstep::detail {

/// A Surveyor::Share for a node's first rank.
std::map<size_t, Survey> survey_with_team(World& world, const SurveyRequest& request, const std::string& name);

/// Returns when all nodes' first ranks have called it too.
void help_with_surveys(World& world);

}  // namespace lockstep::detail
