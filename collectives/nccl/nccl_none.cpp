#include <lockstep/collectives/common/backend.h>

namespace lockstep::detail {

// NOLINTNEXTLINE(performance-unnecessary-value-param): the real one keeps the communicator.
std::shared_ptr<Backend> make_nccl_backend(MpiComm /*comm*/, c10::Device /*device*/) {
  throw Error("this build has no NCCL");
}

std::string nccl_version() { return "no NCCL"; }

}  // namespace lockstep::detail
