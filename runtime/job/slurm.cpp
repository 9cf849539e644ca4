#include <array>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <ctime>
#include <memory>

#include <unistd.h>

#include <lockstep/runtime/job/slurm.h>
#include <lockstep/runtime/log.h>
#include <lockstep/runtime/mpi/launcher.h>
#include <lockstep/runtime/option_names.h>
#include <lockstep/runtime/text.h>

namespace lockstep::detail {
namespace {

std::optional<int64_t> number_in(const char* variable) {
  const char* value = std::getenv(variable);
  return value == nullptr ? std::nullopt : parse_integer(value);
}

std::string ask_squeue(int64_t job, double patience_seconds) {
  // Asked for the job whose id an array shares, squeue lists all its tasks; hence the id in each line.
  const std::string command =
      concat("timeout ", patience_seconds, " squeue --noheader --format='%A %L' --jobs=", job, " 2>/dev/null");
  // NOLINTNEXTLINE(bugprone-command-processor): the only outside text in it is a number.
  const std::unique_ptr<FILE, int (*)(FILE*)> output(popen(command.c_str(), "re"), pclose);
  std::array<char, 128> line{};
  while (output && std::fgets(line.data(), line.size(), output.get()) != nullptr) {
    const std::vector<std::string> words = split(trim(line.data()), ' ');
    if (words.size() == 2 && parse_integer(words[0]) == job) return words[1];
  }
  return "";
}

}  // namespace

std::optional<double> parse_slurm_time(const std::string& text) {
  const size_t dash = text.find('-');
  const std::optional<int64_t> days = dash == std::string::npos ? 0 : parse_integer(text.substr(0, dash));
  const std::vector<std::string> clock = split(text.substr(dash == std::string::npos ? 0 : dash + 1), ':');
  if (!days || clock.size() < 2 || clock.size() > 3) return std::nullopt;
  int64_t seconds = 0;
  for (const std::string& part : clock) {
    const std::optional<int64_t> count = parse_integer(part);
    if (!count) return std::nullopt;
    seconds = (60 * seconds) + *count;
  }
  return static_cast<double>((*days * 86400) + seconds);
}

std::optional<double> slurm_seconds_left() {
  const std::optional<int64_t> job = number_in("SLURM_JOB_ID");
  if (!job) return std::nullopt;
  // The variable is newer than Slurm 22.05.
  if (const auto end = number_in("SLURM_JOB_END_TIME")) return static_cast<double>(*end - std::time(nullptr));
  const std::optional<double> seconds = ask_slurm_for_seconds_left(20);
  if (!seconds) {
    log(Level::warning,
        concat("squeue did not say when this job ends. To save before then, pass ", option("time-limit"), "."));
  }
  return seconds && std::isfinite(*seconds) ? seconds : std::nullopt;
}

std::optional<double> ask_slurm_for_seconds_left(double patience_seconds) {
  const std::optional<int64_t> job = number_in("SLURM_JOB_ID");
  const std::string left = job ? ask_squeue(*job, patience_seconds) : "";
  return left == "UNLIMITED" ? HUGE_VAL : parse_slurm_time(left);
}

int unconnected_srun_tasks() {
  return has_launcher() ? 0 : static_cast<int>(number_in("SLURM_STEP_NUM_TASKS").value_or(0));
}

int pmi_tasks() { return static_cast<int>(number_in("PMI_SIZE").value_or(0)); }

void forget_srun() {
  std::vector<std::string> names;
  for (char* const* entry = environ; *entry != nullptr; ++entry) names.emplace_back(*entry, std::strcspn(*entry, "="));
  for (const std::string& name : names) {
    const bool of_library = name.starts_with("PMIX_MCA_") || name == "PMIX_INSTALL_PREFIX";
    if (name.starts_with("SLURM_") || name.starts_with("PMI_") || (name.starts_with("PMIX_") && !of_library))
      unsetenv(name.c_str());
  }
}

bool is_first_srun_task() { return number_in("SLURM_PROCID").value_or(0) == 0; }

}  // namespace lockstep::detail
