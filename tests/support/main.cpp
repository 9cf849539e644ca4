// library_tests [two-nodes|mpi|shared-memory|as-gpu|cuda] [GoogleTest's flags]

#include <cstdlib>
#include <iostream>

#include <lockstep/collectives/ranks.h>
#include <lockstep/runtime/device.h>

#include "support/support.h"

namespace lockstep::test {
namespace {

World* current = nullptr;

// Sends CPU tensors through the code that is meant for a GPU, NCCL's back end included.
class CpusAsGpus final : public detail::Gpus {
  int visible() const override { return 1024; }
  std::string identity(int index) const override { return std::to_string(index); }
  c10::Device use(int /*index*/) const override { return c10::kCPU; }
};

// Only rank 0 tells of progress, but any rank tells of a failure.
class FailuresOnly : public testing::EmptyTestEventListener {
  void OnTestPartResult(const testing::TestPartResult& result) override {
    if (result.failed()) std::cout << concat("rank ", world().rank(), ": ", result, '\n') << std::flush;
  }
};

int run_tests(const std::string& mode) {
  constexpr int skipped = 77;
  WorldOptions options{.device = mode == "cuda" || mode == "as-gpu" ? DeviceChoice::automatic : DeviceChoice::cpu,
                       .threads = 1};
  if (mode == "mpi") options.transport = Transport::mpi;
  if (mode == "shared-memory") options.transport = Transport::shared_memory;
  const CpusAsGpus cpus;
  World job(options, mode == "as-gpu" ? &cpus : detail::cuda_gpus());
  current = &job;
  if (mode == "two-nodes" && job.nodes() != 2) throw Error("the ranks are on ", counted(job.nodes(), "node"));
  if (mode == "cuda" && !job.device().is_cuda()) {
    job.print("SKIPPED. ", join(job.notices(), " "));
    return std::getenv("LOCKSTEP_TEST_REQUIRE_GPU") != nullptr ? exit_code::failed : skipped;
  }
  set_console_level(Level::error);
  if (!job.is_main()) {
    testing::TestEventListeners& listeners = testing::UnitTest::GetInstance()->listeners();
    delete listeners.Release(listeners.default_result_printer());
    listeners.Append(new FailuresOnly);
  }
  const int failed = RUN_ALL_TESTS();
  if (testing::UnitTest::GetInstance()->test_to_run_count() == 0) throw Error("the filter matches no test");
  return static_cast<int>(reduce(job, failed, Reduce::max));
}

}  // namespace

World& world() { return *current; }

}  // namespace lockstep::test

int main(int argc, char** argv) {
  testing::InitGoogleTest(&argc, argv);
  // A rank that went on to the next test after an exception would leave the others waiting.
  testing::GTEST_FLAG(catch_exceptions) = false;
  return lockstep::run([&] { return lockstep::test::run_tests(argc > 1 ? argv[1] : ""); });
}
