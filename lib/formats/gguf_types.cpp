#include "formats/gguf_types.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

#include "core/error.hpp"
#include "formats/grid_fit.hpp"

namespace finetune {
namespace {

constexpr float kLargestF16 = 65504;

template <size_t N>
using Bytes = std::array<uint8_t, N>;
template <size_t N>
using Levels = std::array<int, N>;

// `bits` of each level, from its bit `first`, as the formats pack them: `width` consecutive levels take the lowest bits
// of `width` bytes, the next `width` levels take the bits above those, and so on until those bytes are full.
struct BitPlane {
  size_t first;
  size_t bits;
  size_t width;

  size_t byte(size_t index) const { return index / (width * 8 / bits) * width + index % width; }
  size_t shift(size_t index) const { return index / width * bits % 8; }
  int mask() const { return (1 << bits) - 1; }

  void put(std::span<const int> levels, std::span<uint8_t> bytes) const {
    for (size_t i = 0; i < levels.size(); ++i) bytes[byte(i)] |= (levels[i] >> first & mask()) << shift(i);
  }
  int get(std::span<const uint8_t> bytes, size_t index) const {
    return (bytes[byte(index)] >> shift(index) & mask()) << first;
  }
};

// A fit may pass the largest weight a little, and that must not make it infinite.
uint16_t to_scale(float value) { return float_to_f16(std::clamp(value, -kLargestF16, kLargestF16)); }

int nearest_multiple(float wanted, float unit, LevelRange allowed) {
  const float ratio = unit == 0 ? 0 : wanted / unit;
  return static_cast<int>(
      std::lround(std::clamp(ratio, static_cast<float>(allowed.least), static_cast<float>(allowed.most))));
}

template <size_t kGroups>
std::array<GridFit, kGroups> fit_groups(std::span<const float> values, LevelRange levels, Importance importance) {
  const size_t size = values.size() / kGroups;
  std::array<GridFit, kGroups> fits;
  for (size_t group = 0; group < kGroups; ++group)
    fits[group] = GridFit(values.subspan(group * size, size), levels, importance);
  return fits;
}

struct BlockQ80 {
  static constexpr size_t kSize = 32;

  uint16_t step;
  std::array<std::int8_t, kSize> levels;

  void encode(std::span<const float> values) {
    const float exact = std::abs(std::ranges::max(values, {}, [](float value) { return std::abs(value); })) / 127;
    step = float_to_f16(exact);
    // The inverse of a step too small for fp16 may be infinite.
    if (step == 0) return;
    const float inverse = 1 / exact;
    for (size_t i = 0; i < kSize; ++i) levels[i] = static_cast<std::int8_t>(std::round(values[i] * inverse));
  }
  float value(size_t index) const { return f16_to_float(step) * static_cast<float>(levels[index]); }
};

// The levels of Q5_0 and Q5_1.
struct FiveBitLevels {
  static constexpr BitPlane kHigh{4, 1, 1};
  static constexpr BitPlane kLow{0, 4, 16};

  Bytes<4> high;
  Bytes<16> low;

  void put(const GridFit& fit, Grid grid, int zero) {
    Levels<32> levels{};
    fit.round(grid, levels);
    for (int& level : levels) level += zero;
    kHigh.put(levels, high);
    kLow.put(levels, low);
  }
  float get(size_t index) const { return static_cast<float>(kHigh.get(high, index) | kLow.get(low, index)); }
};

struct BlockQ50 {
  static constexpr size_t kSize = 32;

  uint16_t step;
  FiveBitLevels levels;

  void encode(std::span<const float> values) {
    const GridFit fit(values, {-16, 15});
    step = to_scale(fit.centred().step);
    levels.put(fit, {f16_to_float(step)}, 16);
  }
  float value(size_t index) const { return f16_to_float(step) * (levels.get(index) - 16); }
};

struct BlockQ51 {
  static constexpr size_t kSize = 32;

  uint16_t step;
  uint16_t offset;
  FiveBitLevels levels;

  void encode(std::span<const float> values) {
    const GridFit fit(values, {0, 31});
    const Grid wanted = fit.shifted();
    step = to_scale(wanted.step);
    offset = to_scale(wanted.offset);
    levels.put(fit, {f16_to_float(step), f16_to_float(offset)}, 0);
  }
  float value(size_t index) const { return f16_to_float(offset) + f16_to_float(step) * levels.get(index); }
};

// The grids of Q4_K and Q5_K. Each of eight groups has a step and a depth below zero, as 6-bit multiples of two units.
struct GroupGrids {
  static constexpr size_t kGroups = 8;
  static constexpr size_t kGroupSize = 32;
  static constexpr LevelRange kMultiples{0, 63};

  uint16_t step_unit;
  uint16_t depth_unit;
  // The first four groups take the low six bits of bytes 0-3 and 4-7. The others take a nibble of bytes 8-11 each, and
  // the two bits that are left in the former.
  Bytes<12> multiples;

  Grid grid(int steps, int depths) const {
    return {f16_to_float(step_unit) * static_cast<float>(steps),
            -f16_to_float(depth_unit) * static_cast<float>(depths)};
  }

  Grid grid(size_t group) const {
    if (group < 4) return grid(multiples[group] & 63, multiples[group + 4] & 63);
    return grid((multiples[group + 4] & 15) | (multiples[group - 4] >> 6 << 4),
                (multiples[group + 4] >> 4) | (multiples[group] >> 6 << 4));
  }

  void set(size_t group, int steps, int depths) {
    if (group < 4) {
      multiples[group] |= steps;
      multiples[group + 4] |= depths;
      return;
    }
    multiples[group + 4] = static_cast<uint8_t>((steps & 15) | (depths & 15) << 4);
    multiples[group - 4] |= steps >> 4 << 6;
    multiples[group] |= depths >> 4 << 6;
  }

  Levels<kGroups * kGroupSize> encode(std::span<const float> values, int most_level) {
    const auto fits = fit_groups<kGroups>(values, {0, most_level}, Importance::magnitude);
    std::array<Grid, kGroups> wanted;
    for (size_t group = 0; group < kGroups; ++group) wanted[group] = fits[group].shifted();
    const float exact_step = std::ranges::max(wanted, {}, &Grid::step).step / kMultiples.most;
    const float exact_depth = -std::ranges::min(wanted, {}, &Grid::offset).offset / kMultiples.most;
    step_unit = to_scale(exact_step);
    depth_unit = to_scale(exact_depth);
    Levels<kGroups * kGroupSize> levels{};
    for (size_t group = 0; group < kGroups; ++group) {
      set(group, nearest_multiple(wanted[group].step, exact_step, kMultiples),
          nearest_multiple(-wanted[group].offset, exact_depth, kMultiples));
      fits[group].round(grid(group), std::span(levels).subspan(group * kGroupSize));
    }
    return levels;
  }

  float value(size_t index, int level) const {
    const Grid own = grid(index / kGroupSize);
    return own.offset + own.step * static_cast<float>(level);
  }
};

constexpr BitPlane kNibbles{0, 4, 32};

struct BlockQ4K {
  static constexpr size_t kSize = 256;

  GroupGrids grids;
  Bytes<128> low;

  void encode(std::span<const float> values) { kNibbles.put(grids.encode(values, 15), low); }
  float value(size_t index) const { return grids.value(index, kNibbles.get(low, index)); }
};

struct BlockQ5K {
  static constexpr size_t kSize = 256;
  static constexpr BitPlane kHigh{4, 1, 32};

  GroupGrids grids;
  Bytes<32> high;
  Bytes<128> low;

  void encode(std::span<const float> values) {
    const Levels<kSize> levels = grids.encode(values, 31);
    kHigh.put(levels, high);
    kNibbles.put(levels, low);
  }
  float value(size_t index) const { return grids.value(index, kHigh.get(high, index) | kNibbles.get(low, index)); }
};

// Each of sixteen groups has a step, as a signed 8-bit multiple of one unit.
struct BlockQ6K {
  static constexpr size_t kSize = 256;
  static constexpr size_t kGroupSize = 16;
  static constexpr size_t kGroups = kSize / kGroupSize;
  static constexpr LevelRange kLevels{-32, 31};
  static constexpr LevelRange kMultiples{-128, 127};
  static constexpr BitPlane kLow{0, 4, 64};
  static constexpr BitPlane kHigh{4, 2, 32};

  Bytes<128> low;
  Bytes<64> high;
  std::array<std::int8_t, kGroups> multiples;
  uint16_t unit;

  Grid grid(int steps) const { return {f16_to_float(unit) * static_cast<float>(steps)}; }

  void encode(std::span<const float> values) {
    const auto fits = fit_groups<kGroups>(values, kLevels, Importance::square);
    std::array<float, kGroups> wanted{};
    for (size_t group = 0; group < kGroups; ++group) wanted[group] = fits[group].centred().step;
    const float exact_unit = std::ranges::max(wanted, {}, [](float step) { return std::abs(step); }) / kMultiples.least;
    unit = to_scale(exact_unit);
    Levels<kSize> levels{};
    for (size_t group = 0; group < kGroups; ++group) {
      const int steps = nearest_multiple(wanted[group], exact_unit, kMultiples);
      multiples[group] = static_cast<std::int8_t>(steps);
      fits[group].round(grid(steps), std::span(levels).subspan(group * kGroupSize));
    }
    for (int& level : levels) level -= kLevels.least;
    kLow.put(levels, low);
    kHigh.put(levels, high);
  }

  float value(size_t index) const {
    const int level = (kLow.get(low, index) | kHigh.get(high, index)) + kLevels.least;
    return grid(multiples[index / kGroupSize]).step * static_cast<float>(level);
  }
};

static_assert(sizeof(BlockQ80) == 34 && sizeof(BlockQ50) == 22 && sizeof(BlockQ51) == 24);
static_assert(sizeof(BlockQ4K) == 144 && sizeof(BlockQ5K) == 176 && sizeof(BlockQ6K) == 210);

template <class Block>
void encode_blocks(std::span<const float> values, char* bytes) {
#pragma omp parallel for
  for (size_t index = 0; index < values.size() / Block::kSize; ++index) {
    Block block{};
    block.encode(values.subspan(index * Block::kSize, Block::kSize));
    std::memcpy(bytes + index * sizeof block, &block, sizeof block);
  }
}

template <class Block>
void decode_blocks(const char* bytes, std::span<float> values) {
#pragma omp parallel for
  for (size_t index = 0; index < values.size() / Block::kSize; ++index) {
    Block block{};
    std::memcpy(&block, bytes + index * sizeof block, sizeof block);
    for (size_t i = 0; i < Block::kSize; ++i) values[index * Block::kSize + i] = block.value(i);
  }
}

struct Codec {
  GgufType type;
  std::string_view name;
  int64_t block_size;
  int64_t block_bytes;
  void (*encode)(std::span<const float> values, char* bytes);
  void (*decode)(const char* bytes, std::span<float> values);
};

template <class Block>
constexpr Codec quantised(GgufType type, std::string_view name) {
  return {type, name, Block::kSize, sizeof(Block), encode_blocks<Block>, decode_blocks<Block>};
}

template <DType kDType>
constexpr Codec floating(GgufType type, std::string_view name) {
  return {type,
          name,
          1,
          size_of(kDType),
          [](std::span<const float> values, char* bytes) {
            convert(bytes, kDType, values.data(), DType::f32, std::ssize(values));
          },
          [](const char* bytes, std::span<float> values) {
            convert(values.data(), DType::f32, bytes, kDType, std::ssize(values));
          }};
}

const Codec& codec_of(GgufType type) {
  static const std::array codecs = {
      floating<DType::f32>(GgufType::f32, "f32"),    floating<DType::f16>(GgufType::f16, "f16"),
      floating<DType::bf16>(GgufType::bf16, "bf16"), quantised<BlockQ80>(GgufType::q8_0, "q8_0"),
      quantised<BlockQ50>(GgufType::q5_0, "q5_0"),   quantised<BlockQ51>(GgufType::q5_1, "q5_1"),
      quantised<BlockQ4K>(GgufType::q4_k, "q4_k"),   quantised<BlockQ5K>(GgufType::q5_k, "q5_k"),
      quantised<BlockQ6K>(GgufType::q6_k, "q6_k")};
  return *std::ranges::find(codecs, type, &Codec::type);
}

}  // namespace

std::string_view name_of(GgufType type) { return codec_of(type).name; }

int64_t block_size(GgufType type) { return codec_of(type).block_size; }

int64_t stored_bytes(GgufType type, int64_t elements) {
  const Codec& codec = codec_of(type);
  expect(elements % codec.block_size == 0, "a quantised type stores whole blocks");
  return elements / codec.block_size * codec.block_bytes;
}

bool can_hold(GgufType type, float magnitude) {
  if (type == GgufType::f32) return true;
  if (type == GgufType::bf16) return std::isfinite(bf16_to_float(float_to_bf16(magnitude)));
  return std::isfinite(f16_to_float(float_to_f16(type == GgufType::q8_0 ? magnitude / 127 : magnitude)));
}

std::string encode_values(GgufType type, std::span<const float> values) {
  std::string bytes(static_cast<size_t>(stored_bytes(type, std::ssize(values))), '\0');
  codec_of(type).encode(values, bytes.data());
  return bytes;
}

void decode_values(GgufType type, std::string_view bytes, std::span<float> values) {
  expect(std::ssize(bytes) == stored_bytes(type, std::ssize(values)), "the bytes are those of the values");
  codec_of(type).decode(bytes.data(), values);
}

}  // namespace finetune
