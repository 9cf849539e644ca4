#include <lockstep/collectives/common/backend.h>
#include <lockstep/runtime/streams.h>

namespace lockstep::detail {
namespace {

class SingleGpuBackend final : public Backend {
 public:
  explicit SingleGpuBackend(c10::Device device) : device_(device) {}

  std::string_view name() const override { return "none"; }

  void run(const Operation& operation) override {
    if (operation.input.defined() && operation.in() != operation.out())
      operation.output.view(-1).copy_(operation.input.view(-1));
  }

  void start(const Operation& operation) override { run(operation); }
  void finish_started() override {}
  void synchronize() override { StreamPoint(current_stream(device_)).wait(); }

 private:
  c10::Device device_;
};

}  // namespace

std::shared_ptr<Backend> make_single_gpu_backend(c10::Device device) {
  return std::make_shared<SingleGpuBackend>(device);
}

}  // namespace lockstep::detail
