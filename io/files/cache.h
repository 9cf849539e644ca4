#pragma once

#include <lockstep/io/files.h>

namespace lockstep::detail {

/// A folder for what is slow to work out from users' files. Any number of jobs may use it at once.
class Cache {
 public:
  struct Key {
    /// What the entry is of. There is one entry for a subject.
    Checksum subject;
    /// The state of the files that it was made from.
    Checksum state;

    void add_file(const fs::path& file);
    std::string name() const { return subject.hex() + '-' + state.hex(); }
  };

  /// By default $LOCKSTEP_CACHE, or else `lockstep` in the user's folder for caches.
  explicit Cache(const fs::path& folder);
  Cache() : Cache(fs::path()) {}

  std::optional<fs::path> find(const Key& key) const;
  /// Has `write` make the entry, unless another process is at it already.
  fs::path make(const Key& key, const std::function<void(const File&)>& write) const;

 private:
  void write_entry(const Key& key, const std::function<void(const File&)>& write) const;

  fs::path folder_;
};

}  // namespace lockstep::detail
