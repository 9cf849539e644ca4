// An event file is a row of records, each a protocol buffer framed by its length and two checksums. The few fields
// that scalars and text need are written here directly, which spares users a dependency on protobuf.

#include <bit>
#include <chrono>
#include <iomanip>

#include <boost/crc.hpp>
#include <fcntl.h>

#include <lockstep/io/files.h>
#include <lockstep/io/tensorboard.h>
#include <lockstep/runtime/error.h>
#include <lockstep/runtime/mpi.h>

namespace lockstep {
namespace {

// Field numbers from TensorFlow's event.proto, summary.proto and tensor.proto.
enum EventField : uint8_t { wall_time = 1, event_step = 2, file_version = 3, summary = 5, session_log = 7 };
enum ValueField : uint8_t { tag = 1, simple_value = 2, tensor = 8, metadata = 9 };
enum TensorField : uint8_t { dtype = 1, shape = 2, string_val = 8 };
constexpr int only_field = 1;  // Summary.value, SessionLog.status, SummaryMetadata.plugin_data, PluginData.plugin_name.
constexpr int string_type = 7;
constexpr int session_start = 1;

template <class Number>
std::string bytes_of(Number value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

std::string varint(uint64_t value) {
  std::string bytes;
  for (; value >= 0x80; value >>= 7U) bytes += static_cast<char>(value | 0x80U);
  return bytes + static_cast<char>(value);
}

std::string key(int field, int wire_type) { return varint((static_cast<uint64_t>(field) * 8) + wire_type); }
std::string integer(int field, int64_t value) { return key(field, 0) + varint(static_cast<uint64_t>(value)); }
std::string nested(int field, const std::string& bytes) { return key(field, 2) + varint(bytes.size()) + bytes; }

std::string with_checksum(const std::string& bytes) {
  boost::crc_optimal<32, 0x1EDC6F41, 0xFFFFFFFF, 0xFFFFFFFF, true, true> castagnoli;
  castagnoli.process_bytes(bytes.data(), bytes.size());
  return bytes + bytes_of(std::rotr(static_cast<uint32_t>(castagnoli.checksum()), 15) + 0xa282ead8U);
}

double now() { return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count(); }

// TensorBoard reads text as Markdown, where an indented block is shown as it is.
std::string settings_value(const Settings& settings) {
  std::string text;
  for (const auto& [name, value] : settings)
    text += concat("    ", printable(name), ": ", printable(trim(value)), '\n');
  return nested(tag, "settings") + nested(metadata, nested(only_field, nested(only_field, "text"))) +
         nested(tensor, integer(dtype, string_type) + nested(shape, "") + nested(string_val, text));
}

class TensorBoard final : public Tracker {
 public:
  void start(const RunStart& run) override {
    if (run.output.empty()) throw InputError("the TensorBoard tracker needs an output folder");
    const std::filesystem::path folder = run.output / "tensorboard";
    std::filesystem::create_directories(folder);
    // Readers take the files in the order of their names.
    file_.emplace(
        folder / concat("events.out.tfevents.", std::fixed, std::setprecision(6), now(), '.', detail::host_name()),
        O_WRONLY | O_CREAT | O_APPEND);
    write(0, nested(file_version, "brain.Event:2"));
    if (!run.step) return;
    // This has readers drop what earlier files hold from this step on, so what still stands there is repeated.
    write(*run.step, nested(session_log, integer(only_field, session_start)));
    write(*run.step, nested(summary, nested(only_field, settings_value(run.settings))));
    for (const Record& record : run.history) {
      if (record.step == *run.step) log(record);
    }
  }

  void log(const Record& record) override {
    std::string values;
    for (const auto& [name, value] : record.scores) {
      values += nested(only_field, nested(tag, concat(record.split, '/', name)) + key(simple_value, 5) +
                                       bytes_of(static_cast<float>(value)));
    }
    write(record.step, nested(summary, values));
  }

 private:
  void write(int64_t step, const std::string& content) {
    const std::string event = key(wall_time, 1) + bytes_of(now()) + integer(event_step, step) + content;
    file_->append(with_checksum(bytes_of(uint64_t{event.size()})) + with_checksum(event));
  }

  std::optional<detail::File> file_;
};

}  // namespace

std::shared_ptr<Tracker> tensorboard_tracker() { return std::make_shared<TensorBoard>(); }

}  // namespace lockstep
