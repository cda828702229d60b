// --report and --counters: a line of JSON each as a process that used CUDA ends.
#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>

#include "common/fault.hpp"
#include "device/machine.hpp"

namespace virtual_gpu {
namespace {

std::string joined(const std::vector<std::string>& items) {
  std::string text;
  for (const std::string& item : items) text.append(text.empty() ? "" : ", ").append(item);
  return text;
}

std::string describe(const Device& device) {
  std::vector<std::string> kernels;
  for (const std::string& name : device.kernels) kernels.push_back('"' + name + '"');
  return format(R"({"index": %d, "card": "%s", "peak_bytes": %zu, "allocations": %ld, )"
                R"("allocations_after_first_launch": %ld, "launches": %ld, "kernels": [%s]})",
                device.physical_index, std::string(device.card->short_name).c_str(), device.peak_bytes,
                device.allocations, device.allocations_after_first_launch, device.launches, joined(kernels).c_str());
}

std::string describe(const std::string& kernel, const ptx::Counters& counters) {
  return format(R"("%s": {"tensor_core_flops": %lu, "launches": %lu, "instructions": %lu, "global_bytes": %lu, )"
                R"("global_sectors": %lu, "shared_accesses": %lu, "shared_replays": %lu})",
                kernel.c_str(), counters.tensor_core_flops, counters.launches, counters.instructions,
                counters.global_bytes, counters.global_sectors, counters.shared_accesses, counters.shared_replays);
}

// One write, so that the lines of several processes do not mix.
void append_line(const std::string& path, const std::string& fields) {
  if (path.empty()) return;
  const std::string line = format("{\"pid\": %d, %s}\n", getpid(), fields.c_str());
  const int file = open(path.c_str(), O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0644);
  if (file < 0 || write(file, line.data(), line.size()) != std::ssize(line)) {
    std::perror(("virtual GPU: " + path).c_str());
  }
  if (file >= 0) close(file);
}

// Takes no lock, since a fault ends the process while holding it.
[[gnu::destructor]] void write_report() {
  static std::atomic_flag written;
  const Machine* machine = MachineLock::existing();
  if (machine == nullptr || written.test_and_set()) return;
  std::vector<std::string> devices;
  for (const Device& device : machine->devices) devices.push_back(describe(device));
  append_line(settings().report_path, format(R"("pinned_peak_bytes": %zu, "devices": [%s])", machine->pinned_peak_bytes,
                                             joined(devices).c_str()));
  std::vector<std::string> kernels;
  for (const auto& [name, counters] : machine->kernel_counters) kernels.push_back(describe(name, counters));
  append_line(settings().counters_path, format(R"("host_waits": %ld, "gemms": %ld, "kernels": {%s})",
                                               machine->host_waits, machine->gemms, joined(kernels).c_str()));
}

}  // namespace
}  // namespace virtual_gpu

// Forked workers leave by these, which run no destructors.
extern "C" void _exit(int status) {
  virtual_gpu::write_report();
  for (;;) syscall(SYS_exit_group, status);
}

extern "C" void _Exit(int status) noexcept { _exit(status); }
