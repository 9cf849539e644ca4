#include <lockstep/io/fields/array_file.h>
#include <lockstep/io/files.h>
#include <lockstep/io/files/safetensors_index.h>
#include <lockstep/io/formats/formats.h>
#include <lockstep/runtime/text.h>

namespace lockstep::detail {

DataFilePointer open_safetensors_data(const fs::path& path) {
  FieldReaders readers;
  for (const auto& named : index_safetensors(path).entries) {
    readers[named.first] = [path, named] {
      const SafetensorsIndex::Entry& entry = named.second;
      checked_bytes(entry.sizes, c10::elementSize(entry.type), concat(quote_path(path), ": ", quote(named.first)));
      return StoredField{.numbers = Array::make({.kind = Recipe::Kind::raw_file,
                                                 .sizes = entry.sizes,
                                                 .type = entry.type == at::kBool ? at::kByte : entry.type,
                                                 .file = path,
                                                 .offset = static_cast<int64_t>(entry.offset)})};
    };
  }
  return open_arrays(quote_path(path), {.name = "safetensors"}, std::move(readers));
}

}  // namespace lockstep::detail
