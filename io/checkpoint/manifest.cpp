#include <cmath>
#include <iomanip>

#include <nlohmann/json.hpp>

#include <lockstep/io/checkpoint/manifest.h>
#include <lockstep/io/files.h>
#include <lockstep/io/files/tensor_types.h>

namespace lockstep::detail {
namespace {

using nlohmann::json;

// The manifest's own checksum is taken with these in its place.
constexpr std::string_view checksum_key = "\n \"checksum\": \"";
constexpr std::string_view blank_checksum = "0000000000000000";

// Writes the checksum that `text` should have into it.
std::string sealed(std::string text) {
  const size_t key = text.find(checksum_key);
  if (key == std::string::npos) return "";
  text.replace(key + checksum_key.size(), blank_checksum.size(), blank_checksum);
  Checksum checksum;
  checksum.add(text);
  return text.replace(key + checksum_key.size(), blank_checksum.size(), checksum.hex());
}

// JSON has no infinity or NaN.
json encode(const Value& value) {
  const auto* number = std::get_if<double>(&value);
  if (number != nullptr && !std::isfinite(*number)) return {{"float", std::isnan(*number) ? "nan" : concat(*number)}};
  return std::visit([](const auto& plain) { return json(plain); }, value);
}

Value decode(const json& value) {
  if (value.is_object()) return parse_number(value.at("float").get<std::string>()).value_or(NAN);
  if (value.is_number_integer()) return value.get<int64_t>();
  if (value.is_number()) return value.get<double>();
  return value.get<std::string>();
}

Manifest decode_manifest(const json& document) {
  Manifest manifest{.format_version = document.at("format_version"),
                    .sequence = document.at("sequence"),
                    .step = document.at("step"),
                    .settings = document.at("settings"),
                    .interim = document.value("interim", false)};
  for (const auto& [name, value] : document.at("values").items()) manifest.values[name] = decode(value);
  for (const json& shard : document.at("shards")) {
    manifest.shards.push_back(
        {.bytes = shard.at("bytes"), .checksum = shard.at("xxh3"), .constants = shard.value("constants", "")});
  }
  for (const auto& [name, tensor] : document.at("tensors").items()) {
    manifest.tensors[name] = {.type = tensor.at("dtype"), .sizes = tensor.at("shape"), .shard = tensor.at("shard")};
  }
  return manifest;
}

}  // namespace

size_t StoredTensor::bytes() const {
  size_t total = c10::elementSize(tensor_type_named(type).type);
  for (const int64_t size : sizes) total *= static_cast<size_t>(size);
  return total;
}

std::string shard_name(size_t index) { return concat("shard-", std::setw(5), std::setfill('0'), index, ".h5"); }

std::string to_text(const Manifest& manifest) {
  json document{{"checksum", blank_checksum},    {"format_version", manifest.format_version},
                {"sequence", manifest.sequence}, {"step", manifest.step},
                {"settings", manifest.settings}, {"values", json::object()},
                {"tensors", json::object()},     {"shards", json::array()}};
  if (manifest.interim) document["interim"] = true;
  for (const auto& [name, value] : manifest.values) document["values"][name] = encode(value);
  for (const auto& [name, tensor] : manifest.tensors) {
    document["tensors"][name] = {{"dtype", tensor.type}, {"shape", tensor.sizes}, {"shard", tensor.shard}};
  }
  for (const StoredShard& shard : manifest.shards) {
    const std::string file = shard_name(document["shards"].size());
    document["shards"].push_back({{"file", file}, {"bytes", shard.bytes}, {"xxh3", shard.checksum}});
    if (!shard.constants.empty()) document["shards"].back()["constants"] = shard.constants;
  }
  return sealed(document.dump(1, ' ', false, json::error_handler_t::replace) + '\n');
}

Manifest parse_manifest(const std::string& text, const std::string& place) {
  const json document = json::parse(text, nullptr, false);
  if (document.is_object() && document.value("format_version", json()).is_number_integer()) {
    const int64_t version = document["format_version"];
    // If the checksum fits with a known version in its place, the number itself is what was damaged.
    std::string mended = text;
    const std::string entry = concat("\"format_version\": ", version);
    if (const size_t at = text.find(entry); at != std::string::npos) {
      mended.replace(at, entry.size(), concat("\"format_version\": ", checkpoint_format_version));
    }
    if (version > checkpoint_format_version && sealed(mended) != mended) {
      throw InputError(place, " has format version ", version, ", and this Lockstep reads up to version ",
                       checkpoint_format_version, ". Use a newer Lockstep.");
    }
    if (version > checkpoint_format_version)
      throw Damaged(place, " says format version ", version, " but was written as ", checkpoint_format_version);
  }
  if (text.empty() || sealed(text) != text) throw Damaged(place, " does not match its checksum");
  try {
    return decode_manifest(document);
  } catch (const json::exception& error) {
    throw Damaged(place, " is not a manifest (", error.what(), ")");
  }
}

}  // namespace lockstep::detail
