#pragma once

#include <functional>
#include <vector>

namespace lockstep::detail {

/// The settings of the whole process that a World changes. Each gets its earlier value back when this object ends.
/// docs/embedding.md lists them.
class ProcessSettings {
 public:
  ProcessSettings() = default;
  ~ProcessSettings();
  ProcessSettings(const ProcessSettings&) = delete;
  ProcessSettings& operator=(const ProcessSettings&) = delete;

  void keep_freed_memory();
  void prepare_for_files();
  void use_threads(int threads);
  void make_cudnn_exact();

 private:
  void set_variable_unless_set(const char* name, const char* value);

  std::vector<std::function<void()>> undo_;
};

}  // namespace lockstep::detail
