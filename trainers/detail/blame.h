#pragma once

#include <lockstep/trainers/detail/ledger.h>
#include <lockstep/trainers/detail/rule.h>

namespace lockstep::detail {

/// Says on which rank, and from which samples, an update's non-finite loss or gradient came. Collective.
std::string blame_nonfinite(World& world, const Ledger& ledger, const RuleParts& parts);

}  // namespace lockstep::detail
