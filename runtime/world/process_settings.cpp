#include <csignal>
#include <cstdlib>

#include <ATen/Context.h>
#include <ATen/Parallel.h>
#include <malloc.h>
#include <sys/resource.h>

#include <lockstep/runtime/world/process_settings.h>

namespace lockstep::detail {

ProcessSettings::~ProcessSettings() {
  for (; !undo_.empty(); undo_.pop_back()) undo_.back()();
}

// glibc returns large blocks to the kernel when they are freed, and every update would fault them in again. Its
// settings cannot be read, so they go back to its documented defaults.
void ProcessSettings::keep_freed_memory() {
  const auto set = [&](const char* variable, int setting, int value, int usual) {
    if (std::getenv(variable) != nullptr) return;
    mallopt(setting, value);
    undo_.emplace_back([=] { mallopt(setting, usual); });
  };
  set("MALLOC_MMAP_MAX_", M_MMAP_MAX, 0, 65536);
  set("MALLOC_TRIM_THRESHOLD_", M_TRIM_THRESHOLD, 1 << 30, 128 << 10);

  // LibTorch and its oneDNN keep a kernel for each shape, by default 1,024 of each kind. Where shapes vary, these
  // come to lie between the freed blocks, which then cannot merge, and the heap grows by gigabytes.
  set_variable_unless_set("LRU_CACHE_CAPACITY", "64");
  set_variable_unless_set("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "256");
}

void ProcessSettings::set_variable_unless_set(const char* name, const char* value) {
  if (std::getenv(name) != nullptr) return;
  setenv(name, value, /*replace=*/0);
  undo_.emplace_back([name] { unsetenv(name); });
}

void ProcessSettings::prepare_for_files() {
  // A file past `ulimit -f` is then a failed write, with a message.
  struct sigaction ignore{};
  struct sigaction earlier{};
  ignore.sa_handler = SIG_IGN;
  sigaction(SIGXFSZ, &ignore, &earlier);
  undo_.emplace_back([earlier] { sigaction(SIGXFSZ, &earlier, nullptr); });

  // A split may be thousands of files, each kept open.
  if (rlimit limit{}; getrlimit(RLIMIT_NOFILE, &limit) == 0) {
    undo_.emplace_back([limit] { setrlimit(RLIMIT_NOFILE, &limit); });
    limit.rlim_cur = limit.rlim_max;
    setrlimit(RLIMIT_NOFILE, &limit);
  }

  // Before 1.14.4, HDF5 has no other way to be told this for the files that a file links to.
  set_variable_unless_set("HDF5_USE_FILE_LOCKING", "FALSE");
}

void ProcessSettings::use_threads(int threads) {
  undo_.emplace_back([earlier = at::get_num_threads()] { at::set_num_threads(earlier); });
  at::set_num_threads(threads);
}

// Otherwise cuDNN may pick convolutions whose sums change order, and would round fp32 to TF32 unasked.
void ProcessSettings::make_cudnn_exact() {
  at::Context& context = at::globalContext();
  undo_.emplace_back([&context, deterministic = context.deterministicCuDNN(), tf32 = context.allowTF32CuDNN()] {
    context.setDeterministicCuDNN(deterministic);
    context.setAllowTF32CuDNN(tf32);
  });
  context.setDeterministicCuDNN(true);
  context.setAllowTF32CuDNN(false);
}

}  // namespace lockstep::detail
