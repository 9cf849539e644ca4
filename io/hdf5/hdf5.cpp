#include <fcntl.h>

#include <lockstep/io/files/tensor_types.h>
#include <lockstep/io/hdf5/hdf5.h>
#include <lockstep/io/hdf5/hdf5_handles.h>
#include <lockstep/runtime/text.h>

namespace lockstep::detail {

using namespace hdf5;

namespace {

void note_type(const Checker& check, hid_t dataset, std::string_view name) {
  const Id text(check(H5Tcopy(H5T_C_S1)));
  check(H5Tset_size(text, name.size()));
  check(H5Tset_strpad(text, H5T_STR_NULLPAD));
  const Id scalar(check(H5Screate(H5S_SCALAR)));
  const Id attribute(check(H5Acreate2(dataset, "dtype", text, scalar, H5P_DEFAULT, H5P_DEFAULT)));
  check(H5Awrite(attribute, text, name.data()));
}

}  // namespace

std::string hdf5_version() {
  const Scope scope;
  unsigned major = 0;
  unsigned minor = 0;
  unsigned release = 0;
  H5get_libversion(&major, &minor, &release);
  return concat(major, '.', minor, '.', release);
}

struct Hdf5File::Open {
  Checker check;
  Id file;

  explicit Open(const fs::path& path) : check{.path = path}, file(open_for_reading(check)) {}

  // Negative if there is no such object or attribute.
  hid_t attribute(const std::string& object, const char* name) const {
    return H5Aopen_by_name(file, object.c_str(), name, H5P_DEFAULT, H5P_DEFAULT);
  }
};

Hdf5File Hdf5File::open(const fs::path& path) {
  const Scope scope;
  Hdf5File opened;
  opened.open_ = std::make_shared<Open>(path);
  return opened;
}

bool Hdf5File::recognises(const fs::path& path) {
  // The signature is at 0, or after a user block of 512 bytes times a power of two.
  const File file(path, O_RDONLY);
  std::string signature(8, '\0');
  for (size_t offset = 0; offset + signature.size() <= file.size(); offset = std::max<size_t>(512, offset * 2)) {
    file.read_at(offset, signature.data(), signature.size());
    if (signature == "\x89HDF\r\n\x1a\n") return true;
  }
  return false;
}

std::vector<size_t> Hdf5File::lay_out(const fs::path& path, const std::vector<Reserved>& tensors) {
  const Scope scope;
  const Checker check{.path = path, .writing = true};
  const Id access(access_without_locks(check));
  const Id links(check(H5Pcreate(H5P_LINK_CREATE)));
  check(H5Pset_create_intermediate_group(links, 1));
  const Id creation(check(H5Pcreate(H5P_DATASET_CREATE)));
  check(H5Pset_alloc_time(creation, H5D_ALLOC_TIME_EARLY));
  check(H5Pset_fill_time(creation, H5D_FILL_TIME_NEVER));
  check(H5Pset_obj_track_times(creation, false));

  Id file(check(H5Fcreate(path.c_str(), H5F_ACC_TRUNC, H5P_DEFAULT, access)));
  std::vector<size_t> offsets;
  for (const auto& [name, sizes, type] : tensors) {
    const std::vector<hsize_t> extent(sizes.begin(), sizes.end());
    const Id space(check(H5Screate_simple(static_cast<int>(extent.size()), extent.data(), nullptr)));
    const Id dataset(check(H5Dcreate2(file, name.c_str(), native_type(type), space, links, creation, H5P_DEFAULT)));
    if (type == at::kHalf || type == at::kBFloat16 || type == at::kBool)
      note_type(check, dataset, tensor_type(type).name);
    offsets.push_back(H5Dget_offset(dataset));
  }
  check(H5Fclose(file.release()));
  return offsets;
}

void Hdf5File::write(const fs::path& path, const TensorMap& tensors) {
  std::vector<Reserved> reserved;
  reserved.reserve(tensors.size());
  for (const auto& [name, values] : tensors) {
    reserved.push_back({.name = name, .sizes = values.sizes().vec(), .type = values.scalar_type()});
  }
  const std::vector<size_t> offsets = lay_out(path, reserved);
  const File file(path, O_WRONLY);
  for (size_t i = 0; i < reserved.size(); ++i) {
    const at::Tensor values = tensors.at(reserved[i].name).cpu().contiguous();
    file.write_at(offsets[i], values.const_data_ptr(), values.nbytes());
  }
  file.close();
}

void Hdf5File::add_text(const fs::path& path, const std::string& name, const std::vector<std::string>& texts) {
  const Scope scope;
  const Checker check{.path = path, .writing = true};
  const Id access(access_without_locks(check));
  Id file(check(H5Fopen(path.c_str(), H5F_ACC_RDWR, access)));
  {
    const Id type(check(H5Tcopy(H5T_C_S1)));
    check(H5Tset_size(type, H5T_VARIABLE));
    check(H5Tset_cset(type, H5T_CSET_UTF8));
    const hsize_t count = texts.size();
    const Id space(check(H5Screate_simple(1, &count, nullptr)));
    const Id dataset(check(H5Dcreate2(file, name.c_str(), type, space, H5P_DEFAULT, H5P_DEFAULT, H5P_DEFAULT)));
    std::vector<const char*> pointers;
    for (const std::string& text : texts) pointers.push_back(text.c_str());
    check(H5Dwrite(dataset, type, H5S_ALL, H5S_ALL, H5P_DEFAULT, static_cast<const void*>(pointers.data())));
  }
  check(H5Fclose(file.release()));
}

std::vector<std::string> Hdf5File::names() const {
  const Scope scope;
  std::vector<std::string> found;
  const auto keep_datasets = [](hid_t group, const char* name, const H5L_info_t* /*link*/, void* into) -> herr_t {
    const Id object(H5Oopen(group, name, H5P_DEFAULT));
    if (object >= 0 && H5Iget_type(object) == H5I_DATASET)
      static_cast<std::vector<std::string>*>(into)->emplace_back(name);
    return 0;
  };
  open_->check(H5Lvisit(open_->file, H5_INDEX_NAME, H5_ITER_INC, keep_datasets, &found));
  return found;
}

std::string Hdf5File::text_attribute(const std::string& object, const char* name) const {
  const std::vector<std::string> texts = text_list_attribute(object, name);
  return texts.size() == 1 ? texts.front() : "";
}

std::vector<std::string> Hdf5File::text_list_attribute(const std::string& object, const char* name) const {
  const Scope scope;
  const Checker& check = open_->check;
  const Id attribute(open_->attribute(object, name));
  if (attribute < 0) return {};
  const Id type(check(H5Aget_type(attribute)));
  const Id space(check(H5Aget_space(attribute)));
  const hssize_t count = H5Sget_simple_extent_npoints(space);
  if (H5Tget_class(type) != H5T_STRING || count < 1) return {};
  return read_strings(type, static_cast<size_t>(count), [&](void* into) { check(H5Aread(attribute, type, into)); });
}

std::vector<int64_t> Hdf5File::integer_attribute(const std::string& object, const char* name) const {
  const Scope scope;
  const Checker& check = open_->check;
  const Id attribute(open_->attribute(object, name));
  if (attribute < 0) return {};
  const Id space(check(H5Aget_space(attribute)));
  const hssize_t count = check(H5Sget_simple_extent_npoints(space));
  if (count == 0 || count > H5S_MAX_RANK) return {};
  std::vector<int64_t> values(static_cast<size_t>(count));
  check(H5Aread(attribute, H5T_NATIVE_INT64, values.data()));
  return values;
}

at::Tensor Hdf5File::read_as(const std::string& name, at::ScalarType type) const {
  const Scope scope;
  const Checker& check = open_->check;
  const Id dataset(check(H5Dopen2(open_->file, name.c_str(), H5P_DEFAULT)));
  at::Tensor values = at::empty(sizes_of(check, dataset), type);
  if (values.numel() > 0) check(H5Dread(dataset, native_type(type), H5S_ALL, H5S_ALL, H5P_DEFAULT, values.data_ptr()));
  return values;
}

}  // namespace lockstep::detail
