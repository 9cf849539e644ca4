#pragma once

#include <optional>

namespace lockstep::detail {

/// The width of the terminal that this process's output reaches, or nothing if it ends in a file or a pipe.
std::optional<int> terminal_width();

}  // namespace lockstep::detail
