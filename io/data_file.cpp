#include <algorithm>

#include <lockstep/io/data_file.h>
#include <lockstep/io/detail/files.h>
#include <lockstep/io/detail/hdf5.h>
#include <lockstep/io/formats/formats.h>
#include <lockstep/io/text_file.h>
#include <lockstep/runtime/error.h>

namespace lockstep {

std::unique_ptr<DataFile> DataFile::open(const std::filesystem::path& path, const ReadOptions& options) {
  const std::string name = detail::quote_path(path);
  const std::string head = detail::read_unpacked(path, 16);
  if (head.empty()) throw InputError(name, " is empty. Name a file that holds samples.");
  if (detail::is_idx(head)) return detail::open_idx(path, options);
  if (!options.idx_labels.empty()) throw InputError(name, " is no IDX file, so it takes no separate file of labels.");
  if (detail::Hdf5File::recognises(path)) return detail::open_hdf5(path);
  return detail::open_csv(name, read_text_file(path), options);
}

std::unique_ptr<DataFile> DataFile::digits() {
  return detail::open_csv("the built-in digits", std::string(detail::digits_csv()), {});
}

std::vector<std::string> DataFile::default_inputs(const std::vector<std::string>& taken) const {
  if (const auto x = find("x")) return {*x};
  std::vector<std::string> rest = fields();
  std::erase_if(rest, [&](const std::string& field) { return std::ranges::count(taken, field) > 0; });
  if (rest.size() == 1) return rest;
  return {require("x", "--input")};
}

std::string DataFile::place(int64_t row, const std::vector<std::string>& fields, int64_t index) const {
  return concat(name(), ", ", quote(join(fields)), ", row ", row, index > 0 ? concat(", element ", index) : "",
                " (counting from 0)");
}

std::optional<std::string> DataFile::find(const std::string& name) const {
  const std::vector<std::string> all = fields();
  if (std::ranges::count(all, name) > 0) return name;
  const std::string wanted = lowercase(trim(name));
  std::optional<std::string> found;
  for (const std::string& field : all) {
    if (lowercase(trim(field)) != wanted && concat('/', lowercase(field)) != wanted) continue;
    if (found) {
      throw InputError(name_, ": ", quote(name), " could be ", quote(*found), " or ", quote(field),
                       ". Spell it exactly.");
    }
    found = field;
  }
  return found;
}

std::string DataFile::require(const std::string& name, const std::string& flag) const {
  if (auto found = find(name)) return *found;
  throw InputError(name_, ": ", unknown_name("field", name, fields()), " Name it with ", flag, ".");
}

}  // namespace lockstep
