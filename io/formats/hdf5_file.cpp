#include <lockstep/io/files.h>
#include <lockstep/io/formats/formats.h>
#include <lockstep/io/formats/hdf5_fields.h>
#include <lockstep/io/hdf5/hdf5_dataset.h>
#include <lockstep/runtime/error.h>

namespace lockstep::detail {
namespace {

// HDF5 tells the lengths of lists only by reading them.
StoredField ragged_field(const Hdf5Dataset& dataset, Recipe recipe) {
  constexpr int64_t block = 256;
  std::vector<int64_t> starts{0};
  const int64_t rows = dataset.sizes().front();
  for (int64_t first = 0; first < rows; first += block) {
    dataset.read_lists(first, std::min(block, rows - first),
                       [&](const std::byte* /*values*/, int64_t length) { starts.push_back(starts.back() + length); });
  }
  recipe.kind = Recipe::Kind::hdf5_lists;
  recipe.sizes = {starts.back()};
  recipe.tensor = to_tensor(starts);
  const Column column = Column::of_starts(Array::make(std::move(recipe)), starts);
  return {.numbers = column.values, .spans = column.spans};
}

// Row i is from `starts[i]` to `starts[i + 1]` of `values`.
StoredField joined_field(const fs::path& path, const std::string& group) {
  const ArrayPointer values = read_hdf5_field(path, group + "/values").numbers;
  const ArrayPointer listed = read_hdf5_field(path, group + "/starts").numbers;
  const bool are_lists =
      values && listed && listed->holds_integers() && listed->row_shape().empty() && listed->rows() > 1;
  const at::Tensor all = are_lists ? listed->all().to(at::kLong) : at::zeros({1}, at::kLong);
  const std::span<int64_t> starts = values_of<int64_t>(all);
  if (!are_lists || starts.front() != 0 || !std::ranges::is_sorted(starts) || starts.back() != values->rows()) {
    throw InputError(quote_path(path), ": the starts of ", quote(group),
                     " do not fit its values. Write the file again.");
  }
  return {.numbers = values, .spans = Column::of_starts(values, starts).spans};
}

}  // namespace

StoredField read_hdf5_field(const fs::path& path, const std::string& name) {
  const Hdf5Dataset dataset(path, name);
  if (!dataset.is_text() && !dataset.type()) {
    throw InputError(quote_path(path), ": ", quote(name),
                     " holds neither numbers nor text. Store each column of a table as a data set of its own.");
  }
  dataset.require_contents();
  const at::IntArrayRef sizes = dataset.sizes();
  if (dataset.is_text()) {
    const int64_t width = c10::multiply_integers(sizes.slice(1));
    return {.text = dataset.read_text(), .words_per_row = width > 1 ? width : 0, .is_unicode = dataset.is_unicode()};
  }
  Recipe recipe{.kind = Recipe::Kind::hdf5, .sizes = sizes.vec(), .type = *dataset.type(), .file = path, .name = name};
  if (dataset.is_complex()) recipe.sizes.push_back(2);
  if (dataset.is_ragged()) return ragged_field(dataset, std::move(recipe));
  if (const auto location = dataset.plain_location()) {
    recipe.kind = Recipe::Kind::raw_file;
    recipe.file = location->file;
    recipe.offset = location->offset;
  }
  return {.numbers = Array::make(std::move(recipe))};
}

DataFilePointer open_hdf5(const fs::path& path, const std::string& encoding) {
  const Hdf5File file = Hdf5File::open(path);
  FieldReaders readers;
  for (const std::string& name : file.names()) readers[name] = [path, name] { return read_hdf5_field(path, name); };
  for (const std::string& name : file.names()) {
    const std::string group = name.substr(0, name.rfind('/'));
    if (name != group + "/starts" || readers.erase(group + "/values") == 0) continue;
    readers.erase(name);
    readers[group] = [path, group] { return joined_field(path, group); };
  }
  gather_anndata_fields(file, path, readers);
  const bool is_anndata = !file.text_attribute("obs", "_index").empty();
  return open_arrays(quote_path(path), {.name = is_anndata ? "AnnData" : "HDF5", .encoding = encoding},
                     std::move(readers));
}

}  // namespace lockstep::detail
