#pragma once

#include <lockstep/io/arrays/array.h>

// What Array::make chooses among.
namespace lockstep::detail {

/// In memory or in a file.
ArrayPointer make_stored_array(Recipe recipe);
/// Made of other arrays.
ArrayPointer make_derived_array(Recipe recipe);

}  // namespace lockstep::detail
