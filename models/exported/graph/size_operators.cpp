#include <cmath>
#include <map>

#include <c10/util/generic_math.h>

#include <lockstep/models/exported/graph/graph.h>
#include <lockstep/runtime/error.h>

namespace lockstep::exported {
namespace {

using Operands = std::span<const c10::IValue>;
using c10::IValue;

double real(const IValue& value) { return value.toScalar().toDouble(); }
int64_t whole(const IValue& value) { return value.toScalar().toLong(); }
bool any_fraction(Operands all) { return all[0].isDouble() || all[1].isDouble(); }

// On whole numbers if both are, as in Python.
template <class Operation>
IValue arithmetic(Operands all) {
  return any_fraction(all) ? IValue(Operation()(real(all[0]), real(all[1])))
                           : IValue(Operation()(whole(all[0]), whole(all[1])));
}

template <class Operation>
IValue bitwise(Operands all) {
  const int64_t bits = Operation()(whole(all[0]), whole(all[1]));
  return all[0].isBool() && all[1].isBool() ? IValue(bits != 0) : IValue(bits);
}

// Python rounds towards minus infinity.
IValue floor_divide(Operands all) {
  if (any_fraction(all)) return std::floor(real(all[0]) / real(all[1]));
  const int64_t top = whole(all[0]);
  const int64_t bottom = whole(all[1]);
  if (bottom == 0) throw Error("the exported model divided a size by 0");
  return c10::div_floor_integer(top, bottom);
}

IValue modulo(Operands all) {
  const IValue quotient = floor_divide(all);
  return any_fraction(all) ? IValue(real(all[0]) - (real(quotient) * real(all[1])))
                           : IValue(whole(all[0]) - (whole(quotient) * whole(all[1])));
}

IValue power(Operands all) {
  const double result = std::pow(real(all[0]), real(all[1]));
  return any_fraction(all) || whole(all[1]) < 0 ? IValue(result) : IValue(int64_t{std::llround(result)});
}

IValue truncate(Operands all) { return all[0].isDouble() ? all[0].toScalar().toLong() : whole(all[0]); }

}  // namespace

Function size_operator(const std::string& target, size_t operands) {
  using Larger = decltype([](auto first, auto second) { return std::max(first, second); });
  using Smaller = decltype([](auto first, auto second) { return std::min(first, second); });
  static const std::map<std::pair<std::string, size_t>, Function> operators{
      {{"add", 2}, arithmetic<std::plus<>>},
      {{"sub", 2}, arithmetic<std::minus<>>},
      {{"mul", 2}, arithmetic<std::multiplies<>>},
      {{"eq", 2}, arithmetic<std::equal_to<>>},
      {{"ne", 2}, arithmetic<std::not_equal_to<>>},
      {{"lt", 2}, arithmetic<std::less<>>},
      {{"le", 2}, arithmetic<std::less_equal<>>},
      {{"gt", 2}, arithmetic<std::greater<>>},
      {{"ge", 2}, arithmetic<std::greater_equal<>>},
      {{"sym_max", 2}, arithmetic<Larger>},
      {{"sym_min", 2}, arithmetic<Smaller>},
      {{"and_", 2}, bitwise<std::bit_and<>>},
      {{"or_", 2}, bitwise<std::bit_or<>>},
      {{"floordiv", 2}, floor_divide},
      {{"mod", 2}, modulo},
      {{"pow", 2}, power},
      {{"truediv", 2}, [](Operands all) -> IValue { return real(all[0]) / real(all[1]); }},
      {{"lshift", 2},
       [](Operands all) -> IValue { return whole(all[0]) << std::clamp<int64_t>(whole(all[1]), 0, 63); }},
      {{"rshift", 2},
       [](Operands all) -> IValue { return whole(all[0]) >> std::clamp<int64_t>(whole(all[1]), 0, 63); }},
      {{"neg", 1},
       [](Operands all) -> IValue { return all[0].isDouble() ? IValue(-real(all[0])) : IValue(-whole(all[0])); }},
      {{"pos", 1}, [](Operands all) { return all[0]; }},
      {{"trunc", 1}, truncate},
      {{"sym_int", 1}, truncate},
      {{"sym_float", 1}, [](Operands all) -> IValue { return real(all[0]); }},
      {{"_sym_sqrt", 1}, [](Operands all) -> IValue { return std::sqrt(real(all[0])); }},
      {{"sym_not", 1}, [](Operands all) -> IValue { return whole(all[0]) == 0; }},
      {{"sym_ite", 3}, [](Operands all) { return all[whole(all[0]) != 0 ? 1 : 2]; }}};
  const size_t dot = target.rfind('.');
  const std::string home = target.substr(0, dot);
  if (home != "_operator" && home != "torch" && home != "math") return nullptr;
  const auto found = operators.find({target.substr(dot + 1), operands});
  return found == operators.end() ? nullptr : found->second;
}

}  // namespace lockstep::exported
