#pragma once

#include <lockstep/io/data_file.h>

// One reader for each format. DataFile::open chooses among them.
namespace lockstep::detail {

std::unique_ptr<DataFile> open_csv(std::string name, std::string text, const ReadOptions& options);
std::unique_ptr<DataFile> open_hdf5(const std::filesystem::path& path);

bool is_idx(std::string_view head);
std::unique_ptr<DataFile> open_idx(const std::filesystem::path& images, const ReadOptions& options);

std::string_view digits_csv();

/// The base of formats whose fields are whole arrays.
class ArrayFile : public DataFile {
 public:
  using DataFile::DataFile;

  at::Tensor numbers(const std::vector<std::string>& fields, at::ScalarType parsed_type) const final;

 protected:
  virtual at::Tensor array(const std::string& field) const = 0;
};

}  // namespace lockstep::detail
