#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

// Every MPI call of the project is behind these classes, which move bytes and check each return code.
namespace lockstep::detail {

std::string host_name();

void start_mpi();
bool mpi_running();
void end_mpi();
[[noreturn]] void abort_job(int exit_code);
std::string mpi_version();
/// The layer that Open MPI has chosen for messages, such as `ucx` or `ob1`; empty with another MPI.
std::string mpi_transport();

/// An MPI communicator of its own. One thread at a time may run collectives on it.
class MpiComm {
 public:
  MpiComm();
  ~MpiComm();
  MpiComm(MpiComm&&) noexcept;
  MpiComm& operator=(MpiComm&&) noexcept;

  /// These four are collective.
  static MpiComm world();
  MpiComm duplicate() const;
  MpiComm split_by_node() const;
  /// The ranks that give the same `colour`, in their order.
  MpiComm split(int colour) const;

  int rank() const { return rank_; }
  int size() const { return size_; }

  void barrier() const;
  void broadcast(std::span<std::byte> bytes, int root) const;
  std::vector<std::string> all_gather(const std::string& text) const;

  /// Short messages that neither side waits for, so they are safe to send to a rank that is stuck or gone.
  struct Note {
    int from = 0;
    std::string text;
  };
  void post(int to, std::string text) const;
  std::optional<Note> poll() const;

 private:
  friend class Transfers;
  struct Handle;
  explicit MpiComm(std::unique_ptr<Handle> handle);

  std::unique_ptr<Handle> handle_;
  int rank_ = 0;
  int size_ = 1;
};

/// Point-to-point messages of any length, in flight together. Between two ranks they match in order.
class Transfers {
 public:
  explicit Transfers(const MpiComm& comm);
  ~Transfers();
  Transfers(const Transfers&) = delete;
  Transfers& operator=(const Transfers&) = delete;

  void send(int to, const void* data, size_t bytes);
  void receive(int from, void* data, size_t bytes);
  void wait();

 private:
  struct Requests;
  const MpiComm& comm_;
  std::unique_ptr<Requests> requests_;
};

}  // namespace lockstep::detail
