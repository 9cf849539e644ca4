#pragma once

#include <filesystem>
#include <variant>
#include <vector>

#include <lockstep/runtime/tensor.h>

// Writing results for people and their tools. A file appears whole or not at all.
namespace lockstep {

/// Texts, or a CPU tensor with a number for each row.
struct CsvColumn {
  std::string name;
  std::variant<std::vector<std::string>, at::Tensor> cells;
};

/// UTF-8, by RFC 4180. A text that a spreadsheet would run as a formula gets an apostrophe in front.
void write_csv(const std::filesystem::path& path, const std::vector<CsvColumn>& columns);

void write_hdf5(const std::filesystem::path& path, const TensorMap& tensors,
                const std::map<std::string, std::vector<std::string>>& texts = {});

}  // namespace lockstep
