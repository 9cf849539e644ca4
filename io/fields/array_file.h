#pragma once

#include <functional>

#include <lockstep/io/fields/data_file.h>

// The formats whose fields are whole arrays, of numbers or of text.
namespace lockstep::detail {

struct StoredField {
  /// Null for text.
  ArrayPointer numbers;
  /// For rows of numbers that have lengths of their own.
  at::Tensor spans;
  Names text;
  /// Above 0, each row is a list of this many words.
  int64_t words_per_row = 0;
  Names element_names;
  /// Otherwise `text` is bytes, in the encoding that the user names.
  bool is_unicode = true;
};

/// Each is called when its field is first needed, so that a field that nobody uses cannot stop a run.
using FieldReaders = std::map<std::string, std::function<StoredField()>>;

struct ArrayFormat {
  /// For people.
  std::string name;
  Format kind = Format::arrays;
  std::string encoding;
};

/// A single field with no name is called `x`.
DataFilePointer open_arrays(std::string name, ArrayFormat format, FieldReaders readers);

}  // namespace lockstep::detail
