#include "core/line_process.hpp"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <csignal>
#include <cstring>
#include <thread>
#include <utility>

#include "core/error.hpp"

namespace finetune {
namespace {

constexpr size_t kLongestReply = 4096;
constexpr int kPollMilliseconds = 100;
constexpr double kSecondsToEnd = 2;

auto after_seconds(double seconds) { return std::chrono::steady_clock::now() + std::chrono::duration<double>(seconds); }

// Returns 0, or the error's number.
int spawn_in_own_group(pid_t& process, std::vector<std::string> words, int input, int output) {
  std::vector<char*> arguments;
  arguments.reserve(words.size() + 1);
  for (std::string& word : words) arguments.push_back(word.data());
  arguments.push_back(nullptr);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, input, STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
  // It would inherit the signals that this program blocks or ignores.
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  sigset_t signals;
  sigemptyset(&signals);
  posix_spawnattr_setsigmask(&attributes, &signals);
  sigaddset(&signals, SIGPIPE);
  posix_spawnattr_setsigdefault(&attributes, &signals);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);
  const int failure = posix_spawn(&process, arguments.front(), &actions, &attributes, arguments.data(), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  return failure;
}

}  // namespace

LineProcess::LineProcess(const std::vector<std::string>& words, const fs::path& folder) {
  // Python would hold its answers back until it had a block of them.
  std::vector<std::string> line{"/bin/sh", "-c", R"(cd "$1" && shift && export PYTHONUNBUFFERED=1 && exec "$@")", "sh",
                                folder};
  line.insert(line.end(), words.begin(), words.end());
  std::array<int, 2> to{-1, -1};
  std::array<int, 2> from{-1, -1};
  const bool piped = pipe2(to.data(), O_CLOEXEC) == 0 && pipe2(from.data(), O_CLOEXEC) == 0 &&
                     fcntl(to[1], F_SETFL, O_NONBLOCK) == 0 && fcntl(from[0], F_SETFL, O_NONBLOCK) == 0;
  const int failure = piped ? spawn_in_own_group(process_, std::move(line), to[0], from[1]) : errno;
  close(to[0]);
  close(from[1]);
  input_ = to[1];
  output_ = from[0];
  if (failure == 0) return;
  close(input_);
  close(output_);
  throw RunError("cannot start /bin/sh: {}; check ulimit -u and ulimit -n", std::strerror(failure));
}

LineProcess::~LineProcess() {
  close(input_);
  wait_for_end(kSecondsToEnd);
  kill(-process_, SIGKILL);
  waitpid(process_, nullptr, 0);
  close(output_);
}

// It is left unreaped, so that its group's number cannot pass to another.
std::optional<int> LineProcess::wait_for_end(double seconds) const {
  for (const auto deadline = after_seconds(seconds); std::chrono::steady_clock::now() < deadline;) {
    siginfo_t info{};
    if (waitid(P_PID, static_cast<id_t>(process_), &info, WEXITED | WNOHANG | WNOWAIT) != 0) break;
    if (info.si_pid != 0) return info.si_code == CLD_EXITED ? info.si_status : -info.si_status;
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
  return std::nullopt;
}

void LineProcess::report_end() {
  const std::optional<int> status = wait_for_end(kSecondsToEnd);
  if (!status) throw RunError("closed its input or its output; keep both open");
  if (*status < 0) throw RunError("was killed by signal {} ({}); see its own messages", -*status, strsignal(-*status));
  const char* remedy = "see its own messages";
  if (*status == 0) remedy = "it is started once, so it must go on reading lines until there are no more";
  if (*status == 126) remedy = "make it executable with chmod +x, or put its interpreter before it";
  if (*status == 127) remedy = "a program was not found, and paths start at the config's folder";
  throw RunError("exited with status {}; {}", *status, remedy);
}

bool LineProcess::read_some() {
  std::array<char, kLongestReply> block{};
  const ssize_t count = read(output_, block.data(), block.size());
  if (count > 0) printed_.append(block.data(), static_cast<size_t>(count));
  return count > 0 || (count < 0 && (errno == EAGAIN || errno == EINTR));
}

std::optional<std::string> LineProcess::ask(std::string_view line, double seconds,
                                            const std::function<bool()>& give_up) {
  const auto refuse_extra = [&] {
    if (printed_.empty()) return;
    throw RunError("printed more than one line for a line, among them {:.80}; send other text to stderr",
                   fmt::format("{:?}", printed_));
  };
  if (std::exchange(asked_, true)) read_some();
  refuse_extra();
  const std::string whole = std::string(line) + '\n';
  std::string_view unsent = whole;
  for (const auto deadline = after_seconds(seconds); !unsent.empty() || printed_.find('\n') == std::string::npos;) {
    if (give_up()) return std::nullopt;
    if (printed_.size() > kLongestReply) return std::exchange(printed_, {});
    if (std::chrono::steady_clock::now() > deadline) {
      throw RunError(
          "gave no answer in {} s; have it flush its output after each line, as jq --unbuffered, sed -u and "
          "mawk -W interactive do, or raise its timeout_seconds",
          seconds);
    }
    std::array<pollfd, 2> waits{{{output_, POLLIN, 0}, {unsent.empty() ? -1 : input_, POLLOUT, 0}}};
    poll(waits.data(), waits.size(), kPollMilliseconds);
    if (waits[0].revents != 0 && !read_some()) report_end();
    if (waits[1].revents == 0) continue;
    const ssize_t count = write(input_, unsent.data(), unsent.size());
    if (count < 0 && errno != EAGAIN && errno != EINTR) report_end();
    if (count > 0) unsent.remove_prefix(static_cast<size_t>(count));
  }
  const size_t end = printed_.find('\n');
  std::string reply = printed_.substr(0, end);
  printed_.erase(0, end + 1);
  if (!printed_.empty()) printed_.insert(0, reply + '\n');
  refuse_extra();
  return reply;
}

}  // namespace finetune
