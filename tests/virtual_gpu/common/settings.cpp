#include "common/settings.hpp"

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <optional>

#include "common/fault.hpp"

namespace virtual_gpu {
namespace {

std::string_view variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

std::optional<int64_t> parse_number(std::string_view text) {
  int64_t value = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  if (error != std::errc() || end != text.end() || value < 0) return std::nullopt;
  return value;
}

int64_t number_variable(const char* name, int64_t fallback) {
  if (variable(name).empty()) return fallback;
  const auto value = parse_number(variable(name));
  if (!value) fault("%s must be a whole number", name);
  return *value;
}

std::vector<std::string_view> split_at_commas(std::string_view text) {
  std::vector<std::string_view> items;
  while (!text.empty()) {
    items.push_back(text.substr(0, text.find(',')));
    text.remove_prefix(std::min(text.size(), items.back().size() + 1));
  }
  return items;
}

// "2xT4,P100" names three cards.
std::vector<VisibleCard> installed_cards() {
  std::vector<VisibleCard> cards;
  for (std::string_view item : split_at_commas(variable("VIRTUAL_GPU_CARDS"))) {
    int64_t count = 1;
    if (const size_t times = item.find('x'); times != std::string_view::npos) {
      count = parse_number(item.substr(0, times)).value_or(-1);
      if (count < 0) fault("'%s' should look like 2xT4", std::string(item).c_str());
      item.remove_prefix(times + 1);
    }
    while (count-- > 0) cards.push_back({&card_named(item), static_cast<int>(cards.size())});
  }
  return cards;
}

std::vector<VisibleCard> visible_cards() {
  std::vector<VisibleCard> installed = installed_cards();
  if (std::getenv("CUDA_VISIBLE_DEVICES") == nullptr) return installed;
  std::vector<VisibleCard> visible;
  for (const std::string_view item : split_at_commas(variable("CUDA_VISIBLE_DEVICES"))) {
    const auto index = parse_number(item);
    if (!index || *index >= std::ssize(installed)) break;  // CUDA keeps what precedes the first bad entry.
    visible.push_back(installed[*index]);
  }
  return visible;
}

Settings read_settings() {
  Settings read;
  read.cards = visible_cards();
  read.execute = number_variable("VIRTUAL_GPU_NO_EXECUTE", 0) == 0;
  read.slow_checks = number_variable("VIRTUAL_GPU_FAST", 0) == 0;
  read.epilogues = number_variable("VIRTUAL_GPU_NO_EPILOGUES", 0) == 0;
  read.wrong = variable("VIRTUAL_GPU_WRONG");
  read.report_path = variable("VIRTUAL_GPU_REPORT");
  read.counters_path = variable("VIRTUAL_GPU_COUNTERS");
  read.driver_version = static_cast<int>(number_variable("VIRTUAL_GPU_DRIVER", 13000));
  read.failing_allocation = number_variable("VIRTUAL_GPU_FAIL_ALLOCATION", 0);
  read.hanging_collective = number_variable("VIRTUAL_GPU_HANG_COLLECTIVE", 0);
  read.pinned_mib = static_cast<size_t>(number_variable("VIRTUAL_GPU_PINNED_MIB", 0));
  read.peer_to_peer_hangs = number_variable("VIRTUAL_GPU_HANG_P2P", 0) != 0 && variable("NCCL_P2P_DISABLE") != "1";
  read.peer_wait_seconds = number_variable("VIRTUAL_GPU_PEER_WAIT", 600);
  return read;
}

}  // namespace

const Settings& settings() {
  // Never destroyed: static destructors of the program still call CUDA.
  static const Settings& instance = *new Settings(read_settings());
  return instance;
}

}  // namespace virtual_gpu
