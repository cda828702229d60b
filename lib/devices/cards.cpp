#include "devices/cards.hpp"

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <cstdlib>

namespace finetune {
namespace {

struct Card {
  const char* name;
  int compute_capability;
  int multiprocessors;
  int64_t total_mib;    // as CUDA reports it
  int64_t reserve_mib;  // for the context and a margin
  // The maker's peaks. The second is for dense 16-bit GEMMs that sum in fp32.
  double fp32_tflops, half_tflops, memory_gb_per_second;
  double sustained;  // the share of those TFLOPS that its cooling and large GEMMs allow
  int pcie_generation;
  double nvlink_gb_per_second = 0;  // in each direction, on the boards that clouds rent out
};

constexpr std::array<Card, 16> kCards{{{"P100", 60, 56, 16270, 770, 9.3, 9.3, 732, 0.85, 3},
                                       {"V100", 70, 80, 16160, 810, 15.7, 125, 900, 0.7, 3, 50},
                                       {"V100-32GB", 70, 80, 32500, 800, 15.7, 125, 900, 0.7, 3, 50},
                                       {"T4", 75, 40, 15094, 794, 8.1, 65, 320, 0.37, 3},
                                       {"A100", 80, 108, 40330, 830, 19.5, 312, 1555, 0.75, 4, 300},
                                       {"A100-80GB", 80, 108, 81050, 850, 19.5, 312, 2039, 0.75, 4, 300},
                                       {"A10G", 86, 80, 22500, 820, 31.5, 70, 600, 0.85, 4},
                                       {"RTX3060", 86, 28, 11900, 820, 12.7, 25.5, 360, 0.9, 4},
                                       {"RTX3090", 86, 82, 24100, 820, 35.6, 71, 936, 0.9, 4},
                                       {"L4", 89, 58, 22470, 820, 30.3, 121, 300, 0.48, 4},
                                       {"L40S", 89, 142, 45370, 900, 91.6, 362, 864, 0.55, 4},
                                       {"RTX4090", 89, 128, 24080, 900, 82.6, 165, 1008, 0.9, 4},
                                       {"H100", 90, 132, 81000, 900, 67, 989, 3350, 0.7, 5, 450},
                                       {"H200", 90, 132, 143100, 900, 67, 989, 4800, 0.7, 5, 450},
                                       {"B200", 100, 148, 182600, 1000, 75, 2250, 7700, 0.6, 5, 900},
                                       {"RTX5090", 120, 170, 32100, 1000, 104.8, 209.5, 1792, 0.9, 5}}};

// A card that is known only by its size is taken for an Ampere. With ECC on, CUDA sees this share of what it is sold
// as.
constexpr int kUnnamedCapability = 86;
constexpr double kVisibleShare = 0.915;
constexpr int kMaxGigabytes = 1024;

constexpr double kSustainedBandwidth = 0.8;
constexpr double kOutputsInTile = 64 * 128;
constexpr double kPcie3Bytes = 12e9;
// Without NVLink, what ranks send each other usually goes through the host's RAM.
constexpr double kPeerShareOfPcie = 0.5;
// Attention's share of the rate of the GEMMs that use the same units. mma.sync reaches less of Hopper's and its heirs'.
constexpr double kAttentionShare = 0.35;
constexpr double kAttentionShareFromHopper = 0.2;

// "RTX 4090", "rtx-4090" and "4090" are one name.
std::string plain(std::string_view name) {
  std::string letters;
  for (const unsigned char letter : name) {
    if (letter != ' ' && letter != '-' && letter != '_') letters += static_cast<char>(std::tolower(letter));
  }
  return letters.starts_with("rtx") ? letters.substr(3) : letters;
}

const Card& most_like(const DeviceInfo& device) {
  return *std::ranges::min_element(kCards, {}, [&](const Card& card) {
    return std::pair(std::abs(card.compute_capability - device.compute_capability),
                     std::abs(card.total_mib * kMiB - device.total_bytes));
  });
}

// A modest core. `plan` measures the real ones for the time that it shows.
Rates cpu_rates(const DeviceInfo& cpu, DType precision) {
  const double flops = 75e9 * cpu.threads;
  const bool native_bf16 = cpu.bf16_instructions && precision == DType::bf16;
  return {.gemm_flops = native_bf16 ? 4 * flops : flops,
          .attention_flops = flops / 3,
          .delta_rule_flops = flops / 3,
          .memory_bytes = 20e9,
          .host_link_bytes = 10e9,
          .peer_link_bytes = 3e9,
          .seconds_per_call = 5e-6,
          // So fast a GEMM also spends a good part of a small micro-batch on packing the weights.
          .idle_outputs = native_bf16 ? 4 * kOutputsInTile * cpu.threads : 0};
}

}  // namespace

std::optional<DeviceInfo> card_named(std::string_view name) {
  const std::string wanted = plain(name);
  for (const Card& card : kCards) {
    if (plain(card.name) != wanted) continue;
    return DeviceInfo{.kind = DeviceKind::cuda,
                      .name = card.name,
                      .total_bytes = card.total_mib * kMiB,
                      .compute_capability = card.compute_capability,
                      .multiprocessors = card.multiprocessors};
  }
  int gigabytes = 0;
  const std::string_view unit = std::from_chars(wanted.data(), wanted.data() + wanted.size(), gigabytes).ptr;
  if (unit != "gb" || gigabytes < 2 || gigabytes > kMaxGigabytes) return std::nullopt;
  return DeviceInfo{.kind = DeviceKind::cuda,
                    .name = std::to_string(gigabytes) + " GB card",
                    .total_bytes = static_cast<int64_t>(kVisibleShare * gigabytes * kKiB) * kMiB,
                    .compute_capability = kUnnamedCapability};
}

std::string card_names() {
  std::string names;
  for (const Card& card : kCards) names += (names.empty() ? "" : ", ") + std::string(card.name);
  return names;
}

int64_t capacity_of_named(const DeviceInfo& card) { return card.total_bytes - most_like(card).reserve_mib * kMiB; }

std::string_view nearest_card(const DeviceInfo& card) { return most_like(card).name; }

Rates rates_of(const DeviceInfo& device, DType precision) {
  if (device.kind == DeviceKind::cpu) return cpu_rates(device, precision);
  const Card& card = most_like(device);
  const double size =
      device.multiprocessors > 0 ? static_cast<double>(device.multiprocessors) / card.multiprocessors : 1;
  const double fp32_flops = 1e12 * size * card.sustained * card.fp32_tflops;
  const double gemm_flops = precision == DType::f32 ? fp32_flops : fp32_flops * card.half_tflops / card.fp32_tflops;
  // Our attention has no use for Volta's tensor cores.
  const bool on_tensor_cores = precision != DType::f32 && card.compute_capability >= 75;
  const bool like_hopper = card.compute_capability == 90 || card.compute_capability == 100;
  const double pcie_bytes = kPcie3Bytes * (1 << (card.pcie_generation - 3));
  return {
      .gemm_flops = gemm_flops,
      .attention_flops = on_tensor_cores ? gemm_flops * (like_hopper ? kAttentionShareFromHopper : kAttentionShare)
                                         : fp32_flops * kAttentionShare,
      .delta_rule_flops = fp32_flops * kAttentionShare,
      .memory_bytes = 1e9 * size * kSustainedBandwidth * card.memory_gb_per_second,
      .host_link_bytes = pcie_bytes,
      .peer_link_bytes = std::max(kPeerShareOfPcie * pcie_bytes, 1e9 * kSustainedBandwidth * card.nvlink_gb_per_second),
      .seconds_per_call = 5e-6,
      .idle_outputs = size * card.multiprocessors * kOutputsInTile / 2};
}

}  // namespace finetune
