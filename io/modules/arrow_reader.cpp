#include <algorithm>
#include <cmath>
#include <set>
#include <stdexcept>

#include <arrow/array.h>
#include <arrow/compute/cast.h>
#include <arrow/extension_type.h>
#include <arrow/io/file.h>
#include <arrow/ipc/reader.h>
#include <arrow/record_batch.h>
#include <parquet/arrow/reader.h>

#include <lockstep/io/modules/arrow_reader.h>

namespace lockstep::detail {
namespace {

using Kind = ArrowColumn::Kind;
using ArrayPointer = std::shared_ptr<arrow::Array>;
using BatchVisitor = std::function<bool(const arrow::RecordBatch&)>;

void check(const arrow::Status& status) {
  if (!status.ok()) throw std::runtime_error(status.message());
}

template <class Value>
Value checked(arrow::Result<Value> result) {
  check(result.status());
  return std::move(result).ValueUnsafe();
}

const arrow::DataType& plain_type(const arrow::DataType* type) {
  if (const auto* extension = dynamic_cast<const arrow::ExtensionType*>(type))
    return plain_type(extension->storage_type().get());
  const auto* dictionary = dynamic_cast<const arrow::DictionaryType*>(type);
  return dictionary != nullptr ? *dictionary->value_type() : *type;
}

bool holds_lists(arrow::Type::type id) {
  return id == arrow::Type::LIST || id == arrow::Type::LARGE_LIST || id == arrow::Type::FIXED_SIZE_LIST;
}

Kind kind_of(const arrow::DataType& stored) {
  const arrow::DataType& type = plain_type(&stored);
  const arrow::Type::type id = type.id();
  if (holds_lists(id)) return kind_of(*type.field(0)->type());
  if (arrow::is_integer(id) || id == arrow::Type::BOOL) return Kind::integers;
  if (id == arrow::Type::FLOAT || id == arrow::Type::HALF_FLOAT || id == arrow::Type::NA) return Kind::floats;
  if (id == arrow::Type::DOUBLE || arrow::is_decimal(id)) return Kind::doubles;
  if (arrow::is_string(id) || id == arrow::Type::STRING_VIEW || arrow::is_temporal(id)) return Kind::text;
  return arrow::is_binary(id) || id == arrow::Type::BINARY_VIEW ? Kind::bytes : Kind::other;
}

ArrayPointer cast(const ArrayPointer& array, const std::shared_ptr<arrow::DataType>& type) {
  return checked(arrow::compute::Cast(*array, type, arrow::compute::CastOptions::Unsafe()));
}

ArrayPointer plain_array(const ArrayPointer& array) {
  if (const auto* extension = dynamic_cast<const arrow::ExtensionArray*>(array.get()))
    return plain_array(extension->storage());
  const auto* dictionary = dynamic_cast<const arrow::DictionaryType*>(array->type().get());
  return dictionary != nullptr ? cast(array, dictionary->value_type()) : array;
}

// Returns the items, and gives `lengths` one for each list.
template <class List>
ArrayPointer flatten(const ArrayPointer& array, std::vector<int64_t>& lengths) {
  const auto& lists = static_cast<const List&>(*array);
  for (int64_t i = 0; i < lists.length(); ++i) lengths.push_back(lists.IsNull(i) ? 0 : lists.value_length(i));
  return plain_array(checked(lists.Flatten()));
}

ArrayPointer items_of(ArrayPointer array, ArrowChunk& chunk) {
  for (bool is_outer = true; holds_lists(array->type_id()); is_outer = false) {
    std::vector<int64_t> lengths;
    if (array->type_id() == arrow::Type::LIST) {
      array = flatten<arrow::ListArray>(array, lengths);
    } else {
      array = array->type_id() == arrow::Type::LARGE_LIST ? flatten<arrow::LargeListArray>(array, lengths)
                                                          : flatten<arrow::FixedSizeListArray>(array, lengths);
    }
    if (is_outer) {
      chunk.lengths = std::move(lengths);
    } else if (!lengths.empty()) {
      chunk.inner_sizes.push_back(std::ranges::count(lengths, lengths[0]) == std::ssize(lengths) ? lengths[0] : -1);
    }
  }
  return array;
}

void take_texts(const ArrayPointer& items, Kind kind, ArrowChunk& chunk) {
  const auto texts = std::static_pointer_cast<arrow::LargeBinaryArray>(
      cast(items, kind == Kind::bytes ? arrow::large_binary() : arrow::large_utf8()));
  for (int64_t i = 0; i < texts->length(); ++i) chunk.texts.push_back(texts->IsNull(i) ? "" : texts->GetView(i));
  chunk.owner = texts;
}

void take_numbers(const ArrayPointer& items, Kind kind, ArrowChunk& chunk) {
  const auto count = static_cast<size_t>(items->length());
  if (items->null_count() == items->length()) {
    chunk.numbers.assign(count, NAN);
    return;
  }
  const auto numbers = std::static_pointer_cast<arrow::DoubleArray>(cast(items, arrow::float64()));
  chunk.numbers.assign(numbers->raw_values(), numbers->raw_values() + count);
  for (int64_t i = 0; numbers->null_count() > 0 && i < numbers->length(); ++i) {
    if (numbers->IsNull(i)) chunk.numbers[static_cast<size_t>(i)] = NAN;
  }
  if (kind != Kind::integers || items->null_count() > 0) return;
  const auto integers = std::static_pointer_cast<arrow::Int64Array>(cast(items, arrow::int64()));
  chunk.integers = {integers->raw_values(), count};
  chunk.owner = integers;
}

class Reader final : public ArrowReader {
 public:
  explicit Reader(std::string path) : path_(std::move(path)) {
    const auto file = checked(arrow::io::ReadableFile::Open(path_));
    head_ = checked(file->ReadAt(0, std::min<int64_t>(6, checked(file->GetSize()))))->ToString();
    if (is_parquet()) {
      const std::unique_ptr<parquet::arrow::FileReader> reader = open_parquet(1);
      metadata_ = reader->parquet_reader()->metadata();
      rows_ = metadata_->num_rows();
      schema_ = checked(reader->GetRecordBatchReader(std::vector<int>{}))->schema();
    } else {
      for_each_stored_batch([&](const arrow::RecordBatch& batch) {
        schema_ = batch.schema();
        rows_ += batch.num_rows();
        return true;
      });
    }
    for (int i = 0; schema_ && i < schema_->num_fields(); ++i) add_columns("", *schema_->field(i), {i});
  }

  bool is_parquet() const override { return head_.starts_with("PAR"); }
  const std::vector<ArrowColumn>& columns() const override { return columns_; }
  int64_t rows() const override { return rows_; }

  bool scan(std::span<const size_t> columns, As as, const Visitor& visit) const override {
    std::set<int> fields;
    for (const size_t column : columns) fields.insert(paths_[column].front());
    const auto place_of = [&](int field) {
      return is_parquet() ? static_cast<int>(std::distance(fields.begin(), fields.find(field))) : field;
    };
    std::vector<int> places;
    for (const size_t column : columns) places.push_back(place_of(paths_[column].front()));
    const bool has_long_rows = std::ranges::any_of(
        columns, [&](size_t column) { return columns_[column].is_list || columns_[column].kind == Kind::bytes; });
    const int64_t batch_rows = has_long_rows ? 256 : std::max<int64_t>(256, (1 << 18) / std::ssize(columns));
    const BatchVisitor take = [&](const arrow::RecordBatch& batch) {
      for (int64_t done = 0; done < batch.num_rows(); done += batch_rows) {
        const int64_t count = std::min(batch_rows, batch.num_rows() - done);
        std::vector<ArrowChunk> chunks;
        for (size_t i = 0; i < columns.size(); ++i)
          chunks.push_back(chunk_of(batch.column(places[i])->Slice(done, count), columns[i], as));
        if (!visit(count, chunks)) return false;
      }
      return true;
    };
    return is_parquet() ? for_each_parquet_batch(fields, batch_rows, take) : for_each_stored_batch(take);
  }

 private:
  // An image of Hugging Face's Datasets is a struct of its bytes and its path.
  void add_columns(const std::string& prefix, const arrow::Field& field, std::vector<int> path) {
    const arrow::DataType& type = plain_type(field.type().get());
    const auto* parts = dynamic_cast<const arrow::StructType*>(&type);
    if (parts == nullptr || (parts->GetFieldIndex("bytes") >= 0 && parts->GetFieldIndex("path") >= 0)) {
      if (parts != nullptr) path.push_back(parts->GetFieldIndex("bytes"));
      columns_.push_back({.name = prefix + field.name(),
                          .kind = parts != nullptr ? Kind::bytes : kind_of(type),
                          .is_list = holds_lists(type.id()),
                          .type = type.ToString()});
      paths_.push_back(std::move(path));
      return;
    }
    path.push_back(0);
    for (; path.back() < parts->num_fields(); ++path.back())
      add_columns(prefix + field.name() + '/', *parts->field(path.back()), path);
  }

  ArrowChunk chunk_of(const ArrayPointer& field, size_t column, As as) const {
    ArrayPointer array = plain_array(field);
    for (const int child : std::span(paths_[column]).subspan(1))
      array = plain_array(checked(static_cast<const arrow::StructArray&>(*array).GetFlattenedField(child)));
    ArrowChunk chunk;
    (as == As::text ? take_texts : take_numbers)(items_of(array, chunk), columns_[column].kind, chunk);
    return chunk;
  }

  // Page by page, as a row group may be larger than memory.
  std::unique_ptr<parquet::arrow::FileReader> open_parquet(int64_t batch_rows) const {
    parquet::ReaderProperties of_file(arrow::system_memory_pool());
    of_file.enable_buffered_stream();
    of_file.set_page_checksum_verification(true);
    parquet::ArrowReaderProperties of_batches(/*use_threads=*/false);
    of_batches.set_pre_buffer(false);
    of_batches.set_batch_size(batch_rows);
    parquet::arrow::FileReaderBuilder builder;
    check(builder.OpenFile(path_, /*memory_map=*/false, of_file, metadata_));
    return checked(builder.memory_pool(arrow::system_memory_pool())->properties(of_batches)->Build());
  }

  bool for_each_parquet_batch(const std::set<int>& fields, int64_t batch_rows, const BatchVisitor& visit) const {
    const parquet::SchemaDescriptor& schema = *metadata_->schema();
    std::vector<int> leaves;
    for (int leaf = 0; leaf < schema.num_columns(); ++leaf) {
      if (fields.contains(schema.group_node()->FieldIndex(*schema.GetColumnRoot(leaf)))) leaves.push_back(leaf);
    }
    const std::unique_ptr<parquet::arrow::FileReader> reader = open_parquet(batch_rows);
    for (int group = 0; group < reader->num_row_groups(); ++group) {
      const auto batches = checked(reader->GetRecordBatchReader({group}, leaves));
      while (const auto batch = checked(batches->Next())) {
        check(batch->Validate());
        if (!visit(*batch)) return false;
      }
    }
    return true;
  }

  bool for_each_stored_batch(const BatchVisitor& visit) const {
    const auto file = checked(arrow::io::MemoryMappedFile::Open(path_, arrow::io::FileMode::READ));
    auto options = arrow::ipc::IpcReadOptions::Defaults();
    options.use_threads = false;
    const auto take = [&](const arrow::RecordBatch& batch) {
      if (!is_validated_) check(batch.ValidateFull());
      return visit(batch);
    };
    if (head_ == "ARROW1") {
      const auto reader = checked(arrow::ipc::RecordBatchFileReader::Open(file, options));
      for (int i = 0; i < reader->num_record_batches(); ++i) {
        if (!take(*checked(reader->ReadRecordBatch(i)))) return false;
      }
    } else {
      const auto reader = checked(arrow::ipc::RecordBatchStreamReader::Open(file, options));
      while (const auto batch = checked(reader->Next())) {
        if (!take(*batch)) return false;
      }
    }
    return is_validated_ = true;
  }

  std::string path_;
  std::string head_;
  std::shared_ptr<parquet::FileMetaData> metadata_;
  std::shared_ptr<arrow::Schema> schema_;
  int64_t rows_ = 0;
  std::vector<ArrowColumn> columns_;
  std::vector<std::vector<int>> paths_;  // To each column, through the schema's fields and those of structs.
  mutable bool is_validated_ = false;
};

}  // namespace
}  // namespace lockstep::detail

lockstep::detail::ArrowReader* lockstep_open_arrow(const char* path) { return new lockstep::detail::Reader(path); }
