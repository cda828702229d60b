// What the flags that describe a machine come to.
#include <algorithm>

#include "commands.hpp"
#include "core/host.hpp"

namespace finetune {

Hardware MachineOptions::hardware(const DeviceRequest& request) const {
  Hardware chosen = gpus.empty() ? present_hardware(request) : named_hardware(gpus);
  if (host_gib) chosen.host_capacity = static_cast<int64_t>(*host_gib * kGiB);
  if (chosen.device_is_in_ram() && (host_gib || !chosen.integrated)) chosen.device_capacity = chosen.host_capacity;
  return chosen;
}

ArenaSizes DeviceOptions::room_on(Backend& device) const {
  const auto at_most = [](std::optional<double> gib, int64_t bytes) {
    return gib ? std::min(bytes, static_cast<int64_t>(*gib * kGiB)) : bytes;
  };
  const DeviceInfo& info = device.info();
  const bool in_ram = info.kind == DeviceKind::cpu || is_integrated(device);
  const int64_t host = in_ram ? 0 : at_most(host_gib, host_memory().available_bytes) - process_bytes(info);
  return {std::max<int64_t>(at_most(limit_gib, capacity_of(device)) - workspace_bytes(info), 0),
          std::max<int64_t>(host, 0)};
}

}  // namespace finetune
