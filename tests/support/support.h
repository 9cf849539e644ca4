#pragma once

#include <filesystem>

#include <gtest/gtest.h>

#include <lockstep/io/loader.h>
#include <lockstep/runtime/world.h>

// Every test runs on all ranks of the job, and holds on any rank count.
namespace lockstep::test {

World& world();

/// A folder that all ranks share, gone at the end of the test.
class Scratch {
 public:
  Scratch();
  ~Scratch();
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;

  std::filesystem::path operator/(const std::string& name) const { return path_ / name; }

 private:
  std::filesystem::path path_;
};

/// The same numbers on every rank, in fp64 on the CPU.
at::Tensor noise(at::IntArrayRef sizes, uint64_t seed);
at::Tensor doubles(const std::vector<double>& values);
at::Tensor leaf(const at::Tensor& values);
inline std::shared_ptr<Dataset> dataset(TensorMap fields) { return std::make_shared<TensorDataset>(std::move(fields)); }
/// Rows whose field `x` is their number.
std::shared_ptr<Dataset> numbered(int64_t rows);

testing::AssertionResult close(const at::Tensor& actual, const at::Tensor& expected, double tolerance = 1e-10);
/// The same type, shape and bytes: 0 and -0 differ.
testing::AssertionResult same_bits(const at::Tensor& actual, const at::Tensor& expected);
testing::AssertionResult same_on_all_ranks(const at::Tensor& tensor);
/// Whether `action` throws an Error whose message has `text` in it.
testing::AssertionResult refuses(const std::function<void()>& action, const std::string& text);

}  // namespace lockstep::test
