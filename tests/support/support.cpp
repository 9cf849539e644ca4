#include <cstdlib>

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/ops/arange.h>

#include <lockstep/collectives/ranks.h>

#include "support/support.h"

namespace lockstep::test {

Scratch::Scratch()
    : path_(on_main(world(), []() -> std::string {
        std::string name = std::filesystem::temp_directory_path() / "lockstep-test-XXXXXX";
        if (mkdtemp(name.data()) == nullptr) throw Error("cannot make ", name);
        return name;
      })) {}

Scratch::~Scratch() {
  if (std::uncaught_exceptions() > 0) return;
  world().barrier();
  if (world().is_main()) std::filesystem::remove_all(path_);
}

at::Tensor noise(at::IntArrayRef sizes, uint64_t seed) {
  return at::empty(sizes, at::kDouble).normal_(0, 1, at::detail::createCPUGenerator(seed));
}

at::Tensor doubles(const std::vector<double>& values) { return at::tensor(values, at::kDouble); }

at::Tensor leaf(const at::Tensor& values) { return values.detach().clone().requires_grad_(); }

std::shared_ptr<Dataset> numbered(int64_t rows) { return dataset({{"x", at::arange(rows, at::kDouble)}}); }

testing::AssertionResult close(const at::Tensor& actual, const at::Tensor& expected, double tolerance) {
  if (!actual.defined()) return testing::AssertionFailure() << "the tensor is undefined";
  if (actual.sizes() != expected.sizes()) {
    return testing::AssertionFailure() << "shape " << actual.sizes() << " is not " << expected.sizes();
  }
  if (actual.numel() == 0) return testing::AssertionSuccess();
  const auto gap =
      (actual.detach().cpu().to(at::kDouble) - expected.detach().cpu().to(at::kDouble)).abs().max().item<double>();
  return gap <= tolerance ? testing::AssertionSuccess() : testing::AssertionFailure() << "they differ by " << gap;
}

testing::AssertionResult same_bits(const at::Tensor& actual, const at::Tensor& expected) {
  if (actual.scalar_type() != expected.scalar_type() || actual.sizes() != expected.sizes()) {
    return testing::AssertionFailure() << actual.scalar_type() << actual.sizes() << " is not " << expected.scalar_type()
                                       << expected.sizes();
  }
  const auto bytes = [](const at::Tensor& values) {
    const at::Tensor plain = values.detach().cpu().contiguous();
    return std::string(static_cast<const char*>(plain.const_data_ptr()), plain.nbytes());
  };
  if (bytes(actual) == bytes(expected)) return testing::AssertionSuccess();
  return testing::AssertionFailure() << "the bits differ. " << close(actual, expected, 0).message();
}

testing::AssertionResult same_on_all_ranks(const at::Tensor& tensor) {
  const at::Tensor plain = tensor.detach().cpu().contiguous();
  const auto all = gather_bytes(world(), {static_cast<const char*>(plain.const_data_ptr()), plain.nbytes()});
  return std::ranges::count(all, all.front()) == world().size() ? testing::AssertionSuccess()
                                                                : testing::AssertionFailure() << "the ranks differ";
}

testing::AssertionResult refuses(const std::function<void()>& action, const std::string& text) {
  try {
    action();
  } catch (const Error& error) {
    if (std::string_view(error.what()).find(text) != std::string::npos) return testing::AssertionSuccess();
    return testing::AssertionFailure() << "the message was: " << error.what();
  }
  return testing::AssertionFailure() << "nothing was thrown";
}

}  // namespace lockstep::test
