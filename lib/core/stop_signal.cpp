#include "core/stop_signal.hpp"

#include <unistd.h>

#include <array>
#include <atomic>
#include <cmath>
#include <csignal>
#include <ctime>

#include "core/log.hpp"

namespace finetune {
namespace {

// `timeout` and some service managers send one signal twice, which is not a person insisting.
constexpr double kMinSecondsBetweenPresses = 0.5;

std::atomic<double> grace = 0;
std::atomic<double> noted_at = 0;
std::atomic<int> noted = 0;
std::atomic<bool> save_asked = false;
static_assert(std::atomic<double>::is_always_lock_free, "a signal handler uses these");

double now() {
  timespec time{};
  clock_gettime(CLOCK_MONOTONIC, &time);
  return static_cast<double>(time.tv_sec) + 1e-9 * static_cast<double>(time.tv_nsec);
}

// Any moment is a clean one, because whatever the program writes appears only once it is whole.
[[noreturn]] void leave(int signal, std::string_view message) {
  [[maybe_unused]] const ssize_t written = write(STDERR_FILENO, message.data(), message.size());
  _exit(128 + signal);
}

extern "C" void exit_now(int signal) { leave(signal, "\nStopped by a signal.\n"); }

extern "C" void grace_is_over(int) {
  leave(noted, "\nStopped by a signal. training.grace_seconds ran out, so the last whole checkpoint stands.\n");
}

extern "C" void note(int signal) {
  if (noted != 0) {
    if (signal == SIGINT && now() - noted_at > kMinSecondsBetweenPresses) exit_now(signal);
    return;
  }
  noted_at = now();
  noted = signal;
  alarm(static_cast<unsigned>(std::ceil(grace)));
}

extern "C" void ask_for_save(int) { save_asked = true; }

constexpr std::array kSaveSignals{SIGHUP, SIGUSR1, SIGUSR2};

}  // namespace

void exit_on_stop_signals() {
  std::signal(SIGINT, exit_now);
  std::signal(SIGTERM, exit_now);
}

void outlive_the_terminal() {
  std::signal(SIGPIPE, SIG_IGN);
  for (const int signal : kSaveSignals) std::signal(signal, SIG_IGN);
}

void note_save_signals() {
  for (const int signal : kSaveSignals) std::signal(signal, ask_for_save);
}

bool take_save_request() { return save_asked.exchange(false); }

void defer_stop_signals(double grace_seconds) {
  if (grace_seconds <= 0) return;
  grace = grace_seconds;
  std::signal(SIGALRM, grace_is_over);
  for (const int signal : {SIGINT, SIGTERM}) {
    if (std::signal(signal, note) == SIG_IGN) std::signal(signal, SIG_IGN);
  }
}

int stop_signal() { return noted; }

double grace_seconds_left() { return noted_at + grace - now(); }

void announce(const Error& error) { log::write(is_stop(error) ? log::Level::info : log::Level::error, error.what()); }

}  // namespace finetune
