// Ends a rank that has stopped making progress. A stuck collective can block any later call into CUDA, NCCL or MPI,
// an abort included, so the deadline is kept by another thread, which ends the process.
#pragma once

#include <atomic>
#include <chrono>
#include <functional>
#include <thread>

#include "core/error.hpp"

namespace finetune {

class Watchdog {
 public:
  // Calls `end`, which does not return, with `overdue` if `seconds` pass with no heartbeat, or with the error that the
  // periodic `check` throws.
  Watchdog(double seconds, Error overdue, std::function<void()> check, std::function<void(const Error&)> end);

  void heartbeat();

 private:
  using Clock = std::chrono::steady_clock;

  void watch(const std::stop_token& stop);

  std::chrono::duration<double> patience_;
  Error overdue_;
  std::function<void()> check_;
  std::function<void(const Error&)> end_;
  std::atomic<Clock::time_point> last_heartbeat_ = Clock::now();
  std::jthread thread_;
};

}  // namespace finetune
