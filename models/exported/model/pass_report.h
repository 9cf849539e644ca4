#pragma once

#include <lockstep/models/exported/program/program.h>

namespace lockstep::exported {

std::vector<std::string> report_passes(Program& program, const ExportedRequest& request);

}  // namespace lockstep::exported
