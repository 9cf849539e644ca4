#pragma once

#include <lockstep/models/exported/archive/stored_tensors.h>
#include <lockstep/models/exported/program/program.h>

namespace lockstep::exported {

struct Weight {
  std::string name;
  at::Tensor values;
  bool is_parameter = false;
};

struct Contents {
  ExportedFacts facts;
  /// The state_dict, in its order. The parameters are unread.
  std::vector<Weight> weights;
  Program training;
  Program evaluation;
};

/// With no `type`, the model keeps its own.
Contents read_archive(const std::filesystem::path& path, std::optional<at::ScalarType> type,
                      const std::string& method = "forward");

}  // namespace lockstep::exported
