#pragma once

#include <memory>

#include <lockstep/io/tracker.h>

namespace lockstep {

/// Writes event files to `tensorboard/` in the output folder: each score as the scalar `<split>/<name>`, and the
/// settings as text.
std::shared_ptr<Tracker> tensorboard_tracker();

}  // namespace lockstep
