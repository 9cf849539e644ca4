#include <array>
#include <charconv>

#include <fcntl.h>

#include <lockstep/io/files.h>
#include <lockstep/io/hdf5/hdf5.h>
#include <lockstep/io/prediction_file.h>
#include <lockstep/runtime/text.h>

namespace lockstep {
namespace {

void append_text(std::string& line, std::string text) {
  const bool runs_as_formula = text.size() > 1 && text.find_first_of("=+-@\t\r") == 0 && !parse_number(text);
  if (runs_as_formula) text.insert(0, "'");
  if (text.find_first_of(",\"\r\n") == std::string::npos && trim(text) == text) {
    line += text;
    return;
  }
  line += '"';
  for (const char letter : text) line.append(letter == '"' ? 2 : 1, letter);
  line += '"';
}

// In the fewest digits that read back as the same number.
void append_number(std::string& line, const at::Tensor& column, int64_t row) {
  std::array<char, 32> digits{};
  const auto append = [&](const auto* values) {
    line.append(digits.data(), std::to_chars(digits.begin(), digits.end(), values[row * column.stride(0)]).ptr);
  };
  if (column.scalar_type() == at::kLong) {
    append(column.const_data_ptr<int64_t>());
  } else if (column.scalar_type() == at::kDouble) {
    append(column.const_data_ptr<double>());
  } else {
    append(column.const_data_ptr<float>());
  }
}

}  // namespace

void write_csv(const std::filesystem::path& path, const std::vector<CsvColumn>& columns) {
  constexpr size_t block_bytes = size_t{1} << 20U;
  const auto* first = std::get_if<at::Tensor>(&columns.front().cells);
  const int64_t rows = first != nullptr ? first->size(0) : std::ssize(std::get<0>(columns.front().cells));
  detail::replace_file(path, [&](const std::filesystem::path& temporary) {
    const detail::File file(temporary, O_WRONLY | O_CREAT | O_TRUNC);
    std::string block;
    for (int64_t row = -1; row < rows; ++row) {
      for (const auto& [name, cells] : columns) {
        if (const auto* numbers = std::get_if<at::Tensor>(&cells); numbers != nullptr && row >= 0) {
          append_number(block, *numbers, row);
        } else {
          append_text(block, row < 0 ? name : std::get<0>(cells).at(static_cast<size_t>(row)));
        }
        block += ',';
      }
      block.back() = '\n';
      if (block.size() > block_bytes || row + 1 == rows) file.append(std::exchange(block, {}));
    }
    file.close();
  });
}

void write_hdf5(const std::filesystem::path& path, const TensorMap& tensors,
                const std::map<std::string, std::vector<std::string>>& texts) {
  detail::replace_file(path, [&](const std::filesystem::path& temporary) {
    detail::Hdf5File::write(temporary, tensors);
    for (const auto& [name, each] : texts) detail::Hdf5File::add_text(temporary, name, each);
  });
}

}  // namespace lockstep
