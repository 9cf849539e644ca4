#include <cerrno>
#include <cstring>

#include <lockstep/io/hdf5/hdf5_handles.h>
#include <lockstep/runtime/error.h>

namespace lockstep::detail::hdf5 {
namespace {

std::string innermost_error() {
  std::string reason = "unknown HDF5 error";
  const auto keep_first = [](unsigned depth, const H5E_error2_t* error, void* into) -> herr_t {
    if (depth == 0 && error->desc != nullptr) *static_cast<std::string*>(into) = error->desc;
    return 0;
  };
  H5Ewalk2(H5E_DEFAULT, H5E_WALK_UPWARD, keep_first, &reason);
  return printable(reason);
}

}  // namespace

Scope::Scope() {
  static std::recursive_mutex mutex;
  static std::once_flag prepared;
  std::call_once(prepared, H5dont_atexit);  // After a failed write, its exit handler crashes.
  lock_ = std::unique_lock(mutex);
  H5Eget_auto2(H5E_DEFAULT, &earlier_printer_, &earlier_data_);
  H5Eset_auto2(H5E_DEFAULT, nullptr, nullptr);
  errno = 0;
}

Scope::~Scope() { H5Eset_auto2(H5E_DEFAULT, earlier_printer_, earlier_data_); }

void Checker::fail() const {
  const int system_reason = errno;
  if (!writing) throw InputError("cannot read ", quote_path(path), " as HDF5: ", innermost_error());
  throw Error("cannot write ", quote_path(path), ": ",
              system_reason != 0 && system_reason != ENOENT ? std::strerror(system_reason) : innermost_error());
}

// Locks fail on many parallel file systems, and no file here has a reader and a writer at once.
hid_t access_without_locks(const Checker& check) {
  Id access(check(H5Pcreate(H5P_FILE_ACCESS)));
  check(H5Pset_file_locking(access, false, true));
  return access.release();
}

hid_t open_for_reading(const Checker& check) {
  const Id access(access_without_locks(check));
  return check(H5Fopen(check.path.c_str(), H5F_ACC_RDONLY, access));
}

hid_t native_type(c10::ScalarType type) {
  switch (type) {
    case c10::kDouble:
      return H5T_NATIVE_DOUBLE;
    case c10::kFloat:
      return H5T_NATIVE_FLOAT;
    case c10::kLong:
      return H5T_NATIVE_INT64;
    case c10::kInt:
      return H5T_NATIVE_INT32;
    case c10::kShort:
      return H5T_NATIVE_INT16;
    case c10::kChar:
      return H5T_NATIVE_INT8;
    case c10::kUInt64:
      return H5T_NATIVE_UINT64;
    case c10::kUInt32:
      return H5T_NATIVE_UINT32;
    case c10::kUInt16:
    case c10::kHalf:
    case c10::kBFloat16:
      return H5T_NATIVE_UINT16;
    default:
      return H5T_NATIVE_UINT8;
  }
}

std::vector<int64_t> sizes_of(const Checker& check, hid_t dataset) {
  const Id space(check(H5Dget_space(dataset)));
  std::vector<hsize_t> extent(static_cast<size_t>(check(H5Sget_simple_extent_ndims(space))));
  check(H5Sget_simple_extent_dims(space, extent.data(), nullptr));
  return {extent.begin(), extent.end()};
}

std::vector<std::string> read_strings(hid_t type, size_t count, const std::function<void(void*)>& read) {
  std::vector<std::string> texts(count);
  if (H5Tis_variable_str(type) > 0) {
    std::vector<char*> pointers(count);
    read(static_cast<void*>(pointers.data()));
    for (size_t i = 0; i < count; ++i) {
      if (pointers[i] != nullptr) texts[i] = pointers[i];
      H5free_memory(pointers[i]);
    }
    return texts;
  }
  const size_t width = H5Tget_size(type);
  std::string padded(width * count, '\0');
  read(padded.data());
  for (size_t i = 0; i < count; ++i) {
    const std::string_view cell = std::string_view(padded).substr(i * width, width);
    texts[i] = cell.substr(0, cell.find('\0'));
    if (H5Tget_strpad(type) == H5T_STR_SPACEPAD) texts[i].erase(texts[i].find_last_not_of(' ') + 1);
  }
  return texts;
}

}  // namespace lockstep::detail::hdf5
