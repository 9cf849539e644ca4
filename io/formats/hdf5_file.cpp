#include <lockstep/io/detail/files.h>
#include <lockstep/io/detail/hdf5.h>
#include <lockstep/io/formats/formats.h>

namespace lockstep::detail {
namespace {

class Hdf5Data final : public ArrayFile {
 public:
  explicit Hdf5Data(const fs::path& path)
      : ArrayFile(quote_path(path)), file_(Hdf5File::open(path)), names_(file_.names()) {}

  std::string format() const override { return "HDF5"; }
  std::vector<std::string> fields() const override { return names_; }
  bool is_text(const std::string& field) const override { return file_.describe(field).is_text; }
  std::vector<std::string> text(const std::string& field) const override { return file_.read_text(field); }

 private:
  at::Tensor array(const std::string& field) const override { return file_.read(field); }

  Hdf5File file_;
  std::vector<std::string> names_;
};

}  // namespace

std::unique_ptr<DataFile> open_hdf5(const fs::path& path) { return std::make_unique<Hdf5Data>(path); }

}  // namespace lockstep::detail
