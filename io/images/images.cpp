#include <algorithm>
#include <atomic>
#include <cmath>
#include <future>

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/ops/_upsample_bicubic2d_aa.h>
#include <ATen/ops/_upsample_bilinear2d_aa.h>

#include <lockstep/io/images/images.h>
#include <lockstep/io/modules/modules.h>
#include <lockstep/runtime/error.h>

namespace lockstep::detail {
namespace {

constexpr int64_t most_pixels = 100'000'000;
constexpr int64_t most_file_bytes = int64_t{256} << 20;
constexpr size_t colours = 3;

Pixels decode(const at::Tensor& file, const ImageDecoder::ChooseCut& choose) {
  const ImageDecoder& decoder = image_decoder();
  if (file.numel() == 0) throw std::runtime_error("is empty, or is not there");
  if (file.numel() > most_file_bytes) throw std::runtime_error("is larger than the limit of 256 MB");
  const auto within_limit = [&](int width, int height) {
    if (int64_t{width} * height <= most_pixels) return choose(width, height);
    throw std::runtime_error(
        concat("has ", width, " by ", height, " pixels, and the limit is ", with_commas(most_pixels)));
  };
  return decoder.decode({bytes_of(file), file.nbytes()}, within_limit);
}

// With the kernels that torchvision uses. Those of libvips take three times as long on images of this size.
at::Tensor resized(Pixels pixels, const ImageCut& cut, bool bicubic) {
  const at::Tensor image =
      at::from_blob(pixels.bytes.data(), {1, pixels.height, pixels.width, colours}, at::kByte).permute({0, 3, 1, 2});
  const std::array<int64_t, 2> size{cut.resized_height, cut.resized_width};
  const at::Tensor result =
      bicubic ? at::_upsample_bicubic2d_aa(image, size, false) : at::_upsample_bilinear2d_aa(image, size, false);
  return result[0].permute({1, 2, 0}).contiguous();
}

ImageCut stretched(int width, int height, const ImageFit& fit) {
  const auto side = static_cast<int>(fit.size);
  return {.width = width, .height = height, .resized_width = side, .resized_height = side};
}

// The sizes are rounded as torchvision's Resize and timm's transforms round them.
ImageCut centred(int width, int height, const ImageFit& fit) {
  ImageCut cut = stretched(width, height, fit);
  if (fit.crop == 0) return cut;
  const int shorter = std::min(width, height);
  // The ends of a very long image are cut off first, or they would be enlarged without bound.
  constexpr int64_t longest_ratio = 16;
  cut.width = static_cast<int>(std::min<int64_t>(width, longest_ratio * shorter));
  cut.height = static_cast<int>(std::min<int64_t>(height, longest_ratio * shorter));
  cut.left = (width - cut.width) / 2;
  cut.top = (height - cut.height) / 2;
  const auto resized = static_cast<int64_t>((static_cast<double>(fit.size) / fit.crop) + 1e-6);
  cut.resized_width = static_cast<int>(resized * cut.width / shorter);
  cut.resized_height = static_cast<int>(resized * cut.height / shorter);
  return cut;
}

// 8% to all of the area, with sides from 3:4 to 4:3.
ImageCut at_random(int width, int height, const ImageFit& fit, const std::function<double()>& draw) {
  constexpr int attempts = 10;
  constexpr double least_share = 0.08;
  for (int attempt = 0; attempt < attempts; ++attempt) {
    const double area = (least_share + ((1 - least_share) * draw())) * width * height;
    const double ratio = std::pow(4.0 / 3, (2 * draw()) - 1);
    ImageCut cut = stretched(static_cast<int>(std::lround(std::sqrt(area * ratio))),
                             static_cast<int>(std::lround(std::sqrt(area / ratio))), fit);
    if (cut.width < 1 || cut.height < 1 || cut.width > width || cut.height > height) continue;
    cut.left = static_cast<int>(draw() * (width - cut.width + 1));
    cut.top = static_cast<int>(draw() * (height - cut.height + 1));
    return cut;
  }
  return centred(width, height, {.size = fit.size});
}

}  // namespace

at::Tensor image_file(const Column& images, int64_t row) {
  const auto [begin, length] = images.span(row);
  return images.values->slice(begin, std::min(length, most_file_bytes + 1));
}

std::string fault_of_image(const at::Tensor& file) {
  try {
    // At its full size, or the last rows might go unread.
    decode(file, [](int width, int height) {
      return ImageCut{.width = width, .height = height, .resized_width = width, .resized_height = height};
    });
    return "";
  } catch (const Error&) {
    throw;
  } catch (const std::runtime_error& fault) {
    return fault.what();
  }
}

ImageBatcher::ImageBatcher(const Preprocessing& learnt, Augmentation augmentation, int workers)
    : fit_(learnt.image), scaling_(learnt.scaling), augmentation_(augmentation), workers_(workers) {
  scaling_.mean.resize(colours, 0);
  scaling_.deviation.resize(colours, 1);
}

template <class Number>
void ImageBatcher::make_sample(const at::Tensor& file, const at::Generator& generator, Number* into) const {
  const auto draw = [&] { return std::ldexp(generator.get<at::CPUGeneratorImpl>()->random(), -32); };
  const bool flips = draw() < 0.5 && augmentation_.flip;
  const auto side = static_cast<size_t>(fit_.size);
  ImageCut cut;
  const auto choose = [&](int width, int height) {
    return cut = augmentation_.crop ? at_random(width, height, fit_, draw) : centred(width, height, fit_);
  };
  Pixels whole = decode(file, choose);
  const at::Tensor pixels = resized(std::move(whole), cut, fit_.bicubic);
  const auto margin = [&](int axis) {
    return static_cast<size_t>(std::nearbyint(static_cast<double>(pixels.size(axis) - fit_.size) / 2));
  };
  const auto row_bytes = static_cast<size_t>(pixels.stride(0));
  const uint8_t* square = pixels.const_data_ptr<uint8_t>() + (margin(0) * row_bytes) + (margin(1) * colours);
  for (size_t colour = 0; colour < colours; ++colour) {
    std::array<Number, 256> value_of{};
    for (size_t level = 0; level < value_of.size(); ++level) {
      value_of[level] = static_cast<Number>(((static_cast<double>(level) / 255) - scaling_.mean[colour]) /
                                            scaling_.deviation[colour]);
    }
    for (size_t y = 0; y < side; ++y) {
      const uint8_t* row = square + (y * row_bytes) + colour;
      for (size_t x = 0; x < side; ++x) *into++ = value_of[row[(flips ? side - 1 - x : x) * colours]];
    }
  }
}

at::Tensor ImageBatcher::batch(const Column& images, std::span<const int64_t> rows, const Selection& selection,
                               at::ScalarType type) const {
  const at::Tensor all = at::empty({std::ssize(rows), colours, fit_.size, fit_.size}, type);
  std::atomic<size_t> next = 0;
  const auto work = [&] {
    for (size_t i = next++; i < rows.size(); i = next++) {
      const at::Tensor file = image_file(images, rows[i]);
      const int64_t offset = static_cast<int64_t>(i) * all.stride(0);
      type == at::kDouble ? make_sample(file, selection.generator(i), all.data_ptr<double>() + offset)
                          : make_sample(file, selection.generator(i), all.data_ptr<float>() + offset);
    }
  };
  std::vector<std::future<void>> helpers;
  for (size_t i = 1; i < std::min(rows.size(), static_cast<size_t>(workers_)); ++i)
    helpers.push_back(std::async(std::launch::async, work));
  work();
  for (std::future<void>& helper : helpers) helper.get();
  return all;
}

}  // namespace lockstep::detail
