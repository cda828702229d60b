#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstring>

#include "commands.hpp"
#include "core/control_codes.hpp"
#include "core/stop_signal.hpp"

namespace finetune {

void print(std::string_view text) {
  // A script gets the very bytes. A terminal would obey some of them.
  const std::string escaped = isatty(STDOUT_FILENO) != 0 ? escape_controls(text) : "";
  if (!escaped.empty()) text = escaped;
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0) {
    throw RunError("cannot write to standard output: {}; check where it is redirected", std::strerror(errno));
  }
}

}  // namespace finetune

int main(int argc, char** argv) {
  // If the shell closed one of these, the next file that we open would take its place and receive the log.
  for (const int standard : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (fcntl(standard, F_GETFD) < 0) open("/dev/null", O_RDONLY);
  }
  finetune::exit_on_stop_signals();
  // A write past `ulimit -f` then fails like any other, with a message.
  std::signal(SIGXFSZ, SIG_IGN);
  try {
    return finetune::parse_arguments(argc, argv)();
  } catch (const std::exception&) {
    const finetune::Error error = finetune::current_error();
    finetune::announce(error);
    return error.exit_status();
  }
}
