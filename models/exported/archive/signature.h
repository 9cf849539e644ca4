#pragma once

#include <lockstep/models/exported/archive/schema.h>
#include <lockstep/models/exported_facts.h>

// The names, types and sizes of what a program takes and gives.
namespace lockstep::exported {

/// The tensor of that name in the program's graph.
ExportedTensor describe_value(const Json& program, const std::string& value, const Retyping& retype);

/// A name for each of the values that forward returns, from the keys and fields that held them in Python.
std::vector<std::string> output_names(const Json& program);

}  // namespace lockstep::exported
