// AnnData's encodings, as its documentation of the on-disk format gives them. A group's attribute `encoding-type`
// says what its data sets are the parts of.

#include <algorithm>
#include <cmath>
#include <set>

#include <lockstep/io/fields/numbers.h>
#include <lockstep/io/files.h>
#include <lockstep/io/formats/hdf5_fields.h>
#include <lockstep/runtime/error.h>
#include <lockstep/runtime/option_names.h>

namespace lockstep::detail {
namespace {

struct Group {
  fs::path path;
  std::string name;

  std::string what() const { return concat(quote_path(path), ": ", quote(name)); }
  [[noreturn]] void refuse() const { throw InputError(what(), " has parts that do not fit. Write the file again."); }

  ArrayPointer numbers(const std::string& dataset) const {
    const StoredField field = read_hdf5_field(path, dataset);
    if (!field.numbers || field.spans.defined() || !field.numbers->row_shape().empty()) refuse();
    return field.numbers;
  }
};

StoredField sparse_matrix(const Group& group, const std::vector<int64_t>& shape, bool by_rows) {
  const at::Tensor starts = group.numbers(group.name + "/indptr")->all().to(at::kLong);
  if (shape.size() != 2 || starts.numel() - 1 != shape[by_rows ? 0 : 1]) group.refuse();
  const ArrayPointer values = group.numbers(group.name + "/data");
  const ArrayPointer indices = group.numbers(group.name + "/indices");
  return {.numbers = by_rows ? sparse_array(values, indices, starts, shape[1], group.what())
                             : sparse_array_by_columns(*values, *indices, starts, shape[0], group.what())};
}

StoredField categories(const Group& group, const std::string& codes_at, const std::string& names_at) {
  Names names = read_hdf5_field(group.path, names_at).text;
  const at::Tensor codes = group.numbers(codes_at)->all().to(at::kLong);
  const bool numeric = names.empty();
  const at::Tensor values = numeric ? group.numbers(names_at)->all().to(at::kDouble) : at::Tensor();
  StoredField field;
  std::vector<double> picked;
  for (const int64_t code : values_of<int64_t>(codes)) {
    if (code >= (numeric ? values.numel() : std::ssize(names))) group.refuse();
    if (numeric) {
      picked.push_back(code < 0 ? NAN : values_of<double>(values)[static_cast<size_t>(code)]);
    } else {
      field.text.push_back(code < 0 ? "" : names[static_cast<size_t>(code)]);
    }
  }
  if (numeric) field.numbers = array_of(to_tensor(picked));
  return field;
}

StoredField with_missing(const Group& group) {
  StoredField field = read_hdf5_field(group.path, group.name + "/values");
  const at::Tensor gaps = group.numbers(group.name + "/mask")->all().to(at::kBool);
  if (field.numbers) {
    const at::Tensor values = group.numbers(group.name + "/values")->all().to(at::kDouble);
    if (values.numel() != gaps.numel()) group.refuse();
    return {.numbers = array_of(values.masked_fill(gaps, NAN))};
  }
  if (std::ssize(field.text) != gaps.numel()) group.refuse();
  for (size_t row = 0; row < field.text.size(); ++row) {
    if (values_of<bool>(gaps)[row]) field.text[row].clear();
  }
  return field;
}

std::function<StoredField()> reader_of(const Hdf5File& file, const Group& group) {
  const std::string encoding = file.text_attribute(group.name, "encoding-type");
  if (encoding == "csr_matrix" || encoding == "csc_matrix") {
    return [group, shape = file.integer_attribute(group.name, "shape"), by_rows = encoding == "csr_matrix"] {
      return sparse_matrix(group, shape, by_rows);
    };
  }
  if (encoding == "categorical") {
    return [group] { return categories(group, group.name + "/codes", group.name + "/categories"); };
  }
  if (encoding.starts_with("nullable-")) return [group] { return with_missing(group); };
  return nullptr;
}

void gather_groups(const Hdf5File& file, const fs::path& path, FieldReaders& readers) {
  std::set<std::string> groups;
  for (const auto& [name, reader] : readers) {
    if (const size_t slash = name.rfind('/'); slash != std::string::npos) groups.insert(name.substr(0, slash));
  }
  for (const std::string& group : groups) {
    const auto reader = reader_of(file, {.path = path, .name = group});
    if (!reader) continue;
    std::erase_if(readers, [&](const auto& entry) { return entry.first.starts_with(group + '/'); });
    readers[group] = reader;
  }
}

// Before version 0.8, a column held the codes, and the names stood in a group beside it.
void gather_old_categories(const fs::path& path, FieldReaders& readers) {
  constexpr std::string_view folder = "obs/__categories/";
  for (auto& [name, reader] : readers) {
    const std::string names_at = concat(folder, name.substr(std::min<size_t>(4, name.size())));
    if (!name.starts_with("obs/") || !readers.contains(names_at)) continue;
    reader = [group = Group{.path = path, .name = name}, names_at] { return categories(group, group.name, names_at); };
  }
  std::erase_if(readers, [&](const auto& entry) { return entry.first.starts_with(folder); });
}

StoredField side_by_side(const Group& frame, const Names& names, const FieldReaders& columns) {
  std::vector<ArrayPointer> parts;
  for (const std::string& name : names) {
    const StoredField column = columns.at(name)();
    if (!column.numbers) {
      throw InputError(frame.what(), " has text in its column ", quote(name), ". Name its other columns with ",
                       option("input"), ".");
    }
    if (column.spans.defined() || (!parts.empty() && column.numbers->rows() != parts.front()->rows())) frame.refuse();
    parts.push_back(column.numbers);
  }
  return {.numbers = join_arrays(std::move(parts), at::kDouble), .element_names = names};
}

// A data frame in obsm is a field, as each of its columns is.
void add_frames(const Hdf5File& file, const fs::path& path, FieldReaders& readers) {
  std::set<std::string> frames;
  for (const auto& [name, reader] : readers) {
    if (name.starts_with("obsm/") && name.rfind('/') > 4) frames.insert(name.substr(0, name.rfind('/')));
  }
  for (const std::string& frame : frames) {
    const Names names = file.text_list_attribute(frame, "column-order");
    FieldReaders columns;
    for (const std::string& name : names) {
      if (const auto found = readers.find(concat(frame, '/', name)); found != readers.end())
        columns[name] = found->second;
    }
    if (names.empty() || columns.size() != names.size()) continue;
    readers[frame] = [group = Group{.path = path, .name = frame}, names, columns] {
      return side_by_side(group, names, columns);
    };
  }
}

void name_genes(const Hdf5File& file, FieldReaders& readers) {
  for (auto& [name, reader] : readers) {
    if (name != "X" && name != "raw/X" && !name.starts_with("layers/")) continue;
    const std::string genes = name == "raw/X" ? "raw/var" : "var";
    const auto index = readers.find(concat(genes, '/', file.text_attribute(genes, "_index")));
    if (index == readers.end()) continue;
    reader = [values = reader, names = index->second] {
      StoredField field = values();
      field.element_names = names().text;
      return field;
    };
  }
}

}  // namespace

void gather_anndata_fields(const Hdf5File& file, const fs::path& path, FieldReaders& readers) {
  gather_groups(file, path, readers);
  if (file.text_attribute("obs", "_index").empty()) return;
  gather_old_categories(path, readers);
  add_frames(file, path, readers);
  name_genes(file, readers);
  // Only these have a row for each cell.
  std::erase_if(readers, [](const auto& entry) {
    const std::string& name = entry.first;
    return name != "X" && name != "raw/X" && !name.starts_with("layers/") && !name.starts_with("obs/") &&
           !name.starts_with("obsm/");
  });
}

}  // namespace lockstep::detail
