#include <lockstep/runtime/signals.h>
#include <lockstep/runtime/world.h>

namespace lockstep {
namespace {

constexpr std::array signals{SIGUSR1, SIGTERM, SIGINT};

void raise_leave(int /*signal*/) { World::flags().raise(Flag::leave); }

}  // namespace

LeaveOnSignal::LeaveOnSignal() {
  for (size_t i = 0; i < signals.size(); ++i) {
    struct sigaction action{};
    action.sa_handler = raise_leave;
    action.sa_flags = static_cast<int>(SA_RESTART | (signals[i] == SIGINT ? SA_RESETHAND : 0));
    sigaction(signals[i], &action, &earlier_[i]);
  }
}

LeaveOnSignal::~LeaveOnSignal() {
  for (size_t i = 0; i < signals.size(); ++i) sigaction(signals[i], &earlier_[i], nullptr);
}

}  // namespace lockstep
