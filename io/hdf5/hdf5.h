#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include <lockstep/runtime/tensor.h>

// Every HDF5 call of the project is behind this class and Hdf5Dataset. Calls from several threads take turns.
namespace lockstep::detail {

std::string hdf5_version();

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
  static void add_text(const std::filesystem::path& path, const std::string& name,
                       const std::vector<std::string>& texts);

  /// The paths of all data sets, with no leading slash.
  std::vector<std::string> names() const;
  /// Empty if the group or data set has no such attribute.
  std::string text_attribute(const std::string& object, const char* name) const;
  std::vector<std::string> text_list_attribute(const std::string& object, const char* name) const;
  std::vector<int64_t> integer_attribute(const std::string& object, const char* name) const;
  /// For a data set from lay_out, where bf16 and fp16 are stored as their bits.
  at::Tensor read_as(const std::string& name, at::ScalarType type) const;

 private:
  struct Open;
  std::shared_ptr<Open> open_;
};

}  // namespace lockstep::detail
