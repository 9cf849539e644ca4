#include <algorithm>
#include <array>
#include <cstdlib>
#include <list>
#include <numeric>

#include <dlfcn.h>
#include <mpi.h>
#include <unistd.h>

#include <lockstep/runtime/activity.h>
#include <lockstep/runtime/error.h>
#include <lockstep/runtime/mpi.h>
#include <lockstep/runtime/mpi/launcher.h>

namespace lockstep::detail {
namespace {

constexpr int transfer_tag = 1;
constexpr int note_tag = 2;

void check(int code, const char* call) {
  if (code == MPI_SUCCESS) return;
  std::string reason(MPI_MAX_ERROR_STRING, '\0');
  int length = 0;
  MPI_Error_string(code, reason.data(), &length);
  throw Error(call, " failed: ", reason.substr(0, static_cast<size_t>(length)));
}

// MPI's own waits spin, which starves a peer or a training thread on the same core.
void wait_for(std::span<MPI_Request> requests) {
  for (Backoff backoff;; backoff.pause()) {
    int done = 0;
    check(MPI_Testall(static_cast<int>(requests.size()), requests.data(), &done, MPI_STATUSES_IGNORE), "MPI_Testall");
    if (done != 0) return;
  }
}

// MPI counts are ints, so long buffers travel in parts.
template <class Action>
void in_parts(size_t bytes, Action action) {
  constexpr size_t longest = size_t{1} << 30U;
  for (size_t offset = 0; offset < bytes; offset += longest) {
    action(offset, static_cast<int>(std::min(longest, bytes - offset)));
  }
}

}  // namespace

std::string host_name() {
  std::array<char, 256> name{};
  return gethostname(name.data(), name.size() - 1) == 0 ? name.data() : "an unnamed host";
}

void start_mpi() {
  int ended = 0;
  check(MPI_Finalized(&ended), "MPI_Finalized");
  if (ended != 0) throw Error("MPI has ended and cannot start again. Make one World and keep it for the program.");
  int level = 0;
  if (mpi_running()) {
    check(MPI_Query_thread(&level), "MPI_Query_thread");
  } else {
    if (!has_launcher()) {
      // Open MPI 4 would start a daemon that one rank has no use for. Without it, all such ranks on a host would have
      // one session folder, and each that ends would remove it from under those that are starting.
      setenv("OMPI_MCA_ess_singleton_isolated", "1", 0);
      setenv("OMPI_MCA_orte_create_session_dirs", "0", 0);
    }
    check(MPI_Init_thread(nullptr, nullptr, MPI_THREAD_MULTIPLE, &level), "MPI_Init_thread");
  }
  if (level < MPI_THREAD_MULTIPLE) {
    throw Error("this MPI does not grant MPI_THREAD_MULTIPLE. Use a build of MPI with thread support.");
  }
}

bool mpi_running() {
  int started = 0;
  int ended = 0;
  check(MPI_Initialized(&started), "MPI_Initialized");
  check(MPI_Finalized(&ended), "MPI_Finalized");
  return started != 0 && ended == 0;
}

void end_mpi() { check(MPI_Finalize(), "MPI_Finalize"); }

void abort_job(int exit_code) {
  int size = 1;
  if (mpi_running() && MPI_Comm_size(MPI_COMM_WORLD, &size) == MPI_SUCCESS && size > 1) {
    MPI_Abort(MPI_COMM_WORLD, exit_code);
  }
  std::_Exit(exit_code);
}

std::string mpi_version() {
  std::string text(MPI_MAX_LIBRARY_VERSION_STRING, '\0');
  int length = 0;
  check(MPI_Get_library_version(text.data(), &length), "MPI_Get_library_version");
  return text.substr(0, text.find_first_of(std::string(",\n\0", 3)));
}

// MPI has no call for this. Open MPI 2 to 5 export the choice in a structure that starts as this one does.
std::string mpi_transport() {
  struct Component {
    std::array<char, 40> versions_and_project;
    std::array<char, 32> framework;
    std::array<int, 3> framework_version;
    std::array<char, 64> name;
  };
  const auto* chosen = static_cast<const Component*>(dlsym(RTLD_DEFAULT, "mca_pml_base_selected_component"));
  return chosen != nullptr && std::string_view(chosen->framework.data()) == "pml" ? chosen->name.data() : "";
}

struct MpiComm::Handle {
  struct PostedNote {
    std::string text;
    MPI_Request request = MPI_REQUEST_NULL;
  };

  MPI_Comm comm = MPI_COMM_NULL;
  std::list<PostedNote> posted;  // Kept until MPI has read them.

  Handle() = default;
  Handle(const Handle&) = delete;
  Handle& operator=(const Handle&) = delete;
  ~Handle() {
    int ended = 1;
    MPI_Finalized(&ended);
    // Freeing is collective by the standard, and so is left out when this rank alone is unwinding.
    if (ended == 0 && comm != MPI_COMM_NULL && std::uncaught_exceptions() == 0) MPI_Comm_free(&comm);
  }

  static std::unique_ptr<Handle> copy_of(MPI_Comm source) {
    auto handle = std::make_unique<Handle>();
    MPI_Request request = MPI_REQUEST_NULL;
    check(MPI_Comm_idup(source, &handle->comm, &request), "MPI_Comm_idup");
    wait_for({&request, 1});
    return handle;
  }
};

MpiComm::MpiComm() = default;
MpiComm::~MpiComm() = default;
MpiComm::MpiComm(MpiComm&&) noexcept = default;
MpiComm& MpiComm::operator=(MpiComm&&) noexcept = default;

MpiComm::MpiComm(std::unique_ptr<Handle> handle) : handle_(std::move(handle)) {
  check(MPI_Comm_set_errhandler(handle_->comm, MPI_ERRORS_RETURN), "MPI_Comm_set_errhandler");
  check(MPI_Comm_rank(handle_->comm, &rank_), "MPI_Comm_rank");
  check(MPI_Comm_size(handle_->comm, &size_), "MPI_Comm_size");
}

MpiComm MpiComm::world() { return MpiComm(Handle::copy_of(MPI_COMM_WORLD)); }

MpiComm MpiComm::duplicate() const {
  const InCollective activity("making a communicator");
  return MpiComm(Handle::copy_of(handle_->comm));
}

MpiComm MpiComm::split_by_node() const {
  auto handle = std::make_unique<Handle>();
  check(MPI_Comm_split_type(handle_->comm, MPI_COMM_TYPE_SHARED, rank_, MPI_INFO_NULL, &handle->comm),
        "MPI_Comm_split_type");
  return MpiComm(std::move(handle));
}

MpiComm MpiComm::split(int colour) const {
  const InCollective activity("making a communicator");
  auto handle = std::make_unique<Handle>();
  check(MPI_Comm_split(handle_->comm, colour, rank_, &handle->comm), "MPI_Comm_split");
  return MpiComm(std::move(handle));
}

void MpiComm::barrier() const {
  MPI_Request request = MPI_REQUEST_NULL;
  check(MPI_Ibarrier(handle_->comm, &request), "MPI_Ibarrier");
  wait_for({&request, 1});
}

void MpiComm::broadcast(std::span<std::byte> bytes, int root) const {
  in_parts(bytes.size(), [&](size_t offset, int count) {
    MPI_Request request = MPI_REQUEST_NULL;
    check(MPI_Ibcast(bytes.data() + offset, count, MPI_BYTE, root, handle_->comm, &request), "MPI_Ibcast");
    wait_for({&request, 1});
  });
}

std::vector<std::string> MpiComm::all_gather(const std::string& text) const {
  const int length = static_cast<int>(text.size());
  std::vector<int> lengths(static_cast<size_t>(size_));
  MPI_Request request = MPI_REQUEST_NULL;
  check(MPI_Iallgather(&length, 1, MPI_INT, lengths.data(), 1, MPI_INT, handle_->comm, &request), "MPI_Iallgather");
  wait_for({&request, 1});

  std::vector<int> starts(lengths.size());
  std::exclusive_scan(lengths.begin(), lengths.end(), starts.begin(), 0);
  std::string joined(static_cast<size_t>(starts.back()) + static_cast<size_t>(lengths.back()), '\0');
  check(MPI_Iallgatherv(text.data(), length, MPI_CHAR, joined.data(), lengths.data(), starts.data(), MPI_CHAR,
                        handle_->comm, &request),
        "MPI_Iallgatherv");
  wait_for({&request, 1});

  std::vector<std::string> texts(lengths.size());
  for (size_t i = 0; i < texts.size(); ++i) {
    texts[i] = joined.substr(static_cast<size_t>(starts[i]), static_cast<size_t>(lengths[i]));
  }
  return texts;
}

void MpiComm::post(int to, std::string text) const {
  std::erase_if(handle_->posted, [](Handle::PostedNote& note) {
    int done = 0;
    check(MPI_Test(&note.request, &done, MPI_STATUS_IGNORE), "MPI_Test");
    return done != 0;
  });
  Handle::PostedNote& note = handle_->posted.emplace_back(Handle::PostedNote{.text = std::move(text)});
  check(MPI_Isend(note.text.data(), static_cast<int>(note.text.size()), MPI_CHAR, to, note_tag, handle_->comm,
                  &note.request),
        "MPI_Isend");
}

std::optional<MpiComm::Note> MpiComm::poll() const {
  int found = 0;
  MPI_Message message = MPI_MESSAGE_NULL;
  MPI_Status status;
  check(MPI_Improbe(MPI_ANY_SOURCE, note_tag, handle_->comm, &found, &message, &status), "MPI_Improbe");
  if (found == 0) return std::nullopt;
  int length = 0;
  check(MPI_Get_count(&status, MPI_CHAR, &length), "MPI_Get_count");
  Note note{.from = status.MPI_SOURCE, .text = std::string(static_cast<size_t>(length), '\0')};
  check(MPI_Mrecv(note.text.data(), length, MPI_CHAR, &message, MPI_STATUS_IGNORE), "MPI_Mrecv");
  return note;
}

struct Transfers::Requests {
  std::vector<MPI_Request> pending;
};

Transfers::Transfers(const MpiComm& comm) : comm_(comm), requests_(std::make_unique<Requests>()) {}

Transfers::~Transfers() = default;

void Transfers::send(int to, const void* data, size_t bytes) {
  in_parts(bytes, [&](size_t offset, int count) {
    check(MPI_Isend(static_cast<const std::byte*>(data) + offset, count, MPI_BYTE, to, transfer_tag,
                    comm_.handle_->comm, &requests_->pending.emplace_back()),
          "MPI_Isend");
  });
}

void Transfers::receive(int from, void* data, size_t bytes) {
  in_parts(bytes, [&](size_t offset, int count) {
    check(MPI_Irecv(static_cast<std::byte*>(data) + offset, count, MPI_BYTE, from, transfer_tag, comm_.handle_->comm,
                    &requests_->pending.emplace_back()),
          "MPI_Irecv");
  });
}

void Transfers::wait() {
  wait_for(requests_->pending);
  requests_->pending.clear();
}

}  // namespace lockstep::detail
