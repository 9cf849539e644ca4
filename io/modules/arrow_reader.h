#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace lockstep::detail {

struct ArrowColumn {
  /// Of its values, or of the items of its lists. Booleans are integers, and dates are text.
  enum class Kind : uint8_t { integers, floats, doubles, text, bytes, other };

  /// The fields of a struct are named as in `meta/label`.
  std::string name;
  Kind kind = Kind::other;
  bool is_list = false;
  /// For messages.
  std::string type;
};

/// Some rows of one column. It lasts until the visit is over.
struct ArrowChunk {
  /// A null is NaN.
  std::vector<double> numbers;
  /// The same exactly, for integers with no null.
  std::span<const int64_t> integers;
  /// A null is empty.
  std::vector<std::string_view> texts;
  /// Of each row's list, and of the lists within those; -1 if these differ.
  std::vector<int64_t> lengths;
  std::vector<int64_t> inner_sizes;
  std::shared_ptr<void> owner;
};

/// A Parquet file, or an Arrow file or stream. It throws std::runtime_error.
class ArrowReader {
 public:
  enum class As : uint8_t { numbers, text };
  /// Returns whether to go on.
  using Visitor = std::function<bool(int64_t rows, std::span<const ArrowChunk> chunks)>;

  virtual ~ArrowReader() = default;

  virtual bool is_parquet() const = 0;
  virtual const std::vector<ArrowColumn>& columns() const = 0;
  virtual int64_t rows() const = 0;
  /// Goes over those columns in bounded memory. Returns false if `visit` did.
  virtual bool scan(std::span<const size_t> columns, As as, const Visitor& visit) const = 0;
};

}  // namespace lockstep::detail

extern "C" lockstep::detail::ArrowReader* lockstep_open_arrow(const char* path);
