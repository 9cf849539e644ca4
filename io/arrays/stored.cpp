#include <algorithm>
#include <cstring>

#include <fcntl.h>

#include <lockstep/io/arrays/kinds.h>
#include <lockstep/io/files.h>
#include <lockstep/io/hdf5/hdf5_dataset.h>
#include <lockstep/runtime/error.h>
#include <lockstep/runtime/option_names.h>

namespace lockstep::detail {
namespace {

void require_unchanged(const File& file, const fs::path& path, int64_t stamp) {
  if (file.stamp() == stamp) return;
  throw Error(quote_path(path), " was changed while the run was reading it. Put the data back as it was ",
              "and start the job again, or start a new run in another ", option("output"), " folder.");
}

class MemoryArray final : public Array {
 public:
  using Array::Array;

  void read(int64_t first, int64_t count, std::byte* into) const override {
    std::memcpy(into, bytes_of(recipe().tensor) + (first * row_bytes()), static_cast<size_t>(count * row_bytes()));
  }

  // The processor's own prefetcher starts afresh at each row of a shuffled batch, and takes over only for long ones.
  void expect(int64_t row) const override {
    const std::byte* start = bytes_of(recipe().tensor) + (row * row_bytes());
    for (int64_t line = 0; line < std::min<int64_t>(row_bytes(), 4096); line += 64) __builtin_prefetch(start + line);
  }
};

// An array that stays in its file. The fingerprint in a checkpoint is of the values as they were at the start.
class FileArray : public Array {
 public:
  explicit FileArray(Recipe given) : Array(std::move(given)), file_(recipe().file, O_RDONLY) {}

  void read(int64_t first, int64_t count, std::byte* into) const final {
    read_unchecked(first, count, into);
    require_unchanged(file_, recipe().file, recipe().stamp);
  }

 protected:
  const File& file() const { return file_; }

 private:
  virtual void read_unchecked(int64_t first, int64_t count, std::byte* into) const = 0;

  File file_;
};

// It reads and does not map: the node's ranks share the page cache either way, and a file that shrinks or a network
// file system that fails then gives an error and not SIGBUS.
class RawFileArray final : public FileArray {
 public:
  using FileArray::FileArray;

 private:
  void read_unchecked(int64_t first, int64_t count, std::byte* into) const override {
    const auto bytes = static_cast<size_t>(count * row_bytes());
    file().read_at(static_cast<size_t>(recipe().offset + (first * row_bytes())), into, bytes);
    if (recipe().big_endian) swap_bytes(into, bytes, c10::elementSize(type()));
  }
};

class Hdf5Array final : public FileArray {
 public:
  explicit Hdf5Array(Recipe given) : FileArray(std::move(given)), dataset_(recipe().file, recipe().name) {}

 private:
  void read_unchecked(int64_t first, int64_t count, std::byte* into) const override {
    dataset_.read_rows(first, count, into);
  }
  Hdf5Dataset dataset_;
};

// The values of all lists of a ragged data set, end to end.
class Hdf5ListArray final : public FileArray {
 public:
  explicit Hdf5ListArray(Recipe given) : FileArray(std::move(given)), dataset_(recipe().file, recipe().name) {}

 private:
  void read_unchecked(int64_t first, int64_t count, std::byte* into) const override {
    const std::span<int64_t> starts = values_of<int64_t>(recipe().tensor);
    const int64_t first_list = std::ranges::upper_bound(starts, first) - starts.begin() - 1;
    const int64_t end_list = std::ranges::lower_bound(starts, first + count) - starts.begin();
    int64_t at = starts[static_cast<size_t>(first_list)];
    dataset_.read_lists(first_list, end_list - first_list, [&](const std::byte* values, int64_t length) {
      const int64_t begin = std::max(first, at);
      const int64_t end = std::min(first + count, at + length);
      if (begin < end) {
        std::copy_n(values + ((begin - at) * row_bytes()), (end - begin) * row_bytes(),
                    into + ((begin - first) * row_bytes()));
      }
      at += length;
    });
  }
  Hdf5Dataset dataset_;
};

// The bytes of many files, end to end. One read stays within one file.
class FilesArray final : public Array {
 public:
  explicit FilesArray(Recipe given) : Array(std::move(given)) {
    const std::string& all = recipe().name;
    for (size_t at = 0; at < all.size(); at = all.find('\0', at) + 1) names_.push_back(&all[at]);
  }

  void read(int64_t first, int64_t count, std::byte* into) const override {
    const std::span<int64_t> both = values_of<int64_t>(recipe().tensor);
    const std::span<int64_t> ends = both.first(names_.size());
    const auto index = static_cast<size_t>(std::ranges::upper_bound(ends, first) - ends.begin());
    const File file(names_[index], O_RDONLY);
    require_unchanged(file, names_[index], both[names_.size() + index]);
    file.read_at(static_cast<size_t>(first - (index > 0 ? ends[index - 1] : 0)), into, static_cast<size_t>(count));
  }

 private:
  std::vector<const char*> names_;
};

}  // namespace

ArrayPointer make_stored_array(Recipe recipe) {
  if (!recipe.file.empty() && recipe.stamp == 0) recipe.stamp = File(recipe.file, O_RDONLY).stamp();
  switch (recipe.kind) {
    case Recipe::Kind::raw_file:
      return std::make_shared<RawFileArray>(std::move(recipe));
    case Recipe::Kind::hdf5:
      return std::make_shared<Hdf5Array>(std::move(recipe));
    case Recipe::Kind::hdf5_lists:
      return std::make_shared<Hdf5ListArray>(std::move(recipe));
    case Recipe::Kind::files:
      return std::make_shared<FilesArray>(std::move(recipe));
    default:
      return std::make_shared<MemoryArray>(std::move(recipe));
  }
}

ArrayPointer array_of(const at::Tensor& values) {
  return Array::make({.sizes = values.sizes().vec(), .type = values.scalar_type(), .tensor = values.contiguous()});
}

}  // namespace lockstep::detail
