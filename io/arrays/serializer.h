#pragma once

#include <cstring>
#include <map>
#include <type_traits>

#include <lockstep/collectives/node_share.h>
#include <lockstep/io/arrays/array.h>

namespace lockstep::detail {

/// Carries values and arrays from a node's first rank to the others. Packing and unpacking make the same calls in
/// the same order. A tensor or an array that is packed twice travels once.
class Serializer {
 public:
  /// To pack.
  Serializer() = default;
  /// To unpack.
  explicit Serializer(NodeShare content) : content_(std::move(content)), unpacking_(true) {}

  NodeShare seal() { return std::move(content_); }

  template <class... Values>
  void carry_all(Values&... values) {
    (carry(values), ...);
  }

  template <class Value>
    requires std::is_scalar_v<Value>
  void carry(Value& value) {
    carry_bytes(&value, sizeof value);
  }
  void carry(std::string& text);
  void carry(at::Tensor& tensor);
  void carry(ArrayPointer& array);

  template <class Value>
  void carry(std::vector<Value>& values) {
    size_t count = values.size();
    carry(count);
    values.resize(count);
    for (Value& value : values) carry(value);
  }

  template <class Value>
    requires requires(Value value, Serializer serializer) { value.travel(serializer); }
  void carry(Value& value) {
    value.travel(*this);
  }

 private:
  void carry_bytes(void* bytes, size_t count);

  NodeShare content_;
  bool unpacking_ = false;
  size_t read_ = 0;
  std::vector<ArrayPointer> arrays_;
  std::map<const void*, int64_t> index_of_;
};

}  // namespace lockstep::detail
