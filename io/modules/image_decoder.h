#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <vector>

namespace lockstep::detail {

/// A part of an upright image, and the size that it will be brought to.
struct ImageCut {
  int left = 0;
  int top = 0;
  int width = 0;
  int height = 0;
  int resized_width = 0;
  int resized_height = 0;
};

/// Rows of red, green and blue bytes.
struct Pixels {
  int width = 0;
  int height = 0;
  std::vector<uint8_t> bytes;
};

/// For JPEG and PNG. Any thread may use it. It throws std::runtime_error with what is wrong.
class ImageDecoder {
 public:
  /// Given the upright image's width and height, before any pixel is unpacked.
  using ChooseCut = std::function<ImageCut(int width, int height)>;

  virtual ~ImageDecoder() = default;

  /// That part, shrunk if it is far larger than it will be. Grey and CMYK are converted, and alpha is dropped.
  virtual Pixels decode(std::span<const std::byte> file, const ChooseCut& choose) const = 0;
};

}  // namespace lockstep::detail

extern "C" const lockstep::detail::ImageDecoder* lockstep_image_decoder();
