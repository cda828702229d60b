#include "devices/workers.hpp"

#include <spawn.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstring>
#include <list>
#include <thread>

#include "core/error.hpp"
#include "core/file.hpp"
#include "core/log.hpp"
#include "core/stop_signal.hpp"

namespace finetune {
namespace {

// A worker's standard input is a file in memory that holds a Header and the job. It appends its error there.
struct Header {
  Assignment assignment;
  pid_t parent = 0;
};

bool is_worker = false;

std::string read_mailbox(int descriptor) { return read_file(fmt::format("/proc/self/fd/{}", descriptor)); }

bool append_to_mailbox(int descriptor, std::string_view bytes) {
  return lseek(descriptor, 0, SEEK_END) >= 0 && write(descriptor, bytes.data(), bytes.size()) == std::ssize(bytes);
}

// Killed on destruction if it is still running.
class Worker {
 public:
  Worker() = default;
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;
  ~Worker() {
    if (process_ > 0 && kill(process_, SIGKILL) == 0) waitpid(process_, nullptr, 0);
    if (mailbox_ >= 0) close(mailbox_);
  }

  // A fresh program, because CUDA does not survive a fork.
  void start(const Assignment& assignment, const std::string& job) {
    assignment_ = assignment;
    const Header header{assignment, getpid()};
    const std::string letter = std::string(reinterpret_cast<const char*>(&header), sizeof header) + job;
    letter_bytes_ = letter.size();
    mailbox_ = memfd_create("finetune-job", MFD_CLOEXEC);
    int failure = append_to_mailbox(mailbox_, letter) ? 0 : errno;

    std::string program = fs::read_symlink("/proc/self/exe");
    std::string command = "worker";
    std::array<char*, 3> arguments{program.data(), command.data(), nullptr};
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, mailbox_, STDIN_FILENO);
    if (failure == 0) failure = posix_spawn(&process_, program.c_str(), &actions, nullptr, arguments.data(), environ);
    posix_spawn_file_actions_destroy(&actions);
    if (failure != 0) {
      throw RunError("cannot start a process for GPU {}: {}; set gpus to 1", assignment.device, std::strerror(failure));
    }
  }

  pid_t process() const { return process_; }

  // Takes the status from waitpid, and throws unless it is a success.
  void ended(int status) {
    process_ = 0;
    if (WIFEXITED(status) && WEXITSTATUS(status) == 0) return;
    const std::string message = read_mailbox(mailbox_).substr(letter_bytes_);
    if (WIFEXITED(status) && !message.empty()) {
      // A worker gets SIGTERM whichever signal we got.
      const bool passed_on = stop_signal() != 0 && WEXITSTATUS(status) == 128 + SIGTERM;
      throw passed_on ? stopped_by(stop_signal(), message) : Error(WEXITSTATUS(status), message);
    }
    if (stop_signal() != 0) throw stopped_by(stop_signal(), "Stopped by a signal.");
    const std::string fate =
        WIFSIGNALED(status) ? fmt::format("was killed by signal {} ({})", WTERMSIG(status), strsignal(WTERMSIG(status)))
                            : fmt::format("exited with status {}", WEXITSTATUS(status));
    throw RunError(
        "rank {} on GPU {} {}, so the other ranks were stopped; `dmesg` shows whether the host ran out of "
        "RAM or the card failed",
        assignment_.rank, assignment_.device, fate);
  }

 private:
  Assignment assignment_;
  int mailbox_ = -1;
  size_t letter_bytes_ = 0;
  pid_t process_ = 0;
};

void run_once(const std::vector<ChosenDevice>& devices, const std::string& job) {
  const CommunicatorId id = cuda_module().new_communicator_id();
  const int size = narrow<int>(devices.size());
  std::list<Worker> workers;
  outlive_the_terminal();
  for (int rank = 0; rank < size; ++rank) workers.emplace_back().start({rank, size, devices[rank].index, id}, job);
  // Only now, so that the workers start out ignoring these.
  note_save_signals();
  for (bool passed_on = false; !workers.empty();) {
    if (stop_signal() != 0 && !std::exchange(passed_on, true)) {
      for (const Worker& worker : workers) kill(worker.process(), SIGTERM);
    }
    if (take_save_request()) {
      for (const Worker& worker : workers) kill(worker.process(), SIGUSR1);
    }
    int status = 0;
    const pid_t process = waitpid(-1, &status, WNOHANG);
    expect(process >= 0, "the workers can be waited for");
    if (process == 0) std::this_thread::sleep_for(std::chrono::milliseconds(20));
    const auto worker =
        std::find_if(workers.begin(), workers.end(), [&](const Worker& w) { return w.process() == process; });
    if (worker == workers.end()) continue;
    worker->ended(status);
    workers.erase(worker);
  }
}

}  // namespace

Transport run_workers(const std::vector<ChosenDevice>& devices, const std::string& job) {
  // Whoever started us may have left this ignored, and then no exit status would reach us.
  std::signal(SIGCHLD, SIG_DFL);
  try {
    run_once(devices, job);
    return Transport::as_configured;
  } catch (const Error& error) {
    if (error.exit_status() != kStartUpFailure) throw;
    const char* disabled = std::getenv("NCCL_P2P_DISABLE");
    if (disabled != nullptr && std::string_view(disabled) == "1") throw RunError("{}", error.what());
    log::warning(
        "the GPUs failed their first all-reduce; starting again without peer-to-peer transfers "
        "(set NCCL_P2P_DISABLE=1 to skip this wait)");
    setenv("NCCL_P2P_DISABLE", "1", /*replace=*/1);
    run_workers(devices, job);
    return Transport::without_peer_to_peer;
  }
}

std::pair<Assignment, std::string> receive_assignment() {
  const bool from_parent = fs::read_symlink("/proc/self/fd/0").string().starts_with("/memfd:finetune-job");
  if (!from_parent) throw InputError("the program starts its workers by itself; run finetune --config run.json");
  const std::string letter = read_mailbox(STDIN_FILENO);
  Header header;
  expect(letter.size() >= sizeof header, "a worker's job has a header");
  std::memcpy(&header, letter.data(), sizeof header);
  is_worker = true;
  // However the parent ends, no worker outlives it. A signal to the whole group is the parent's to report.
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (getppid() != header.parent) _exit(1);
  std::signal(SIGINT, SIG_IGN);
  std::signal(SIGTERM, SIG_DFL);
  return {header.assignment, letter.substr(sizeof header)};
}

bool report_to_parent(std::string_view message) { return is_worker && append_to_mailbox(STDIN_FILENO, message); }

}  // namespace finetune
