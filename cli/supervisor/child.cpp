#include <array>
#include <chrono>
#include <csignal>
#include <cstring>
#include <thread>

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <lockstep/cli/supervisor/child.h>
#include <lockstep/runtime/error.h>

namespace lockstep::cli {

// Not by posix_spawn, which cannot ask for a signal at the parent's death.
Child::Child(const std::vector<std::string>& command, Errors errors) {
  std::vector<char*> words;
  for (const std::string& word : command) words.push_back(const_cast<char*>(word.c_str()));
  words.push_back(nullptr);
  const std::string failure = concat("cannot run ", command.front(), ". Put it on the PATH.\n");
  std::array<int, 2> ends{};
  const int parent = getpid();
  id_ = pipe2(ends.data(), O_CLOEXEC) == 0 ? fork() : -1;
  if (id_ < 0) throw Error("cannot start ", command.front(), ": ", std::strerror(errno));
  if (id_ == 0) {
    for (const int each : {SIGINT, SIGTERM, SIGUSR1}) std::signal(each, SIG_DFL);
    setsid();
    prctl(PR_SET_PDEATHSIG, SIGTERM);
    const int nothing = open("/dev/null", O_RDWR | O_CLOEXEC);
    dup2(nothing, STDIN_FILENO);
    dup2(ends[1], STDOUT_FILENO);
    if (errors == Errors::dropped) dup2(nothing, STDERR_FILENO);
    if (getppid() == parent && execvp(words.front(), words.data()) < 0)
      std::ignore = write(STDERR_FILENO, failure.data(), failure.size());
    _exit(127);
  }
  close(ends[1]);
  output_ = ends[0];
}

// mpirun would wait for a lost host unless it is told to end thrice.
Child::~Child() {
  for (int tick = 0; tick < 50 && !exit_code(); ++tick) {
    if (tick == 0 || tick == 15 || tick == 18) signal(SIGTERM);
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
  kill(-id_, SIGKILL);
  kill(id_, SIGKILL);
  waitpid(id_, nullptr, 0);
  close(output_);
}

std::vector<std::string> Child::read_lines(double seconds) {
  std::array<char, 1 << 16> block{};
  pollfd waiting{.fd = output_, .events = POLLIN, .revents = 0};
  const ssize_t count =
      poll(&waiting, 1, static_cast<int>(1000 * seconds)) > 0 ? read(output_, block.data(), block.size()) : -1;
  if (count == 0) std::this_thread::sleep_for(std::chrono::duration<double>(seconds / 10));
  if (count > 0) partial_line_.append(block.data(), static_cast<size_t>(count));
  std::vector<std::string> lines;
  size_t begin = 0;
  for (size_t end = partial_line_.find('\n'); end != std::string::npos; end = partial_line_.find('\n', begin)) {
    lines.push_back(partial_line_.substr(begin, end - begin));
    begin = end + 1;
  }
  partial_line_.erase(0, begin);
  return lines;
}

// It stays a zombie until the end, so that its id cannot become another process's.
std::optional<int> Child::exit_code() const {
  siginfo_t ended{};
  if (waitid(P_PID, static_cast<id_t>(id_), &ended, WEXITED | WNOHANG | WNOWAIT) != 0 || ended.si_pid == 0)
    return std::nullopt;
  return ended.si_code == CLD_EXITED ? ended.si_status : 128 + ended.si_status;
}

void Child::signal(int number) const { kill(id_, number); }

}  // namespace lockstep::cli
