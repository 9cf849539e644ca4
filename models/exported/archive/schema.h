#pragma once

#include <ATen/core/ivalue.h>
#include <nlohmann/json.hpp>

// The small parts of the export schema (torch/_export/serde/schema.py). What is malformed throws an Error or one of
// nlohmann's exceptions, which the archive's reader turns into one message.
namespace lockstep::exported {

using Json = nlohmann::json;

/// The schema's unions are objects of one key.
std::pair<const std::string&, const Json&> choice_of(const Json& one_of);

/// The schema has numbers of its own for these.
c10::ScalarType scalar_type_of(const Json& number);
c10::MemoryFormat memory_format_of(const Json& number);
c10::Layout layout_of(const Json& number);
/// Infinities and NaN are strings.
double float_of(const Json& number);

/// Gives a model another floating-point type than it was exported in. Casts to that type are part of the graph.
struct Retyping {
  c10::ScalarType from = c10::kFloat;
  c10::ScalarType to = c10::kFloat;

  /// Complex numbers follow their parts.
  c10::ScalarType operator()(c10::ScalarType type) const;
  /// Masks are filled with the lowest number of the type, which a narrower type cannot hold.
  double operator()(double number) const;
};

}  // namespace lockstep::exported
