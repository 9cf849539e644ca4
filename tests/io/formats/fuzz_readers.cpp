// Damages sample files at random and prepares each for several tasks. It is built with the sanitizers, and anything but
// a result or an InputError is a fault.
//
//   fuzz_readers SEED ROUNDS SAMPLE...

#include <array>
#include <fstream>
#include <iostream>
#include <random>

#include <lockstep/io/files.h>
#include <lockstep/io/preparation/plan.h>

namespace {

using namespace lockstep;
using namespace std::string_view_literals;

std::string mutate(std::string bytes, std::mt19937_64& random) {
  constexpr std::array pieces{"\""sv,   ","sv,           ";"sv,
                              "\n"sv,   "\r"sv,          "["sv,
                              "]"sv,    "{"sv,           "}"sv,
                              "\\"sv,   "'"sv,           " "sv,
                              "-1"sv,   "1e999"sv,       "NaN"sv,
                              "null"sv, "\xff\xfe"sv,    "\0"sv,
                              "\xc3"sv, "99999999999"sv, "\xff\xff\xff\x7f"sv,
                              "[]"sv,   "0"sv,           "-100"sv,
                              "\"\""sv, "\t"sv,          ":"sv};
  const auto below = [&](size_t limit) { return limit == 0 ? 0 : random() % limit; };
  for (size_t edits = 1 + below(3); edits > 0 && !bytes.empty(); --edits) {
    // Half of the edits go to the header.
    const size_t at = below(below(2) == 0 ? bytes.size() : std::min<size_t>(bytes.size(), 128));
    const std::string_view piece = pieces.at(below(pieces.size()));
    switch (below(7)) {
      case 0:
        bytes[at] = static_cast<char>(random());
        break;
      case 1:
        bytes.insert(at, piece);
        break;
      case 2:
        bytes.erase(at, 1 + below(12));
        break;
      case 3:
        bytes.insert(at, bytes.substr(below(bytes.size()), below(40)));
        break;
      case 4:
        bytes.resize(below(4) == 0 ? at : bytes.size());
        break;
      default:
        bytes.replace(at, piece.size(), piece);
    }
  }
  return bytes;
}

bool is_read(const DataOptions& options) {
  try {
    describe_fields(options);
    lockstep::detail::Surveyor surveyor(lockstep::detail::Cache(options.cache));
    lockstep::detail::Plan plan = lockstep::detail::plan_training(options, surveyor);
    const auto samples =
        lockstep::detail::make_samples(std::move(plan.train), Preprocessing::from_text(plan.preprocessing));
    samples->had_fingerprint("");
    samples->batch({.rows = lockstep::detail::first_rows(std::min<int64_t>(samples->size(), 4))});
    return true;
  } catch (const InputError&) {
    return false;
  }
}

}  // namespace

int main(int argc, char** argv) {
  const std::vector<std::string> words(argv + 1, argv + argc);
  std::mt19937_64 random(std::stoull(words.at(0)));
  const int rounds = std::stoi(words.at(1));
  set_console_level(Level::error);
  for (size_t i = 2; i < words.size(); ++i) {
    const std::string sample = lockstep::detail::read_unpacked(words[i]);
    int read = 0;
    for (int round = 0; round < rounds; ++round) {
      // After a fault, this file holds what caused it.
      std::ofstream("fuzzed", std::ios::binary) << mutate(sample, random);
      const auto target = static_cast<Target>(round % (static_cast<int>(Target::inputs) + 1));
      const bool per_token = target == Target::tags || target == Target::next_token || target == Target::next_item;
      const bool sequences = target != Target::inputs && (per_token || random() % 2 == 0);
      read += static_cast<int>(
          is_read({.train = {.files = {"fuzzed"}},
                   .target = target,
                   .needs = {.form = sequences ? ModelNeeds::Form::sequences : ModelNeeds::Form::numbers},
                   .missing = static_cast<Missing>(random() % 3),
                   .in_memory_bytes = static_cast<int64_t>(random() % 2) << 20}));
    }
    std::cout << words[i] << ' ' << read << '\n';
  }
}
