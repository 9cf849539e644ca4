#include <cmath>

#include <lockstep/models/exported/archive/schema.h>
#include <lockstep/runtime/error.h>

namespace lockstep::exported {
namespace {

template <class Value>
Value look_up(const std::map<int, Value>& known, const Json& number, const char* kind) {
  const auto found = known.find(number.get<int>());
  if (found == known.end()) {
    throw InputError("the exported model uses ", kind, " number ", number.get<int>(),
                     ", which is not supported. Convert sparse and float8 tensors, and export it again.");
  }
  return found->second;
}

}  // namespace

std::pair<const std::string&, const Json&> choice_of(const Json& one_of) {
  const auto& entries = one_of.get_ref<const Json::object_t&>();
  if (entries.size() != 1) throw Error("a value has ", entries.size(), " kinds");
  return {entries.begin()->first, entries.begin()->second};
}

c10::ScalarType scalar_type_of(const Json& number) {
  static const std::map<int, c10::ScalarType> types{
      {1, c10::kByte},        {2, c10::kChar},          {3, c10::kShort},          {4, c10::kInt},
      {5, c10::kLong},        {6, c10::kHalf},          {7, c10::kFloat},          {8, c10::kDouble},
      {9, c10::kComplexHalf}, {10, c10::kComplexFloat}, {11, c10::kComplexDouble}, {12, c10::kBool},
      {13, c10::kBFloat16},   {28, c10::kUInt16},       {34, c10::kUInt32},        {35, c10::kUInt64}};
  return look_up(types, number, "element type");
}

c10::MemoryFormat memory_format_of(const Json& number) {
  using enum c10::MemoryFormat;
  return look_up<c10::MemoryFormat>({{1, Contiguous}, {2, ChannelsLast}, {3, ChannelsLast3d}, {4, Preserve}}, number,
                                    "memory format");
}

c10::Layout layout_of(const Json& number) {
  return look_up<c10::Layout>({{7, c10::kStrided}}, number, "tensor layout");
}

double float_of(const Json& number) {
  using Limits = std::numeric_limits<double>;
  if (number == "Infinity") return Limits::infinity();
  if (number == "-Infinity") return -Limits::infinity();
  return number == "NaN" ? Limits::quiet_NaN() : number.get<double>();
}

c10::ScalarType Retyping::operator()(c10::ScalarType type) const {
  if (c10::toRealValueType(type) != from) return type;
  return c10::isComplexType(type) ? c10::toComplexType(to) : to;
}

double Retyping::operator()(double number) const {
  constexpr double most = std::numeric_limits<float>::max();
  return from == c10::kDouble && to != from && std::isfinite(number) ? std::clamp(number, -most, most) : number;
}

}  // namespace lockstep::exported
