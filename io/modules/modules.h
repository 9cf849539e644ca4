#pragma once

#include <lockstep/io/modules/arrow_reader.h>
#include <lockstep/io/modules/image_decoder.h>

// The readers that need a large library. Each is loaded when first needed; if it cannot be, an InputError says how to
// get it.
namespace lockstep::detail {

std::unique_ptr<ArrowReader> open_with_arrow(const std::string& path);
const ImageDecoder& image_decoder();

}  // namespace lockstep::detail
