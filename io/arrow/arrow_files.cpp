#include <algorithm>
#include <set>

#include <lockstep/io/arrow/arrow_files.h>
#include <lockstep/io/modules/modules.h>

namespace lockstep::detail {
namespace {

template <class Work>
auto reading(const fs::path& path, const Work& work) {
  try {
    return work();
  } catch (const Error&) {
    throw;
  } catch (const std::bad_alloc&) {
    throw;
  } catch (const std::exception& error) {
    const std::string_view reason = error.what();
    throw InputError(quote_path(path), " is damaged or cut short (",
                     printable(reason.substr(0, std::min<size_t>(reason.find('\n'), 200))),
                     "). Write or copy it again.");
  }
}

}  // namespace

ArrowFiles::ArrowFiles(const std::vector<fs::path>& paths) {
  for (const fs::path& path : paths) {
    require_readable(path);
    std::unique_ptr<ArrowReader> reader = reading(path, [&] { return open_with_arrow(path); });
    if (reader->rows() <= 0) continue;  // Spark and Dask leave such parts.
    paths_.push_back(path);
    add_columns(path, *reader);
    starts_.push_back(starts_.back() + reader->rows());
    readers_.push_back(std::move(reader));
  }
  if (fields_.empty()) throw InputError(quote_path(paths.front()), " is empty. Name a file that holds samples.");
}

void ArrowFiles::add_columns(const fs::path& path, const ArrowReader& reader) {
  std::set<std::string> own;
  for (const ArrowColumn& each : reader.columns()) {
    // What pandas calls an index with no name.
    if (each.name.starts_with("__index_level_") || each.name == "__null_dask_index__") continue;
    if (!own.insert(each.name).second)
      throw InputError(quote_path(path), " has two columns named ", quote(each.name), ". Rename one.");
    if (readers_.empty()) {
      fields_.push_back(each.name);
      columns_[each.name] = each;
    } else if (const auto known = columns_.find(each.name); known != columns_.end()) {
      known->second.kind = std::max(known->second.kind, each.kind);
      if (known->second.is_list == each.is_list) continue;
      throw InputError(quote_path(path), " has ", printable(each.type), " in ", quote(each.name), ", but ",
                       quote_path(paths_.front()), " has ", printable(known->second.type),
                       ". Give all files one layout.");
    }
  }
  for (const std::string& field : fields_) {
    if (own.contains(field)) continue;
    throw InputError(quote_path(path), " lacks the field ", quote(field), ", which ", quote_path(paths_.front()),
                     " has. Give all files of a split the same fields.");
  }
}

bool ArrowFiles::scan(const Names& fields, ArrowReader::As as, const ArrowReader::Visitor& visit) const {
  for (size_t part = 0; part < readers_.size(); ++part) {
    const ArrowReader& reader = *readers_[part];
    std::map<std::string_view, size_t> index_of;
    for (size_t i = 0; i < reader.columns().size(); ++i) index_of[reader.columns()[i].name] = i;
    std::vector<size_t> columns;
    for (const std::string& field : fields) columns.push_back(index_of.at(field));
    const bool is_whole = reading(paths_[part], [&] {
      int64_t left = reader.rows();
      const bool ended = reader.scan(columns, as, [&](int64_t rows, std::span<const ArrowChunk> chunks) {
        left -= rows;
        return left < 0 || visit(rows, chunks);
      });
      if (ended && left != 0) throw std::runtime_error("its count of rows is wrong");
      return ended;
    });
    if (!is_whole) return false;
  }
  return true;
}

std::pair<const fs::path&, int64_t> ArrowFiles::locate(int64_t row) const {
  const auto part = static_cast<size_t>(std::ranges::upper_bound(starts_, row) - starts_.begin() - 1);
  return {paths_.at(part), row - starts_[part]};
}

}  // namespace lockstep::detail
