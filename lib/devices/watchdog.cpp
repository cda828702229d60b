#include "devices/watchdog.hpp"

#include <condition_variable>
#include <mutex>

namespace finetune {

Watchdog::Watchdog(double seconds, Error overdue, std::function<void()> check, std::function<void(const Error&)> end)
    : patience_(seconds),
      overdue_(std::move(overdue)),
      check_(std::move(check)),
      end_(std::move(end)),
      thread_([this](const std::stop_token& stop) { watch(stop); }) {}

void Watchdog::heartbeat() { last_heartbeat_ = Clock::now(); }

void Watchdog::watch(const std::stop_token& stop) {
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any sleeper;
  while (!sleeper.wait_for(lock, stop, std::chrono::milliseconds(200), [&] { return stop.stop_requested(); })) {
    try {
      check_();
    } catch (const Error& error) {
      end_(error);
    }
    if (Clock::now() - last_heartbeat_.load() > patience_) end_(overdue_);
  }
}

}  // namespace finetune
