#pragma once

#include <lockstep/io/arrays/column.h>
#include <lockstep/io/dataset.h>
#include <lockstep/io/preprocessing.h>

// From a column of JPEG and PNG files to a model's input.
namespace lockstep::detail {

struct Augmentation {
  bool crop = false;
  bool flip = false;
};

/// Its bytes. Of a file past the limit, only enough to show that.
at::Tensor image_file(const Column& images, int64_t row);
/// What is wrong with it, as in "is damaged"; or nothing.
std::string fault_of_image(const at::Tensor& file);

class ImageBatcher {
 public:
  ImageBatcher(const Preprocessing& learnt, Augmentation augmentation, int workers);

  /// The images in `rows`, for the samples of `selection`, with the shape [samples, 3, size, size].
  at::Tensor batch(const Column& images, std::span<const int64_t> rows, const Selection& selection,
                   at::ScalarType type) const;

 private:
  template <class Number>
  void make_sample(const at::Tensor& file, const at::Generator& generator, Number* into) const;

  ImageFit fit_;
  Scaling scaling_;
  Augmentation augmentation_;
  int workers_;
};

}  // namespace lockstep::detail
