#include <array>
#include <map>

#include <c10/util/accumulate.h>

#include <lockstep/io/files/sizes.h>
#include <lockstep/io/hdf5/hdf5_dataset.h>
#include <lockstep/io/hdf5/hdf5_handles.h>
#include <lockstep/runtime/error.h>
#include <lockstep/runtime/log.h>
#include <lockstep/runtime/memory.h>

namespace lockstep::detail {

using namespace hdf5;

namespace {

// As h5py writes them.
bool holds_complex_numbers(hid_t stored) {
  return H5Tget_class(stored) == H5T_COMPOUND && H5Tget_nmembers(stored) == 2 &&
         H5Tget_member_index(stored, "r") == 0 && H5Tget_member_index(stored, "i") == 1 &&
         H5Tget_member_class(stored, 0) == H5T_FLOAT;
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
  if (bytes == 8 && !is_signed) return at::kUInt64;
  return bytes == 2 || (bytes == 4 && is_signed) ? at::kInt : at::kLong;
}

template <class Getter>
std::string virtual_name(const Checker& check, Getter get, hid_t creation, size_t index) {
  std::string name(static_cast<size_t>(check(get(creation, index, nullptr, 0))), '\0');
  check(get(creation, index, name.data(), name.size() + 1));
  return name;
}

// In the order in which HDF5 looks.
std::optional<fs::path> find_source(const fs::path& own, const fs::path& source) {
  if (source == ".") return own;
  const fs::path relative = source.is_absolute() ? source.filename() : source;
  for (const fs::path& place : {source.is_absolute() ? source : fs::path(), own.parent_path() / relative, relative}) {
    if (fs::exists(place)) return place;
  }
  return std::nullopt;
}

// For each file and data set that a virtual data set is made of, how many values it takes from there.
using Sources = std::map<std::pair<fs::path, std::string>, int64_t>;

// HDF5 reads what has no source as fill values, and reports nothing.
Sources sources_of(const Checker& check, hid_t creation, int64_t claimed, const std::string& what) {
  Sources sources;
  int64_t unmapped = claimed;
  size_t count = 0;
  check(H5Pget_virtual_count(creation, &count));
  for (size_t i = 0; i < count; ++i) {
    const std::string file = virtual_name(check, H5Pget_virtual_filename, creation, i);
    const std::string dataset = virtual_name(check, H5Pget_virtual_dsetname, creation, i);
    const auto missing = [&](const std::string& part) {
      return InputError(quote_path(check.path), " has a virtual data set whose part ", part,
                        " is missing. Copy that too.");
    };
    const std::optional<fs::path> found = find_source(check.path, file);
    if (!found) throw missing(quote(file));
    const Id source(open_for_reading({.path = *found}));
    if (H5Oexists_by_name(source, dataset.c_str(), H5P_DEFAULT) <= 0)
      throw missing(concat(quote(dataset), " in ", quote(file)));
    // A mapping that grows with its source has no count, and sets the size itself.
    const int64_t mapped = H5Sget_select_npoints(Id(check(H5Pget_virtual_vspace(creation, i))));
    unmapped -= mapped < 0 ? unmapped : std::min(mapped, unmapped);
    int64_t& taken = sources[{*found, dataset}];
    taken = std::max(taken, mapped);
  }
  if (unmapped > 0) {
    throw InputError(what, " is a virtual data set that claims ", counted(claimed, "value"), " and maps only ",
                     with_commas(claimed - unmapped), ". Give it the size of its parts.");
  }
  return sources;
}

// Otherwise the error would be about a folder of plugins.
void require_filters(hid_t creation, const std::string& what) {
  for (int i = 0; i < H5Pget_nfilters(creation); ++i) {
    std::array<char, 64> name{};
    const H5Z_filter_t filter = H5Pget_filter2(creation, static_cast<unsigned>(i), nullptr, nullptr, nullptr,
                                               name.size(), name.data(), nullptr);
    if (H5Zfilter_avail(filter) <= 0) {
      throw InputError(what, " is compressed with ", quote(name.data()),
                       ", which this HDF5 lacks. Write it with gzip, or set HDF5_PLUGIN_PATH.");
    }
  }
}

bool lacks_chunks(const Checker& check, hid_t dataset, hid_t creation, const std::vector<int64_t>& sizes) {
  std::vector<hsize_t> chunk(sizes.size());
  check(H5Pget_chunk(creation, static_cast<int>(chunk.size()), chunk.data()));
  hsize_t expected = 1;
  for (size_t i = 0; i < sizes.size(); ++i) expected *= ((static_cast<hsize_t>(sizes[i]) - 1) / chunk[i]) + 1;
  hsize_t written = 0;
  check(H5Dget_num_chunks(dataset, Id(check(H5Dget_space(dataset))), &written));
  return written < expected;
}

// The default cache, of a few MB, would unpack a row's chunks again for its neighbour.
hid_t open_with_cache(const Checker& check, hid_t file, const std::string& name) {
  constexpr size_t slots = 10007;
  constexpr size_t cache_bytes = size_t{64} << 20U;
  const Id access(check(H5Pcreate(H5P_DATASET_ACCESS)));
  check(H5Pset_chunk_cache(access, slots, cache_bytes, H5D_CHUNK_CACHE_W0_DEFAULT));
  return check(H5Dopen2(file, name.c_str(), access));
}

}  // namespace

struct Hdf5Dataset::Open {
  Checker check;
  Id file;
  Id dataset;
  Id stored;

  Open(const fs::path& path, const std::string& name)
      : check{.path = path},
        file(open_for_reading(check)),
        dataset(open_with_cache(check, file, name)),
        stored(check(H5Dget_type(dataset))) {}

  // A link may have led to another file.
  fs::path holder() const {
    std::string name(static_cast<size_t>(check(H5Fget_name(dataset, nullptr, 0))), '\0');
    check(H5Fget_name(dataset, name.data(), name.size() + 1));
    return name;
  }

  void read(const std::vector<int64_t>& sizes, int64_t first, int64_t count, hid_t type, void* into) const {
    std::vector<hsize_t> start(sizes.size());
    std::vector<hsize_t> extent(sizes.begin(), sizes.end());
    start.front() = static_cast<hsize_t>(first);
    extent.front() = static_cast<hsize_t>(count);
    const Id in_file(check(H5Dget_space(dataset)));
    check(H5Sselect_hyperslab(in_file, H5S_SELECT_SET, start.data(), nullptr, extent.data(), nullptr));
    const Id in_memory(check(H5Screate_simple(static_cast<int>(extent.size()), extent.data(), nullptr)));
    check(H5Dread(dataset, type, in_memory, in_file, H5P_DEFAULT, into));
  }
};

Hdf5Dataset::Hdf5Dataset(const fs::path& path, const std::string& name)
    : what_(concat(quote_path(path), ": ", quote(name))) {
  const Scope scope;
  open_ = std::make_shared<Open>(path, name);
  sizes_ = sizes_of(open_->check, open_->dataset);
  is_text_ = H5Tget_class(open_->stored) == H5T_STRING;
  is_unicode_ = is_text_ && H5Tget_cset(open_->stored) == H5T_CSET_UTF8;
  is_ragged_ = H5Tget_class(open_->stored) == H5T_VLEN && sizes_.size() == 1;
  type_ = is_ragged_ ? readable_type(Id(open_->check(H5Tget_super(open_->stored)))) : readable_type(open_->stored);
  is_complex_ = holds_complex_numbers(open_->stored);
  if (is_complex_) type_ = readable_type(Id(open_->check(H5Tget_member_type(open_->stored, 0))));
}

void Hdf5Dataset::require_contents(int virtual_depth) const {
  constexpr int deepest = 8;
  constexpr int64_t always_plausible = int64_t{64} << 20;
  constexpr int64_t best_packing = 1000;
  const Scope scope;
  const int64_t bytes = checked_bytes(sizes_, H5Tget_size(open_->stored), what_);
  const Id creation(open_->check(H5Dget_create_plist(open_->dataset)));
  if (H5Pget_layout(creation) == H5D_VIRTUAL) {
    if (virtual_depth == deepest)
      throw InputError(what_, " is a virtual data set that is made of itself. Write it again.");
    for (const auto& [place, taken] : sources_of(open_->check, creation, c10::multiply_integers(sizes_), what_)) {
      const Hdf5Dataset source(place.first, place.second);
      source.require_contents(virtual_depth + 1);
      if (const int64_t held = c10::multiply_integers(source.sizes_); held < taken) {
        throw InputError(what_, " takes ", counted(taken, "value"), " from ", source.what_, ", which has ",
                         with_commas(held), ". Give it the size of its parts.");
      }
    }
    return;
  }
  require_filters(creation, what_);
  if (H5Pget_external_count(creation) > 0) throw InputError(what_, " is kept outside HDF5. Copy it into the file.");
  const auto stored = static_cast<int64_t>(H5Dget_storage_size(open_->dataset));
  if (stored == 0) throw InputError(what_, " was created but never written. Write the file again.");
  if (H5Pget_layout(creation) == H5D_CHUNKED && lacks_chunks(open_->check, open_->dataset, creation, sizes_)) {
    throw InputError(what_, " has parts that were never written. Write them, or resize it to the rows that were.");
  }
  if (bytes > always_plausible && bytes / best_packing > stored) {
    throw InputError(what_, " claims ", counted(bytes, "byte"), ", more than 1,000 times the ", stored,
                     " that it stores. If that is right, write it with less compression.");
  }
}

bool Hdf5Dataset::is_elsewhere() const {
  const Scope scope;
  const Id creation(open_->check(H5Dget_create_plist(open_->dataset)));
  return H5Pget_layout(creation) == H5D_VIRTUAL || open_->holder() != open_->check.path;
}

std::optional<Hdf5Dataset::Location> Hdf5Dataset::plain_location() const {
  const Scope scope;
  const haddr_t offset = H5Dget_offset(open_->dataset);
  if (!type_ || offset == HADDR_UNDEF || H5Tequal(open_->stored, native_type(*type_)) <= 0) return std::nullopt;
  return Location{.file = open_->holder(), .offset = static_cast<int64_t>(offset)};
}

void Hdf5Dataset::read_rows(int64_t first, int64_t count, void* into) const {
  const Scope scope;
  const hid_t number = native_type(type_.value());
  if (!is_complex_) {
    open_->read(sizes_, first, count, number, into);
    return;
  }
  const Id pair(open_->check(H5Tcreate(H5T_COMPOUND, 2 * H5Tget_size(number))));
  open_->check(H5Tinsert(pair, "r", 0, number));
  open_->check(H5Tinsert(pair, "i", H5Tget_size(number), number));
  open_->read(sizes_, first, count, pair, into);
}

void Hdf5Dataset::read_lists(int64_t first, int64_t count, const ListVisitor& visit) const {
  const Scope scope;
  const Id type(open_->check(H5Tvlen_create(native_type(type_.value()))));
  std::vector<hvl_t> lists(static_cast<size_t>(count));
  open_->read(sizes_, first, count, type, lists.data());
  for (const hvl_t& list : lists) {
    visit(static_cast<const std::byte*>(list.p), static_cast<int64_t>(list.len));
    H5free_memory(list.p);
  }
}

std::vector<std::string> Hdf5Dataset::read_text() const {
  require_memory(static_cast<double>(c10::multiply_integers(sizes_)) * sizeof(std::string), what_, "Use fewer rows.");
  const Scope scope;
  return read_strings(open_->stored, static_cast<size_t>(c10::multiply_integers(sizes_)), [&](void* into) {
    open_->check(H5Dread(open_->dataset, open_->stored, H5S_ALL, H5S_ALL, H5P_DEFAULT, into));
  });
}

}  // namespace lockstep::detail
