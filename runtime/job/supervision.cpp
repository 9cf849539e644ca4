#include <chrono>
#include <csignal>
#include <cstdlib>
#include <iomanip>
#include <thread>

#include <sys/prctl.h>
#include <unistd.h>

#include <lockstep/runtime/activity.h>
#include <lockstep/runtime/mpi.h>
#include <lockstep/runtime/supervision.h>
#include <lockstep/runtime/text.h>

namespace lockstep::detail {
namespace {

constexpr char between_fields = '|';
constexpr char between_breaks = '#';
constexpr size_t longest_message = 300;

std::atomic<double> heartbeats_since = 0;

// Launchers pass the environment through shells, so the text keeps to harmless letters.
std::string plain(std::string_view text) {
  std::string kept(text.substr(0, longest_message));
  for (char& letter : kept) {
    if (std::isalnum(static_cast<unsigned char>(letter)) == 0 &&
        std::string_view(".,:-_/=").find(letter) == std::string_view::npos)
      letter = ' ';
  }
  return kept;
}

int own_rank() {
  for (const char* name : {"OMPI_COMM_WORLD_RANK", "PMIX_RANK", "SLURM_PROCID"}) {
    if (const char* value = std::getenv(name)) return static_cast<int>(parse_integer(value).value_or(0));
  }
  return 0;
}

// In one call, so that it cannot fall into the middle of another line of this process.
void send_heartbeat(std::optional<int> exit_code = {}, std::string_view message = "", bool is_alone = false) {
  static const auto* const start = new std::string(
      concat(Supervision::of_process()->id, between_fields, own_rank(), between_fields, plain(host_name())));
  const std::string line =
      concat(*start, between_fields, activity().update, between_fields, activity().saves, between_fields,
             exit_code.value_or(-1), between_fields, is_alone, between_fields, plain(message), '\n');
  std::ignore = write(STDOUT_FILENO, line.data(), line.size());
}

}  // namespace

std::string Supervision::to_text() const {
  std::string text = concat(id, between_fields, generation, between_fields, first_ranks, between_fields, failures,
                            between_fields, std::fixed, seconds);
  for (const Break& each : breaks) {
    text += concat(between_breaks, plain(each.cause), between_fields, each.updates, between_fields, std::fixed,
                   each.noticing_seconds, between_fields, each.noticed_at, between_fields, each.generation);
  }
  return text;
}

const std::optional<Supervision>& Supervision::of_process() {
  static const std::optional<Supervision> found = []() -> std::optional<Supervision> {
    const char* text = std::getenv(variable);
    const std::vector<std::string> parts = split(text != nullptr ? text : "", between_breaks);
    std::vector<std::string> fields = parts.empty() ? parts : split(parts.front(), between_fields);
    if (fields.size() != 5) return std::nullopt;
    const auto whole = [&](size_t index) { return parse_integer(fields[index]).value_or(0); };
    Supervision read{.id = fields[0],
                     .generation = whole(1),
                     .first_ranks = std::max(1, static_cast<int>(whole(2))),
                     .failures = whole(3),
                     .seconds = parse_number(fields[4]).value_or(0)};
    for (size_t i = 1; i < parts.size(); ++i) {
      (fields = split(parts[i], between_fields)).resize(5);
      read.breaks.push_back({.cause = fields[0],
                             .updates = whole(1),
                             .noticing_seconds = parse_number(fields[2]).value_or(0),
                             .noticed_at = parse_number(fields[3]).value_or(0),
                             .generation = whole(4)});
    }
    return read;
  }();
  return found;
}

std::optional<Heartbeat> Heartbeat::take_from(std::string& line, const std::string& id) {
  const size_t start = line.rfind(id + between_fields);
  if (start == std::string::npos) return std::nullopt;
  std::vector<std::string> fields = split(std::string_view(line).substr(start), between_fields);
  line.erase(start);
  // A launcher may have cut it in two. Then it is of no rank.
  const bool is_whole = fields.size() == 8;
  fields.resize(8);
  const auto whole = [&](size_t index) { return is_whole ? parse_integer(fields[index]).value_or(-1) : -1; };
  return Heartbeat{.rank = static_cast<int>(whole(1)),
                   .host = fields[2],
                   .update = whole(3),
                   .saves = whole(4),
                   .exit_code = whole(5) >= 0 ? std::optional(static_cast<int>(whole(5))) : std::nullopt,
                   .is_alone = whole(6) == 1,
                   .message = fields[7]};
}

double wall_clock_seconds() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

double process_started_at() { return heartbeats_since; }

void start_heartbeats() {
  if (!Supervision::of_process()) return;
  heartbeats_since = wall_clock_seconds();
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  send_heartbeat();
  std::thread([] {
    while (true) {
      std::this_thread::sleep_for(std::chrono::duration<double>(heartbeat_seconds));
      send_heartbeat();
    }
  }).detach();
}

void send_last_heartbeat(int exit_code, std::string_view message, bool is_alone) {
  if (heartbeats_since > 0) send_heartbeat(exit_code, message, is_alone);
}

}  // namespace lockstep::detail
