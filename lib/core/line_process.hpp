// A child process that is given a line and answers with a line.
#pragma once

#include <sys/types.h>

#include <functional>
#include <optional>
#include <vector>

#include "core/file.hpp"

namespace finetune {

// It has a process group of its own, so a Ctrl-C that is meant for this program does not end it. Its errors go where
// ours do.
class LineProcess {
 public:
  // Starts a program with its arguments, in `folder`.
  LineProcess(const std::vector<std::string>& words, const fs::path& folder);
  LineProcess(const LineProcess&) = delete;
  LineProcess& operator=(const LineProcess&) = delete;
  // Closes its input, gives it a moment to end by itself, and then kills its group.
  ~LineProcess();

  // Neither line has its newline. Nothing if `give_up` returned true meanwhile. If the process ends, takes more than
  // `seconds`, or prints more than one line, this is a RunError whose message goes on from "the command".
  std::optional<std::string> ask(std::string_view line, double seconds, const std::function<bool()>& give_up);

 private:
  // Returns false at the end of its output.
  bool read_some();
  [[noreturn]] void report_end();
  // Waits that long at most, and gives its exit status, or minus the signal that ended it.
  std::optional<int> wait_for_end(double seconds) const;

  pid_t process_ = 0;
  int input_ = -1;
  int output_ = -1;
  std::string printed_;
  bool asked_ = false;
};

}  // namespace finetune
