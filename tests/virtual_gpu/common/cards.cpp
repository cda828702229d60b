#include "common/cards.hpp"

#include <array>
#include <string>

#include "common/fault.hpp"

namespace virtual_gpu {

const Card& card_named(std::string_view short_name) {
  static constexpr std::array<Card, 8> kCards{{
      {"K80", "Tesla K80", 37, 11441, 13, 2048, 48, 112, 1536},
      {"P100", "Tesla P100-PCIE-16GB", 60, 16270, 56, 2048, 48, 64, 4096},
      {"V100", "Tesla V100-SXM2-16GB", 70, 16144, 80, 2048, 96, 96, 6144},
      {"T4", "Tesla T4", 75, 15094, 40, 1024, 64, 64, 4096},
      {"A100", "NVIDIA A100-SXM4-40GB", 80, 40326, 108, 2048, 163, 164, 40960},
      {"Orin", "Orin", 87, 62841, 16, 1536, 163, 164, 4096, true},
      {"L4", "NVIDIA L4", 89, 22478, 58, 1536, 99, 100, 49152},
      {"H100", "NVIDIA H100 80GB HBM3", 90, 80995, 132, 2048, 227, 228, 51200},
  }};
  std::string known;
  for (const Card& card : kCards) {
    if (card.short_name == short_name) return card;
    known.append(" ").append(card.short_name);
  }
  fault("unknown card '%s'; the cards are%s", std::string(short_name).c_str(), known.c_str());
}

}  // namespace virtual_gpu
