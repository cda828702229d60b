// One rank of a run: its device, and its connection to the others.
#pragma once

#include <algorithm>

#include "devices/hardware.hpp"
#include "devices/mpi_world.hpp"
#include "devices/watchdog.hpp"
#include "devices/workers.hpp"

namespace finetune {

struct Deadlines {
  double startup_seconds = 60;   // to connect and pass the first all-reduce
  double timeout_seconds = 600;  // with no progress, afterwards
};

// A rank of several holds this much on its device for the team's collectives, so that they allocate nothing.
constexpr int64_t exchange_bytes(int ranks) { return ranks > 1 ? ranks * kKiB : 0; }

// The constructors for several ranks return once an all-reduce has given the right values.
class Team {
 public:
  explicit Team(const ChosenDevice& device);
  Team(const Assignment& assignment, const Deadlines& deadlines);
  Team(MpiWorld& world, const DeviceRequest& request, const Deadlines& deadlines);

  Backend& device() { return *device_; }
  Communicator& communicator() { return *communicator_; }
  bool leads() const { return communicator_->rank() == 0; }

  // Ranks that this program started share a host, so they may write one file. Over a network, that is not safe.
  bool shares_a_host() const { return !launched_by_mpi_; }

  // Starts the deadline. From here on `heartbeat` must be called whenever some work has been done.
  void start_watching();
  // For work that may rightly take any time, such as a download, and once the last collective is done.
  void stop_watching() { watchdog_.reset(); }
  void heartbeat();

  // Collectives: every rank gets the same answer. `hardware` keeps a deadline of its own.
  std::vector<int64_t> all_gather(int64_t value);
  // Each rank's `bytes`, which may differ in length.
  std::vector<std::string> all_gather_bytes(std::string_view bytes);
  // Each rank's `values`, end to end.
  template <class Plain>
  std::vector<Plain> all_gather_values(const std::vector<Plain>& values) {
    std::string all;
    for (const std::string& bytes :
         all_gather_bytes({reinterpret_cast<const char*>(values.data()), values.size() * sizeof(Plain)})) {
      all += bytes;
    }
    std::vector<Plain> result(all.size() / sizeof(Plain));
    std::ranges::copy(all, reinterpret_cast<char*>(result.data()));
    return result;
  }
  int64_t all_min(int64_t value);
  int64_t all_max(int64_t value) { return -all_min(-value); }
  // Returns once every rank has called it.
  void barrier() { all_min(0); }
  Hardware hardware();
  // If any rank has a `failure`, the leader throws the first, and the others wait for it to end the run.
  void throw_on_leader(const std::optional<Error>& failure);

 private:
  void connect(const CommunicatorId& id, int rank, int size);
  void check_all_reduce();
  // `bytes` on the host hold an equal part for each rank.
  void exchange(void* parts, int64_t bytes);

  Deadlines deadlines_;
  int ranks_on_host_ = 1;
  bool launched_by_mpi_ = false;
  std::unique_ptr<Backend> device_;
  std::unique_ptr<Communicator> owned_communicator_;
  Communicator* communicator_ = nullptr;
  Allocation exchange_;
  std::optional<Watchdog> watchdog_;
};

// Reports the failure once for the whole run, and ends this process at once: destructors could wait for ever on a
// collective that the other ranks will never join.
[[noreturn]] void abandon_run(const Error& error);

}  // namespace finetune
