#pragma once

#include <map>

#include <lockstep/io/fields/words.h>
#include <lockstep/io/files.h>
#include <lockstep/io/modules/arrow_reader.h>

namespace lockstep::detail {

/// Parquet or Arrow files with the same columns, as one. Errors are InputErrors.
class ArrowFiles {
 public:
  explicit ArrowFiles(const std::vector<fs::path>& paths);

  const std::vector<fs::path>& paths() const { return paths_; }
  bool is_parquet() const { return readers_.front()->is_parquet(); }
  int64_t rows() const { return starts_.back(); }
  const Names& fields() const { return fields_; }
  const ArrowColumn& column(const std::string& field) const { return columns_.at(field); }

  /// As ArrowReader::scan.
  bool scan(const Names& fields, ArrowReader::As as, const ArrowReader::Visitor& visit) const;
  /// The file that has a row, and its row there.
  std::pair<const fs::path&, int64_t> locate(int64_t row) const;

 private:
  void add_columns(const fs::path& path, const ArrowReader& reader);

  std::vector<fs::path> paths_;
  std::vector<std::unique_ptr<ArrowReader>> readers_;
  std::vector<int64_t> starts_{0};
  Names fields_;
  std::map<std::string, ArrowColumn> columns_;
};

}  // namespace lockstep::detail
