#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>

namespace lockstep::detail {

/// A part of an upright image, the size that it is brought to, and the square in the middle of that which is kept.
struct ImageCut {
  int left = 0;
  int top = 0;
  int width = 0;
  int height = 0;
  int resized_width = 0;
  int resized_height = 0;
  int side = 0;
  bool bicubic = false;
};

/// For JPEG and PNG. Any thread may use it. It throws std::runtime_error with what is wrong.
class ImageDecoder {
 public:
  /// Given the upright image's width and height, before any pixel is unpacked.
  using ChooseCut = std::function<ImageCut(int width, int height)>;

  virtual ~ImageDecoder() = default;

  /// Writes rows of red, green and blue bytes. Grey and CMYK are converted, and alpha is dropped.
  virtual void decode(std::span<const std::byte> file, const ChooseCut& choose, uint8_t* pixels) const = 0;
};

}  // namespace lockstep::detail

extern "C" const lockstep::detail::ImageDecoder* lockstep_image_decoder();
