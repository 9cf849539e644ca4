#include <cerrno>
#include <cstring>
#include <mutex>

#include <fcntl.h>
#include <hdf5.h>

#include <lockstep/io/detail/files.h>
#include <lockstep/io/detail/hdf5.h>
#include <lockstep/io/detail/tensor_types.h>
#include <lockstep/runtime/error.h>

namespace lockstep::detail {
namespace {

// The library may have been built without thread safety.
std::unique_lock<std::recursive_mutex> enter_hdf5() {
  static std::recursive_mutex mutex;
  static const bool prepared = [] {
    H5dont_atexit();  // After a failed write, its exit handler crashes.
    return true;
  }();
  std::unique_lock lock(mutex);
  if (prepared) H5Eset_auto2(H5E_DEFAULT, nullptr, nullptr);  // A setting of each thread.
  errno = 0;
  return lock;
}

std::string innermost_error() {
  std::string reason = "unknown HDF5 error";
  const auto keep_first = [](unsigned depth, const H5E_error2_t* error, void* into) -> herr_t {
    if (depth == 0 && error->desc != nullptr) *static_cast<std::string*>(into) = error->desc;
    return 0;
  };
  H5Ewalk2(H5E_DEFAULT, H5E_WALK_UPWARD, keep_first, &reason);
  return printable(reason);
}

// Turns HDF5's negative results into exceptions that name the file.
struct Checker {
  fs::path path;
  bool writing = false;

  template <class Result>
  Result operator()(Result result) const {
    if (result >= 0) return result;
    const int system_reason = errno;
    if (!writing) throw InputError("cannot read ", quote_path(path), " as HDF5: ", innermost_error());
    throw Error("cannot write ", quote_path(path), ": ",
                system_reason != 0 && system_reason != ENOENT ? std::strerror(system_reason) : innermost_error());
  }
};

class Id {
 public:
  explicit Id(hid_t id) : id_(id) {}
  ~Id() {
    const auto lock = enter_hdf5();
    if (id_ >= 0) H5Idec_ref(id_);
  }
  Id(const Id&) = delete;
  Id& operator=(const Id&) = delete;

  operator hid_t() const { return id_; }  // NOLINT(google-explicit-constructor): it stands for the handle.
  hid_t release() { return std::exchange(id_, -1); }

 private:
  hid_t id_;
};

// Locks fail on many parallel file systems, and no file here has a reader and a writer at once.
hid_t access_without_locks(const Checker& check) {
  Id access(check(H5Pcreate(H5P_FILE_ACCESS)));
  check(H5Pset_file_locking(access, false, true));
  return access.release();
}

hid_t native_type(at::ScalarType type) {
  switch (type) {
    case at::kDouble:
      return H5T_NATIVE_DOUBLE;
    case at::kFloat:
      return H5T_NATIVE_FLOAT;
    case at::kLong:
      return H5T_NATIVE_INT64;
    case at::kInt:
      return H5T_NATIVE_INT32;
    case at::kShort:
      return H5T_NATIVE_INT16;
    case at::kChar:
      return H5T_NATIVE_INT8;
    case at::kUInt64:
      return H5T_NATIVE_UINT64;
    case at::kUInt32:
      return H5T_NATIVE_UINT32;
    case at::kUInt16:
    case at::kHalf:
    case at::kBFloat16:
      return H5T_NATIVE_UINT16;
    default:
      return H5T_NATIVE_UINT8;
  }
}

// The narrowest type that holds the stored one and that LibTorch can compute with.
std::optional<at::ScalarType> readable_type(hid_t stored) {
  const size_t bytes = H5Tget_size(stored);
  const H5T_class_t kind = H5Tget_class(stored);
  if (kind == H5T_FLOAT) return bytes <= 4 ? at::kFloat : at::kDouble;
  if (kind == H5T_ENUM) return at::kLong;
  if (kind != H5T_INTEGER) return std::nullopt;
  const bool is_signed = H5Tget_sign(stored) != H5T_SGN_NONE;
  if (bytes == 1) return is_signed ? at::kChar : at::kByte;
  if (bytes == 2 && is_signed) return at::kShort;
  return bytes == 2 || (bytes == 4 && is_signed) ? at::kInt : at::kLong;
}

// HDF5 reads a virtual data set whose sources are gone as fill values, and reports nothing.
void require_sources(const Checker& check, hid_t dataset) {
  const Id creation(check(H5Dget_create_plist(dataset)));
  size_t count = 0;
  if (H5Pget_layout(creation) == H5D_VIRTUAL) check(H5Pget_virtual_count(creation, &count));
  for (size_t i = 0; i < count; ++i) {
    std::string source(static_cast<size_t>(check(H5Pget_virtual_filename(creation, i, nullptr, 0))), '\0');
    check(H5Pget_virtual_filename(creation, i, source.data(), source.size() + 1));
    if (source == "." || fs::exists(source) || fs::exists(check.path.parent_path() / source)) continue;
    throw InputError(quote_path(check.path), " has a virtual data set whose part ", quote(source),
                     " is missing. Copy that too.");
  }
}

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
  const auto lock = enter_hdf5();
  unsigned major = 0;
  unsigned minor = 0;
  unsigned release = 0;
  H5get_libversion(&major, &minor, &release);
  return concat(major, '.', minor, '.', release);
}

struct Hdf5File::Open {
  Checker check;
  Id file;

  Open(const Checker& checker, hid_t id) : check(checker), file(id) {}
  hid_t dataset(const std::string& name) const { return check(H5Dopen2(file, name.c_str(), H5P_DEFAULT)); }
};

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

Hdf5File Hdf5File::open(const fs::path& path) {
  const auto lock = enter_hdf5();
  const Checker check{.path = path};
  const Id access(access_without_locks(check));
  Hdf5File opened;
  opened.open_ = std::make_shared<Open>(check, check(H5Fopen(path.c_str(), H5F_ACC_RDONLY, access)));
  return opened;
}

std::vector<size_t> Hdf5File::lay_out(const fs::path& path, const std::vector<Reserved>& tensors) {
  const auto lock = enter_hdf5();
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
}

std::vector<std::string> Hdf5File::names() const {
  const auto lock = enter_hdf5();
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

Hdf5Entry Hdf5File::describe(const std::string& name) const {
  const auto lock = enter_hdf5();
  const Checker& check = open_->check;
  const Id dataset(open_->dataset(name));
  const Id space(check(H5Dget_space(dataset)));
  const Id type(check(H5Dget_type(dataset)));
  std::vector<hsize_t> extent(static_cast<size_t>(check(H5Sget_simple_extent_ndims(space))));
  check(H5Sget_simple_extent_dims(space, extent.data(), nullptr));
  return {.sizes = {extent.begin(), extent.end()},
          .type = readable_type(type),
          .is_text = H5Tget_class(type) == H5T_STRING};
}

at::Tensor Hdf5File::read(const std::string& name) const {
  const std::optional<at::ScalarType> type = describe(name).type;
  if (!type) throw InputError(quote_path(open_->check.path), ": data set ", quote(name), " does not hold numbers");
  return read_as(name, *type);
}

at::Tensor Hdf5File::read_as(const std::string& name, at::ScalarType type) const {
  const auto lock = enter_hdf5();
  const Id dataset(open_->dataset(name));
  require_sources(open_->check, dataset);
  at::Tensor values = at::empty(describe(name).sizes, type);
  if (values.numel() > 0) {
    open_->check(H5Dread(dataset, native_type(type), H5S_ALL, H5S_ALL, H5P_DEFAULT, values.data_ptr()));
  }
  return values;
}

std::vector<std::string> Hdf5File::read_text(const std::string& name) const {
  const auto lock = enter_hdf5();
  const Checker& check = open_->check;
  const Id dataset(open_->dataset(name));
  const Id type(check(H5Dget_type(dataset)));
  const Id space(check(H5Dget_space(dataset)));
  std::vector<std::string> texts(static_cast<size_t>(check(H5Sget_simple_extent_npoints(space))));
  if (texts.empty()) return texts;
  if (check(H5Tis_variable_str(type)) > 0) {
    std::vector<char*> pointers(texts.size());
    check(H5Dread(dataset, type, H5S_ALL, H5S_ALL, H5P_DEFAULT, static_cast<void*>(pointers.data())));
    for (size_t i = 0; i < texts.size(); ++i) {
      if (pointers[i] != nullptr) texts[i] = pointers[i];
      H5free_memory(pointers[i]);
    }
    return texts;
  }
  const size_t width = H5Tget_size(type);
  std::string padded(width * texts.size(), '\0');
  check(H5Dread(dataset, type, H5S_ALL, H5S_ALL, H5P_DEFAULT, padded.data()));
  for (size_t i = 0; i < texts.size(); ++i) {
    const std::string_view cell = std::string_view(padded).substr(i * width, width);
    texts[i] = cell.substr(0, cell.find('\0'));
  }
  return texts;
}

}  // namespace lockstep::detail
