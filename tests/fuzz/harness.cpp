// The entry points of libFuzzer. Its own time limits go by the clock, which means little on a busy machine, so these
// count CPU time.
#include "harness.hpp"

#include <unistd.h>

#include <fmt/ranges.h>
#include <sys/time.h>

#include <csignal>
#include <cstdlib>
#include <ctime>

#include "core/error.hpp"
#include "core/log.hpp"

namespace finetune::fuzz {
namespace {

constexpr std::string_view kBetweenParts = "\n--part--\n";
constexpr time_t kMaxSecondsForInput = 60;

double seconds_to_run = 0;

void start() {
  log::set_least_level(log::Level::error);
  if (const char* seconds = std::getenv("FUZZ_CPU_SECONDS")) seconds_to_run = std::strtod(seconds, nullptr);
  if (const char* corpus = std::getenv("FUZZ_CORPUS")) {
    int number = 0;
    for (const std::string& seed : seeds()) write_file_atomically(fmt::format("{}/seed-{}", corpus, ++number), seed);
  }
  // libFuzzer saves the input that ends in an abort.
  std::signal(SIGPROF, [](int) { std::abort(); });
}

void try_input(std::string_view input) {
  const itimerval limit{.it_value = {.tv_sec = kMaxSecondsForInput}};
  expect(setitimer(ITIMER_PROF, &limit, nullptr) == 0, "a timer can be set");
  for (const fs::directory_entry& entry : fs::directory_iterator(scratch())) fs::remove_all(entry.path());
  try {
    read(input);
  } catch (const InputError& refusal) {
    expect(*refusal.what() != '\0', "a refusal gives its reason");
  }
  // At this signal libFuzzer prints its counts and exits 0.
  // To the process, because the CPU back end blocks signals on the thread that opens it.
  if (seconds_to_run > 0 && static_cast<double>(std::clock()) > seconds_to_run * CLOCKS_PER_SEC)
    kill(getpid(), SIGUSR1);
}

}  // namespace

const fs::path& scratch() {
  static const fs::path folder = [] {
    fs::create_directories("fuzz-scratch");
    return fs::absolute("fuzz-scratch");
  }();
  return folder;
}

fs::path put(const std::string& name, std::string_view contents) {
  File(scratch() / name, File::Mode::truncate).append(contents);
  return scratch() / name;
}

std::string join_parts(const std::vector<std::string>& parts) {
  return fmt::format("{}", fmt::join(parts, kBetweenParts));
}

std::vector<std::string_view> split_parts(std::string_view input) {
  std::vector<std::string_view> parts;
  for (size_t end = 0; (end = input.find(kBetweenParts)) != std::string_view::npos;) {
    parts.push_back(input.substr(0, end));
    input.remove_prefix(end + kBetweenParts.size());
  }
  parts.push_back(input);
  return parts;
}

}  // namespace finetune::fuzz

extern "C" int LLVMFuzzerInitialize(int*, char***) {
  finetune::fuzz::start();
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  finetune::fuzz::try_input({reinterpret_cast<const char*>(data), size});
  return 0;
}
