#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <c10/core/ScalarType.h>

namespace lockstep::detail {

/// One data set of a user's HDF5 file, kept open to be read a few rows at a time. Errors are InputErrors.
class Hdf5Dataset {
 public:
  Hdf5Dataset(const std::filesystem::path& path, const std::string& name);

  const std::vector<int64_t>& sizes() const { return sizes_; }
  /// What its numbers are read as; nothing if it has no numbers.
  std::optional<c10::ScalarType> type() const { return type_; }
  bool is_text() const { return is_text_; }
  /// Text that the file declares to be UTF-8.
  bool is_unicode() const { return is_unicode_; }
  /// Each value is read as two numbers: its real and its imaginary part.
  bool is_complex() const { return is_complex_; }
  /// Each row is a list of its own length.
  bool is_ragged() const { return is_ragged_; }

  /// Refuses one that is empty, or whose values are not really there: HDF5 would read those as zeros.
  void require_contents(int virtual_depth = 0) const;

  /// Whether its values may be in other files than the one that was named, as a virtual or a linked one's are.
  bool is_elsewhere() const;

  struct Location {
    std::filesystem::path file;
    int64_t offset = 0;
  };
  /// Where the values lie, if they lie as they would in memory. Reading there needs neither the library nor its lock.
  std::optional<Location> plain_location() const;

  void read_rows(int64_t first, int64_t count, void* into) const;
  using ListVisitor = std::function<void(const std::byte* values, int64_t length)>;
  void read_lists(int64_t first, int64_t count, const ListVisitor& visit) const;
  std::vector<std::string> read_text() const;

 private:
  struct Open;
  std::shared_ptr<Open> open_;
  std::string what_;
  std::vector<int64_t> sizes_;
  std::optional<c10::ScalarType> type_;
  bool is_text_ = false;
  bool is_unicode_ = false;
  bool is_ragged_ = false;
  bool is_complex_ = false;
};

}  // namespace lockstep::detail
