// Tensors stay out of the byte stream, as a node's ranks share one copy of them. With cereal or Boost.Serialization,
// those hooks would remain, and the library would replace only the 20 lines that copy numbers, strings and lists.

#include <lockstep/io/arrays/serializer.h>

namespace lockstep::detail {

void Serializer::carry_bytes(void* bytes, size_t count) {
  if (unpacking_) {
    read_ += content_.description.copy(static_cast<char*>(bytes), count, read_);
  } else {
    content_.description.append(static_cast<const char*>(bytes), count);
  }
}

void Serializer::carry(std::string& text) {
  size_t length = text.size();
  carry(length);
  text.resize(length);
  carry_bytes(text.data(), length);
}

void Serializer::carry(at::Tensor& tensor) {
  int64_t index = -1;
  if (!unpacking_ && tensor.defined()) {
    const auto [entry, is_new] = index_of_.emplace(tensor.unsafeGetTensorImpl(), std::ssize(content_.tensors));
    if (is_new) content_.tensors.push_back(tensor);
    index = entry->second;
  }
  carry(index);
  if (index >= 0) tensor = content_.tensors[static_cast<size_t>(index)];
}

void Serializer::carry(ArrayPointer& array) {
  const auto known = unpacking_ ? index_of_.end() : index_of_.find(array.get());
  int64_t index = known == index_of_.end() ? -1 : known->second;
  carry(index);
  if (index >= 0) {
    array = arrays_[static_cast<size_t>(index)];
    return;
  }
  Recipe recipe = unpacking_ ? Recipe() : array->recipe();
  std::string file = recipe.file.string();
  carry_all(recipe.kind, recipe.sizes, recipe.type, recipe.tensor, recipe.parts, file, recipe.name, recipe.offset,
            recipe.big_endian, recipe.stamp);
  recipe.file = file;
  if (unpacking_) array = Array::make(std::move(recipe));
  index_of_[array.get()] = std::ssize(arrays_);
  arrays_.push_back(array);
}

}  // namespace lockstep::detail
