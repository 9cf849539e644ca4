#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <exception>
#include <set>
#include <thread>

#include <c10/util/Exception.h>

#include <lockstep/runtime/activity.h>
#include <lockstep/runtime/error.h>
#include <lockstep/runtime/job.h>
#include <lockstep/runtime/job/slurm.h>
#include <lockstep/runtime/log.h>
#include <lockstep/runtime/mpi.h>
#include <lockstep/runtime/option_names.h>
#include <lockstep/runtime/supervision.h>
#include <lockstep/runtime/threads/alarm.h>
#include <lockstep/runtime/worker.h>

namespace lockstep::detail {
namespace {

struct Job {
  MpiComm failures;  // Carries nothing but "I failed too".
  bool started = false;
  bool ended = false;
  bool owns_mpi = false;
  bool guarded = false;
  double stall_timeout_seconds = 60;
  std::terminate_handler earlier_handler = nullptr;
};

Job& job() {
  static Job current;
  return current;
}

struct Failure {
  std::string message;
  int exit_code = exit_code::failed;
  bool names_its_place = false;
};

Failure describe(const std::exception_ptr& error) {
  try {
    if (error) std::rethrow_exception(error);
    return {.message = "std::terminate was called"};
  } catch (const InputError& bad_input) {
    return {.message = bad_input.what(), .exit_code = exit_code::bad_input, .names_its_place = true};
  } catch (const Interrupted& interrupted) {
    return {.message = interrupted.what(), .exit_code = exit_code::interrupted, .names_its_place = true};
  } catch (const JobError& of_all) {
    return {.message = of_all.what(), .names_its_place = true};
  } catch (const c10::Error& from_torch) {
    return {.message = from_torch.what_without_backtrace()};
  } catch (const std::exception& other) {
    return {.message = other.what()};
  } catch (...) {
    return {.message = "an exception that is no std::exception"};
  }
}

// Each would be a world of one, and all would train alone into the same folder.
[[noreturn]] void refuse_unconnected_tasks(int tasks) {
  if (is_first_srun_task()) {
    log(Level::error,
        concat("srun started ", tasks, " tasks that cannot find each other. Use srun --mpi=pmix, or mpirun."));
  } else {
    std::this_thread::sleep_for(std::chrono::seconds(1));  // Leaving could get the first killed before it speaks.
  }
  std::_Exit(exit_code::bad_input);
}

// The ranks that fail within a moment of this one. Most bad input fails them all, and deserves one message.
std::set<int> ranks_failing_too() {
  constexpr double patience_seconds = 2;
  const MpiComm& comm = job().failures;
  for (int other = 0; other < comm.size(); ++other) {
    if (other != comm.rank()) comm.post(other, "failed");
  }
  std::set<int> failed{comm.rank()};
  const double deadline = now_seconds() + patience_seconds;
  for (Backoff backoff; std::ssize(failed) < comm.size() && now_seconds() < deadline;) {
    if (const auto note = comm.poll()) {
      failed.insert(note->from);
    } else {
      backoff.pause();
    }
  }
  return failed;
}

// Returns only if every rank failed. Then all can end in good order; otherwise the rest must be killed.
int fail(const Failure& failure) {
  const auto fuse = fuse_for("report an error");
  if (job().guarded && !job().ended) start_job();  // Bad options fail before there is a World.
  if (!job().started || !mpi_running()) {
    log(Level::error, failure.message);
    return failure.exit_code;
  }
  const MpiComm& comm = job().failures;
  const std::set<int> failed = ranks_failing_too();
  const bool everyone = std::ssize(failed) == comm.size();
  if (*failed.begin() == comm.rank()) {
    const bool place_matters = !failure.names_its_place || !everyone;
    const auto others = std::ssize(failed) - 1;
    log(failure.exit_code == exit_code::interrupted ? Level::info : Level::error,
        place_matters
            ? concat("rank ", comm.rank(), " on ", host_name(),
                     others > 0 ? concat(" (and ", counted(others, "other rank"), ")") : "", ": ", failure.message)
            : failure.message);
    send_last_heartbeat(failure.exit_code, failure.message, !everyone);
  } else if (!everyone) {
    std::this_thread::sleep_for(std::chrono::seconds(5));  // The lowest rank speaks and ends the job.
  }
  if (!everyone) abort_promptly(failure.exit_code);
  comm.barrier();  // The launcher kills the speaker as soon as any rank leaves.
  return failure.exit_code;
}

void end_job() {
  if (!job().owns_mpi || !mpi_running()) return;
  const auto fuse = fuse_for("finish");
  job().ended = true;
  job().failures = {};
  end_mpi();
}

enum class Stack : uint8_t { as_thrown, unwound };

// Helper threads may still be inside MPI and destructors may wait for peers, so as a rule neither is run. But Slurm
// kills a step once a rank leaves without ending MPI, and the slower ranks' code 75 or 2 would become 137.
[[noreturn]] void fail_and_exit(const std::exception_ptr& error, Stack stack) {
  const Failure failure = describe(error);
  try {
    const int code = fail(failure);
    if (code != exit_code::failed && stack == Stack::unwound && !Worker::any_left_behind()) {
      const Alarm give_up(now_seconds() + 5, [code] { std::_Exit(code); });
      end_job();
    }
    std::_Exit(code);
  } catch (const std::exception&) {
    abort_with(failure.message, failure.exit_code);
  }
}

}  // namespace

void start_job() {
  if (job().started && mpi_running()) return;
  job().earlier_handler = std::set_terminate([] { fail_and_exit(std::current_exception(), Stack::as_thrown); });
  job().owns_mpi = !mpi_running();
  const int unconnected = job().owns_mpi ? unconnected_srun_tasks() : 0;
  if (unconnected > 1) refuse_unconnected_tasks(unconnected);
  // While Open MPI 4 sees Slurm's node list, it insists on PMIx even for a task that is alone.
  const char* listed = unconnected == 1 ? std::getenv("SLURM_NODELIST") : nullptr;
  const std::string nodes = listed != nullptr ? listed : "";
  if (!nodes.empty()) unsetenv("SLURM_NODELIST");
  start_mpi();
  if (!nodes.empty()) setenv("SLURM_NODELIST", nodes.c_str(), 1);
  job().failures = MpiComm::world();
  job().started = true;
  // Open MPI 5 knows no PMI, and goes on alone.
  if (job().failures.size() == 1 && pmi_tasks() > 1) refuse_unconnected_tasks(pmi_tasks());
}

std::unique_ptr<Alarm> fuse_for(const char* verb) {
  if (job().stall_timeout_seconds <= 0) return nullptr;
  const double seconds = std::max(job().stall_timeout_seconds, 15.0);
  return std::make_unique<Alarm>(now_seconds() + seconds, [verb, seconds] {
    log(Level::error,
        concat("a rank on ", host_name(), " has waited ", readable_duration(seconds), " for the others to ", verb,
               ". One is frozen or cut off; if the cluster is only slow, raise ", option("stall-timeout"), "."));
    std::_Exit(exit_code::failed);
  });
}

void start_job_promptly(double seconds) {
  std::optional<Alarm> fuse;
  if (Supervision::of_process()) {
    fuse.emplace(now_seconds() + seconds, [seconds] {
      const std::string message = concat("MPI did not start within ", readable_duration(seconds),
                                         ". If the cluster is only slow, raise ", option("silence-timeout"), ".");
      log(Level::error, message);
      send_last_heartbeat(exit_code::failed, message);
      std::_Exit(exit_code::failed);
    });
  }
  start_job();
}

void set_stall_timeout(double seconds) { job().stall_timeout_seconds = seconds; }

void end_job_unless_guarded() {
  if (job().guarded) return;
  end_job();
  job().started = false;
  job().failures = {};
  std::set_terminate(job().earlier_handler);
}

int run_guarded(const std::function<int()>& program) {
  job().guarded = true;
  try {
    const int code = program();
    send_last_heartbeat(code);
    end_job();
    return code;
  } catch (...) {
    fail_and_exit(std::current_exception(), Stack::unwound);
  }
}

// MPI_Abort talks to the launcher, which may be out of reach.
void abort_promptly(int exit_code) {
  const Alarm give_up(now_seconds() + 2, [exit_code] { std::_Exit(exit_code); });
  abort_job(exit_code);
}

void abort_with(const std::string& message, int exit_code) {
  log(Level::error, message);
  abort_promptly(exit_code);
}

}  // namespace lockstep::detail
