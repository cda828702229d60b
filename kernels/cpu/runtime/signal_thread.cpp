#include "cpu/runtime/signal_thread.hpp"

#include <pthread.h>
#include <unistd.h>

#include <csignal>
#include <mutex>
#include <system_error>
#include <thread>

#include "core/error.hpp"

namespace finetune::cpu {
namespace {

void start_idle_thread() {
  try {
    std::thread idle([] {
      for (;;) pause();
    });
    pthread_setname_np(idle.native_handle(), "signals");
    idle.detach();
  } catch (const std::system_error& error) {
    throw RunError("cannot start a thread: {}; raise `ulimit -u` or the container's limit on processes", error.what());
  }
}

}  // namespace

void divert_signals_to_idle_thread() {
  // First, so that it does not inherit the mask below.
  static std::once_flag started;
  std::call_once(started, start_idle_thread);

  sigset_t from_outside;
  sigfillset(&from_outside);
  // A thread brings these on itself, and no other can take them.
  for (const int own :
       {SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGPIPE, SIGSEGV, SIGSYS, SIGTRAP, SIGTTIN, SIGTTOU, SIGXFSZ}) {
    sigdelset(&from_outside, own);
  }
  expect(pthread_sigmask(SIG_BLOCK, &from_outside, nullptr) == 0, "signals can be blocked");
}

}  // namespace finetune::cpu
