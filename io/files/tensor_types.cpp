#include <algorithm>
#include <array>

#include <lockstep/io/files/tensor_types.h>
#include <lockstep/runtime/error.h>

namespace lockstep::detail {
namespace {

constexpr std::array<TensorType, 13> known_types{{{c10::kDouble, "float64", "F64"},
                                                  {c10::kFloat, "float32", "F32"},
                                                  {c10::kHalf, "float16", "F16"},
                                                  {c10::kBFloat16, "bfloat16", "BF16"},
                                                  {c10::kLong, "int64", "I64"},
                                                  {c10::kInt, "int32", "I32"},
                                                  {c10::kShort, "int16", "I16"},
                                                  {c10::kChar, "int8", "I8"},
                                                  {c10::kUInt64, "uint64", "U64"},
                                                  {c10::kUInt32, "uint32", "U32"},
                                                  {c10::kUInt16, "uint16", "U16"},
                                                  {c10::kByte, "uint8", "U8"},
                                                  {c10::kBool, "bool", "BOOL"}}};

}  // namespace

std::span<const TensorType> tensor_types() { return known_types; }

const TensorType& tensor_type(c10::ScalarType type) {
  const auto* found = std::ranges::find(known_types, type, &TensorType::type);
  if (found == known_types.end()) throw Error("tensors of type ", type, " cannot be saved");
  return *found;
}

const TensorType& tensor_type_named(std::string_view name) {
  const auto* found = std::ranges::find(known_types, name, &TensorType::name);
  if (found == known_types.end()) throw InputError("unknown tensor type ", quote(name));
  return *found;
}

}  // namespace lockstep::detail
