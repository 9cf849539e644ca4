#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <lockstep/runtime/tensor.h>

// Every HDF5 call of the project is behind this class. Calls from several threads take turns.
namespace lockstep::detail {

std::string hdf5_version();

struct Hdf5Entry {
  std::vector<int64_t> sizes;
  std::optional<at::ScalarType> type;  ///< The type that its numbers are read as; none if it has no numbers.
  bool is_text = false;
};

class Hdf5File {
 public:
  /// Errors in reading are InputErrors.
  static Hdf5File open(const std::filesystem::path& path);
  static bool recognises(const std::filesystem::path& path);

  struct Reserved {
    std::string name;
    std::vector<int64_t> sizes;
    at::ScalarType type = at::kFloat;
  };
  /// Makes a file of empty data sets, and returns where in it the bytes of each belong. The caller writes
  /// them, so that a long save holds up no reader of data.
  static std::vector<size_t> lay_out(const std::filesystem::path& path, const std::vector<Reserved>& tensors);
  static void write(const std::filesystem::path& path, const TensorMap& tensors);

  /// The paths of all data sets, with no leading slash.
  std::vector<std::string> names() const;
  Hdf5Entry describe(const std::string& name) const;
  at::Tensor read(const std::string& name) const;
  /// For a data set from lay_out, where bf16 and fp16 are stored as their bits.
  at::Tensor read_as(const std::string& name, at::ScalarType type) const;
  std::vector<std::string> read_text(const std::string& name) const;

 private:
  struct Open;
  std::shared_ptr<Open> open_;
};

}  // namespace lockstep::detail
