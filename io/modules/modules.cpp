#include <filesystem>

#include <dlfcn.h>

#include <lockstep/io/modules/modules.h>
#include <lockstep/runtime/error.h>

namespace lockstep::detail {
namespace {

void* load_module(const std::string& name, const char* entry, const char* formats, const char* library) {
  Dl_info own{};
  dladdr(reinterpret_cast<void*>(&load_module), &own);
  const auto path = std::filesystem::path(own.dli_fname).replace_filename(concat("liblockstep_", name, ".so"));
  if (!std::filesystem::exists(path)) {
    throw InputError("this Lockstep was built without ", formats, ". Install ", library,
                     " and build again; `make build` does both.");
  }
  void* module = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (module == nullptr) {
    throw InputError("cannot load the reader of ", formats, ": ",
                     dlerror(),  // NOLINT(concurrency-mt-unsafe): glibc keeps one for each thread.
                     ". Install ", library, " on this node, as it was for the build.");
  }
  return dlsym(module, entry);
}

}  // namespace

std::unique_ptr<ArrowReader> open_with_arrow(const std::string& path) {
  static const auto open = reinterpret_cast<decltype(&lockstep_open_arrow)>(load_module(
      "arrow", "lockstep_open_arrow", "Parquet and Arrow files", "the pyarrow wheel or conda-forge's libparquet"));
  return std::unique_ptr<ArrowReader>(open(path.c_str()));
}

const ImageDecoder& image_decoder() {
  static const ImageDecoder* const decoder = reinterpret_cast<decltype(&lockstep_image_decoder)>(
      load_module("images", "lockstep_image_decoder", "images", "libvips (Debian's libvips-dev)"))();
  return *decoder;
}

}  // namespace lockstep::detail
