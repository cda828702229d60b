#include "devices/hardware.hpp"

#include <algorithm>
#include <charconv>

#include "core/error.hpp"
#include "core/host.hpp"
#include "devices/cards.hpp"

namespace finetune {
namespace {

constexpr int kMaxCards = 1024;

Hardware on_one_host(DeviceInfo device, int ranks, int64_t capacity) {
  return {std::move(device), ranks, ranks, capacity - (ranks > 1 ? kNcclAllowance : 0), host_memory().available_bytes};
}

}  // namespace

Hardware named_hardware(const std::string& cards) {
  int count = 1;
  const char* name = std::from_chars(cards.data(), cards.data() + cards.size(), count).ptr;
  if (name != cards.data() && (*name == 'x' || *name == 'X')) {
    ++name;
  } else {
    // A name such as 4090 or 24GB starts with digits of its own.
    count = 1;
    name = cards.data();
  }
  const std::optional<DeviceInfo> card = card_named(name);
  if (card && count >= 1 && count <= kMaxCards) return on_one_host(*card, count, capacity_of_named(*card));
  throw InputError(
      "--gpus {}: write a count and a card, such as 2xT4, or for any other card its memory, such as 2x24GB. "
      "The cards known by name are {}",
      cards, card_names());
}

Hardware present_hardware(const DeviceRequest& request) {
  const std::vector<ChosenDevice> devices = choose_devices(request);
  DeviceInfo oldest = devices.front().info;
  int64_t capacity = INT64_MAX;
  bool integrated = false;
  for (const ChosenDevice& device : devices) {
    if (device.info.compute_capability < oldest.compute_capability) oldest.name = device.info.name;
    oldest.compute_capability = std::min(oldest.compute_capability, device.info.compute_capability);
    oldest.total_bytes = std::min(oldest.total_bytes, device.info.total_bytes);
    oldest.multiprocessors = std::min(oldest.multiprocessors, device.info.multiprocessors);
    const std::unique_ptr<Backend> opened = open_device(device);
    capacity = std::min(capacity, capacity_of(*opened));
    integrated = integrated || is_integrated(*opened);
  }
  Hardware hardware = on_one_host(oldest, narrow<int>(devices.size()), capacity);
  hardware.integrated = integrated;
  return hardware;
}

}  // namespace finetune
