#include "core/log.hpp"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_color_sinks.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <chrono>
#include <cstdio>
#include <memory>
#include <mutex>

#include "core/control_codes.hpp"

namespace finetune::log {
namespace {

using Clock = std::chrono::steady_clock;

struct Console {
  Console() {
    logger.set_pattern("%^%v%$");
    logger.set_error_handler([](const std::string&) {});
  }

  void erase_live_line() {
    if (live_line) std::fputs("\r\033[K", stderr);
    live_line = false;
  }

  std::mutex mutex;
  spdlog::logger logger{"finetune", std::make_shared<spdlog::sinks::stderr_color_sink_st>()};
  Level least = Level::info;
  bool terminal = isatty(STDERR_FILENO) != 0;
  bool live_line = false;
  Clock::time_point next_progress;
};

Console& console() {
  static Console instance;
  return instance;
}

// A line that wraps could not be replaced by a carriage return.
size_t terminal_columns() {
  winsize size{};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 1 ? size.ws_col - 1U : 79U;
}

}  // namespace

void write(Level level, std::string_view message) {
  Console& out = console();
  const std::scoped_lock lock(out.mutex);
  if (level < out.least) return;
  out.erase_live_line();
  out.next_progress = {};
  // spdlog colours `info` green and leaves `trace` plain.
  out.logger.set_level(spdlog::level::trace);
  const std::string shown = escape_controls(message);
  if (level == Level::info) out.logger.trace("{}", shown);
  if (level == Level::warning) out.logger.warn("warning: {}", shown);
  if (level == Level::error) out.logger.error("error: {}", shown);
}

void set_least_level(Level level) {
  const std::scoped_lock lock(console().mutex);
  console().least = level;
}

void progress(std::string_view line) {
  using namespace std::chrono_literals;
  Console& out = console();
  const std::scoped_lock lock(out.mutex);
  if (out.least > Level::info || Clock::now() < out.next_progress) return;
  out.next_progress = Clock::now() + (out.terminal ? 100ms : 5000ms);
  const std::string shown = escape_controls(line);
  // A log that cannot be written is no reason to stop.
  std::fputs((out.terminal ? "\r" + shown.substr(0, terminal_columns()) + "\033[K" : shown + "\n").c_str(), stderr);
  out.live_line = out.terminal;
}

}  // namespace finetune::log
