#pragma once

#include <lockstep/cli/options/options.h>

namespace lockstep::cli {

/// `train doctor`: checks that a job with these options could run, and throws if not. Options that are not about
/// the job or its output folder are passed over, so a job's whole command line can be given.
void doctor(Options options);

}  // namespace lockstep::cli
