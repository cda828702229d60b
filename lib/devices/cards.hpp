// The cards that are known by name, and how fast any device is taken to be.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "backend/device.hpp"
#include "backend/rates.hpp"

namespace finetune {

// From a name such as "T4" or "RTX 4090", or from a size such as "24GB".
std::optional<DeviceInfo> card_named(std::string_view name);
// For messages.
std::string card_names();
// What a run can count on: the card's memory, less the context and a margin.
int64_t capacity_of_named(const DeviceInfo& card);

// The known card that `rates_of` goes by: this one, or the most like it.
std::string_view nearest_card(const DeviceInfo& card);
// These never vary for one device, so neither does the layout that they choose.
Rates rates_of(const DeviceInfo& device, DType precision);

}  // namespace finetune
