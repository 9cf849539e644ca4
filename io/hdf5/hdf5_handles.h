#pragma once

#include <functional>
#include <mutex>
#include <vector>

#include <c10/core/ScalarType.h>
#include <hdf5.h>

#include <lockstep/io/files.h>

// What the files that call HDF5 share: its lock, its errors and its handles.
namespace lockstep::detail::hdf5 {

/// Hold one around every call. It locks, as HDF5 may have been built without thread safety, and it keeps HDF5 from
/// printing errors, which a Checker reports.
class Scope {
 public:
  Scope();
  ~Scope();
  Scope(const Scope&) = delete;
  Scope& operator=(const Scope&) = delete;

 private:
  std::unique_lock<std::recursive_mutex> lock_;
  H5E_auto2_t earlier_printer_ = nullptr;
  void* earlier_data_ = nullptr;
};

/// Turns HDF5's negative results into exceptions that name the file.
struct Checker {
  fs::path path;
  bool writing = false;

  template <class Result>
  Result operator()(Result result) const {
    if (result < 0) fail();
    return result;
  }
  [[noreturn]] void fail() const;
};

class Id {
 public:
  explicit Id(hid_t id) : id_(id) {}
  ~Id() {
    const Scope scope;
    if (id_ >= 0) H5Idec_ref(id_);
  }
  Id(const Id&) = delete;
  Id& operator=(const Id&) = delete;

  operator hid_t() const { return id_; }  // NOLINT(google-explicit-constructor): it stands for the handle.
  hid_t release() { return std::exchange(id_, -1); }

 private:
  hid_t id_;
};

hid_t access_without_locks(const Checker& check);
hid_t open_for_reading(const Checker& check);
hid_t native_type(c10::ScalarType type);
std::vector<int64_t> sizes_of(const Checker& check, hid_t dataset);
/// Strings of a fixed or a variable length, which `read` puts where it is told.
std::vector<std::string> read_strings(hid_t type, size_t count, const std::function<void(void*)>& read);

}  // namespace lockstep::detail::hdf5
