#pragma once

#include <functional>
#include <string>

// Carrying the result or the error of one rank's work to the others.
namespace lockstep::detail {

std::string outcome_of(const std::function<std::string()>& work);
/// Returns what the work returned, or throws what it threw.
std::string result_of(std::string outcome);
bool is_success(const std::string& outcome);

}  // namespace lockstep::detail
