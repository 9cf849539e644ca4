#pragma once

#include <lockstep/io/data.h>
#include <lockstep/io/fields/data_file.h>

// Which fields of a file do which job.
namespace lockstep::detail {

/// Sets `inputs` and `label`, from the options or by the usual names.
void choose_fields(const DataFile& file, const DataOptions& options, Preprocessing& learnt);

/// This file's names for the fields that were chosen.
Names input_fields(const DataFile& file, const Preprocessing& learnt);
/// None if the target needs no field.
Names label_fields(const DataFile& file, const Preprocessing& learnt, const DataOptions& options);
/// The field that says which tokens are padding.
std::optional<std::string> mask_field(const DataFile& file);

}  // namespace lockstep::detail
