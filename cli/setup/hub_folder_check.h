#pragma once

#include <filesystem>

namespace lockstep::cli {

/// Refuses a Hugging Face folder whose weights would load into the job of that archive, but mean something else there:
/// an adapter with another scale, or a head with its classes in another order. Both folders say so in JSON files.
void require_same_meaning(const std::filesystem::path& weights, const std::filesystem::path& archive);

}  // namespace lockstep::cli
