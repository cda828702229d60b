#include "devices/hardware.hpp"

#include <fmt/ranges.h>
#include <strings.h>

#include <algorithm>
#include <array>
#include <charconv>

#include "core/error.hpp"
#include "core/host.hpp"

namespace finetune {
namespace {

struct Card {
  const char* name;
  int compute_capability;
  int64_t total_mib;     // as CUDA reports it
  int64_t capacity_mib;  // less the context and a margin
};

constexpr std::array<Card, 8> kCards{{{"P100", 60, 16270, 15500},
                                      {"V100", 70, 16160, 15350},
                                      {"V100-32GB", 70, 32500, 31700},
                                      {"T4", 75, 15094, 14300},
                                      {"A100", 80, 40330, 39500},
                                      {"A100-80GB", 80, 81050, 80200},
                                      {"L4", 89, 22470, 21650},
                                      {"H100", 90, 81000, 80100}}};

constexpr int kMaxCards = 1024;

Hardware on_one_host(DeviceInfo device, int ranks, int64_t capacity) {
  return {std::move(device), ranks, ranks, capacity - (ranks > 1 ? kNcclAllowance : 0), host_memory().available_bytes};
}

}  // namespace

Hardware named_hardware(const std::string& cards) {
  int count = 1;
  const char* name = std::from_chars(cards.data(), cards.data() + cards.size(), count).ptr;
  if (name != cards.data() && (*name == 'x' || *name == 'X')) ++name;
  std::vector<std::string> known;
  for (const Card& card : kCards) {
    if (strcasecmp(name, card.name) == 0 && count >= 1 && count <= kMaxCards) {
      const DeviceInfo device{DeviceKind::cuda, card.name, card.total_mib * kMiB, card.compute_capability};
      return on_one_host(device, count, card.capacity_mib * kMiB);
    }
    known.emplace_back(card.name);
  }
  throw InputError("--gpus {}: write a count and a card, such as 2xT4. The cards known by name are {}", cards,
                   fmt::join(known, ", "));
}

Hardware present_hardware(const DeviceRequest& request) {
  const std::vector<ChosenDevice> devices = choose_devices(request);
  DeviceInfo oldest = devices.front().info;
  int64_t capacity = INT64_MAX;
  bool integrated = false;
  for (const ChosenDevice& device : devices) {
    if (device.info.compute_capability < oldest.compute_capability) oldest = device.info;
    const std::unique_ptr<Backend> opened = open_device(device);
    capacity = std::min(capacity, capacity_of(*opened));
    integrated = integrated || is_integrated(*opened);
  }
  Hardware hardware = on_one_host(oldest, narrow<int>(devices.size()), capacity);
  hardware.integrated = integrated;
  return hardware;
}

}  // namespace finetune
