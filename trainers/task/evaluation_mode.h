#pragma once

#include <lockstep/trainers/task.h>

namespace lockstep::detail {

/// Puts a task's modules in evaluation mode while it lives. Each then gets back the mode that it had.
class EvaluationMode {
 public:
  explicit EvaluationMode(const Task& task);
  ~EvaluationMode();
  EvaluationMode(const EvaluationMode&) = delete;
  EvaluationMode& operator=(const EvaluationMode&) = delete;

 private:
  std::vector<std::pair<std::shared_ptr<torch::nn::Module>, bool>> earlier_;
};

}  // namespace lockstep::detail
