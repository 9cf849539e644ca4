#include <algorithm>
#include <memory>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include <vips/vips.h>

#include <lockstep/io/modules/image_decoder.h>

namespace lockstep::detail {
namespace {

// An image, and those that it is made of.
class Pipeline {
 public:
  VipsImage* image() const { return steps_.back().get(); }
  int width() const { return vips_image_get_width(image()); }
  int height() const { return vips_image_get_height(image()); }

  void load(std::span<const std::byte> file, bool is_jpeg, int shrink) {
    void* bytes = const_cast<std::byte*>(file.data());
    VipsImage* result = nullptr;
    check(is_jpeg ? vips_jpegload_buffer(bytes, file.size(), &result, "access", VIPS_ACCESS_SEQUENTIAL, "fail_on",
                                         VIPS_FAIL_ON_ERROR, "shrink", shrink, nullptr)
                  : vips_pngload_buffer(bytes, file.size(), &result, "access", VIPS_ACCESS_SEQUENTIAL, "fail_on",
                                        VIPS_FAIL_ON_ERROR, nullptr));
    steps_.emplace_back(result);
  }

  template <class Operation, class... Arguments>
  void apply(Operation operation, Arguments... arguments) {
    VipsImage* result = nullptr;
    check(operation(image(), &result, arguments..., nullptr));
    steps_.emplace_back(result);
  }

  // On this thread. libvips's own way would start others for each image.
  Pixels pixels(const VipsRect& part) const {
    constexpr int strip = 32;
    const std::unique_ptr<VipsRegion, Unref> region(vips_region_new(image()));
    const size_t row_bytes = VIPS_IMAGE_SIZEOF_PEL(image()) * static_cast<size_t>(part.width);
    Pixels all{.width = part.width, .height = part.height};
    all.bytes.reserve(row_bytes * static_cast<size_t>(part.height));
    for (int done = 0; done < part.height; done += strip) {
      const VipsRect rows{.left = part.left,
                          .top = part.top + done,
                          .width = part.width,
                          .height = std::min(strip, part.height - done)};
      check(vips_region_prepare(region.get(), &rows));
      for (int row = rows.top; row < rows.top + rows.height; ++row) {
        const uint8_t* first = VIPS_REGION_ADDR(region.get(), part.left, row);
        all.bytes.insert(all.bytes.end(), first, first + row_bytes);
      }
    }
    return all;
  }

  // What follows may then read it in any order.
  void unpack() {
    std::vector<uint8_t>& memory = unpacked_.emplace_back(pixels({.width = width(), .height = height()}).bytes);
    steps_.emplace_back(vips_image_new_from_memory(memory.data(), memory.size(), width(), height(),
                                                   vips_image_get_bands(image()), VIPS_FORMAT_UCHAR));
  }

 private:
  struct Unref {
    void operator()(void* object) const { g_object_unref(object); }
  };

  static void check(int status) {
    if (status == 0) return;
    const std::unique_ptr<char, decltype(&g_free)> all(vips_error_buffer_copy(), g_free);
    const std::string_view text(all.get());
    throw std::runtime_error("is damaged (" + std::string(text.substr(0, text.find('\n'))) + ')');
  }

  std::vector<std::vector<uint8_t>> unpacked_;
  std::vector<std::unique_ptr<VipsImage, Unref>> steps_;
};

// JPEG unpacks faster at a half, a quarter or an eighth. The rest is left to a better filter.
int shrink_for(const ImageCut& cut) {
  int shrink = 1;
  while (shrink < 8 && cut.width >= 4 * shrink * cut.resized_width && cut.height >= 4 * shrink * cut.resized_height)
    shrink *= 2;
  return shrink;
}

// As Pillow does it, with which models are trained and used. libvips would assume a printer's profile.
void take_off_ink(Pipeline& image) {
  image.unpack();
  image.apply(vips_invert);
  VipsImage* paper = image.image();
  image.apply(vips_extract_band, 3);
  image.apply(
      +[](VipsImage* left, VipsImage** out, VipsImage* right, std::nullptr_t) {
        return vips_multiply(left, right, out, nullptr);
      },
      paper);
  image.apply(vips_linear1, 1.0 / 255, 0.5, "uchar", TRUE);
  image.apply(vips_copy, "interpretation", VIPS_INTERPRETATION_sRGB);
}

void make_upright_rgb(Pipeline& image, int orientation) {
  if (vips_image_get_interpretation(image.image()) == VIPS_INTERPRETATION_CMYK) take_off_ink(image);
  if (vips_image_get_interpretation(image.image()) != VIPS_INTERPRETATION_sRGB)
    image.apply(vips_colourspace, VIPS_INTERPRETATION_sRGB);
  if (vips_image_get_bands(image.image()) > 3) image.apply(vips_extract_band, 0, "n", 3);
  if (orientation == 1) return;
  image.unpack();
  vips_image_set_int(image.image(), VIPS_META_ORIENTATION, orientation);
  image.apply(vips_autorot);
}

class VipsDecoder final : public ImageDecoder {
 public:
  VipsDecoder() {
    if (VIPS_INIT("lockstep") != 0) throw std::runtime_error(vips_error_buffer());
    vips_cache_set_max(0);
    // What matters of its warnings also comes as an error.
    g_log_set_handler(
        "VIPS", G_LOG_LEVEL_WARNING, [](const gchar*, GLogLevelFlags, const gchar*, gpointer) {}, nullptr);
  }

  Pixels decode(std::span<const std::byte> file, const ChooseCut& choose) const override {
    const std::string_view head(reinterpret_cast<const char*>(file.data()), file.size());
    const bool is_jpeg = head.starts_with("\xff\xd8");
    if (!is_jpeg && !head.starts_with("\x89PNG")) throw std::runtime_error("is neither JPEG nor PNG");
    Pipeline image;
    image.load(file, is_jpeg, 1);
    const int orientation = vips_image_get_orientation(image.image());
    const bool lies = vips_image_get_orientation_swap(image.image()) != 0;
    const ImageCut cut = lies ? choose(image.height(), image.width()) : choose(image.width(), image.height());
    const int shrink = is_jpeg ? shrink_for(cut) : 1;
    if (shrink > 1) image.load(file, is_jpeg, shrink);
    make_upright_rgb(image, orientation);

    const int left = cut.left / shrink;
    const int top = cut.top / shrink;
    const int width = std::min(cut.width / shrink, image.width() - left);
    const int height = std::min(cut.height / shrink, image.height() - top);
    return image.pixels({.left = left, .top = top, .width = width, .height = height});
  }
};

}  // namespace
}  // namespace lockstep::detail

const lockstep::detail::ImageDecoder* lockstep_image_decoder() {
  static const lockstep::detail::VipsDecoder decoder;
  return &decoder;
}
