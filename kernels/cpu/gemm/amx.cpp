// A task owns a block of the output. It packs its operands into tiles, a stretch of the depth at a time, and all of
// that stays in the second-level cache. Each sum runs in order of depth, so the threads change no bit.
#include "cpu/gemm/amx.hpp"

#include "core/error.hpp"

#ifdef __x86_64__

#include <immintrin.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>

#include "cpu/gemm/onednn.hpp"
#include "cpu/runtime/tiles.hpp"

#define FINETUNE_AMX __attribute__((target("avx512f,avx512bw,avx512vl,avx512bf16,amx-tile,amx-bf16")))

// AMX has no portable form.
// NOLINTBEGIN(portability-simd-intrinsics,modernize-avoid-c-arrays)
namespace finetune::cpu {
namespace {

// A tile is 16 rows of 16 words. A word is a sum, or two bf16 values that are neighbours in depth.
constexpr int64_t kSide = 16;
constexpr int64_t kTileWords = kSide * kSide;
constexpr int64_t kRowBytes = 64;
// Two by two tiles of sums use all eight registers. A panel is as wide as they are, and a step is as deep as a tile.
constexpr int64_t kPanel = 2 * kSide;
constexpr int64_t kStep = 2 * kSide;
constexpr int64_t kStepWords = 2 * kTileWords;
constexpr int64_t kBlock = 384;
constexpr int64_t kBlockDepth = 512;
static_assert(kBlock * (kBlock + kBlockDepth) <= Tiles::kFloats);

struct alignas(64) TileConfig {
  uint8_t palette = 1;
  std::array<uint8_t, 15> reserved{};
  std::array<uint16_t, 16> row_bytes{64, 64, 64, 64, 64, 64, 64, 64};
  std::array<uint8_t, 16> rows{16, 16, 16, 16, 16, 16, 16, 16};
};
constexpr TileConfig kTileConfig;

using Rows = __m512i[kSide];

// The first `count` of 32 lanes.
uint32_t lanes_below(int64_t count) { return count >= 32 ? ~0U : (1U << std::max<int64_t>(count, 0)) - 1; }

// Runs are too short for the processor to fetch ahead by itself. A prefetch past the matrix is harmless.
inline void fetch_ahead(const Tensor& matrix, int64_t row, int64_t col) {
  const auto offset = static_cast<uintptr_t>((row * matrix.stride + col) * size_of(matrix.dtype));
  __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(matrix.data) + offset), 0, 2);
}

// 32 values, with zeros beyond the matrix.
FINETUNE_AMX inline __m512i load_run(const Tensor& matrix, int64_t row, int64_t col) {
  if (row >= matrix.rows) return _mm512_setzero_si512();
  return _mm512_maskz_loadu_epi16(lanes_below(matrix.cols - col),
                                  static_cast<const uint16_t*>(matrix.data) + row * matrix.stride + col);
}

// Four perfect shuffles of the rows transpose them.
FINETUNE_AMX inline void store_tile(float* tile, Rows& rows, bool transposed) {
  const __m512i low = _mm512_setr_epi32(0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
  const __m512i high = _mm512_add_epi32(low, _mm512_set1_epi32(8));
  if (transposed) {
#pragma GCC unroll 4
    for (int round = 0; round < 4; ++round) {
      Rows mixed;
#pragma GCC unroll 8
      for (int64_t i = 0; i < kSide / 2; ++i) {
        mixed[2 * i] = _mm512_permutex2var_epi32(rows[i], low, rows[i + kSide / 2]);
        mixed[2 * i + 1] = _mm512_permutex2var_epi32(rows[i], high, rows[i + kSide / 2]);
      }
#pragma GCC unroll 16
      for (int64_t i = 0; i < kSide; ++i) rows[i] = mixed[i];
    }
  }
#pragma GCC unroll 16
  for (int64_t i = 0; i < kSide; ++i) _mm512_store_si512(tile + i * kSide, rows[i]);
}

// The left operand's tiles have a row for each row of the output, and the right one's have a row for each pair in
// depth.
enum class Side { left, right };

// Both packers write panel after panel, each as its steps' two tiles. This one's rows run along the depth.
FINETUNE_AMX void pack_along_depth(float* packed, const Tensor matrix, Side side) {
  const int64_t steps = ceil_div(matrix.cols, kStep);
  for (int64_t first = 0; first < round_up(matrix.rows, kPanel); first += kSide) {
    float* tiles = packed + first / kPanel * steps * kStepWords + first / kSide % 2 * kTileWords;
    for (int64_t step = 0; step < steps; ++step) {
      Rows rows;
#pragma GCC unroll 16
      for (int64_t i = 0; i < kSide; ++i) {
        rows[i] = load_run(matrix, first + i, step * kStep);
        fetch_ahead(matrix, first + i + kSide, step * kStep);
      }
      store_tile(tiles + step * kStepWords, rows, side == Side::right);
    }
  }
}

// This one has a row for each place in depth.
FINETUNE_AMX void pack_across_depth(float* packed, const Tensor matrix, Side side) {
  const int64_t steps = ceil_div(matrix.rows, kStep);
  const __m512i counting = _mm512_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15);
  // Word i takes value i of both rows.
  const __m512i pairing =
      _mm512_add_epi32(_mm512_mullo_epi32(counting, _mm512_set1_epi32(0x10001)), _mm512_set1_epi32(32 << 16));
  for (int64_t step = 0; step < steps; ++step) {
    for (int64_t first = 0; first < round_up(matrix.cols, kPanel); first += kSide) {
      const int64_t half = first / kSide % 2;
      const __m512i chosen = _mm512_add_epi16(pairing, _mm512_set1_epi16(static_cast<int16_t>(half * kSide)));
      const int64_t col = first - half * kSide;
      Rows rows;
#pragma GCC unroll 16
      for (int64_t i = 0; i < kSide; ++i) {
        const int64_t row = step * kStep + 2 * i;
        rows[i] = _mm512_permutex2var_epi16(load_run(matrix, row, col), chosen, load_run(matrix, row + 1, col));
        fetch_ahead(matrix, row + half + kStep, col);
      }
      store_tile(packed + (first / kPanel * steps + step) * kStepWords + half * kTileWords, rows, side == Side::left);
    }
  }
}

// A part of one operand: `count` of the output's rows or columns from `first`, and a stretch of the depth from `inner`.
void pack(float* packed, Tensor matrix, bool along_depth, Side side, int64_t first, int64_t count, int64_t inner,
          int64_t depth) {
  if (along_depth) return pack_along_depth(packed, matrix.slice_rows(first, count).slice_cols(inner, depth), side);
  pack_across_depth(packed, matrix.slice_rows(inner, depth).slice_cols(first, count), side);
}

// `sums` is a dense square as wide as a panel. Meanwhile `wanted`, a square of the output, is fetched.
FINETUNE_AMX void multiply_panels(float* sums, const float* left, const float* right, int64_t steps, bool resumes,
                                  const Tensor wanted) {
  constexpr int64_t kStride = kPanel * sizeof(float);
  const int64_t rows_in_step = ceil_div(kPanel, steps);
  float* lower = sums + kSide * kPanel;
  // GCC does not know that tile loads and stores touch memory.
  std::atomic_signal_fence(std::memory_order_seq_cst);
  if (resumes) {
    _tile_loadd(0, sums, kStride);
    _tile_loadd(1, sums + kSide, kStride);
    _tile_loadd(2, lower, kStride);
    _tile_loadd(3, lower + kSide, kStride);
  } else {
    _tile_zero(0);
    _tile_zero(1);
    _tile_zero(2);
    _tile_zero(3);
  }
  // The left panel is used again at once, so the right one is kept out of the first-level cache.
  for (int64_t step = 0; step < steps; ++step, left += kStepWords, right += kStepWords) {
    _tile_loadd(4, left, kRowBytes);
    _tile_stream_loadd(6, right, kRowBytes);
    _tile_dpbf16ps(0, 4, 6);
    _tile_stream_loadd(7, right + kTileWords, kRowBytes);
    _tile_dpbf16ps(1, 4, 7);
    _tile_loadd(5, left + kTileWords, kRowBytes);
    _tile_dpbf16ps(2, 5, 6);
    _tile_dpbf16ps(3, 5, 7);
    for (int64_t row = step * rows_in_step; row < std::min(wanted.rows, (step + 1) * rows_in_step); ++row) {
      fetch_ahead(wanted, row, 0);
      fetch_ahead(wanted, row, kSide);
    }
  }
  _tile_stored(0, sums, kStride);
  _tile_stored(1, sums + kSide, kStride);
  _tile_stored(2, lower, kStride);
  _tile_stored(3, lower + kSide, kStride);
  std::atomic_signal_fence(std::memory_order_seq_cst);
}

// out = scale * sums + bias + base, for a row of panels' squares.
FINETUNE_AMX void finish_rows(const Tensor out, const float* sums, float scale, const float* bias, const Tensor base) {
  for (int64_t row = 0; row < out.rows; ++row) {
    void* to = out.at(row);
    const void* from = base ? base.at(row) : nullptr;
    for (int64_t col = 0; col < out.cols; col += kSide) {
      const auto lanes = static_cast<__mmask16>(lanes_below(out.cols - col));
      __m512 values = _mm512_load_ps(sums + (col / kPanel * kPanel + row) * kPanel + col % kPanel) * scale;
      if (bias != nullptr) values += _mm512_maskz_loadu_ps(lanes, bias + col);
      if (out.dtype == DType::f32) {
        if (from != nullptr) values += _mm512_maskz_loadu_ps(lanes, static_cast<const float*>(from) + col);
        _mm512_mask_storeu_ps(static_cast<float*>(to) + col, lanes, values);
        continue;
      }
      if (from != nullptr) {
        const __m256i narrow = _mm256_maskz_loadu_epi16(lanes, static_cast<const uint16_t*>(from) + col);
        values += _mm512_castsi512_ps(_mm512_maskz_slli_epi32(lanes, _mm512_maskz_cvtepu16_epi32(lanes, narrow), 16));
      }
      _mm256_mask_storeu_epi16(static_cast<uint16_t*>(to) + col, lanes,
                               reinterpret_cast<__m256i>(_mm512_cvtneps_pbh(values)));
    }
  }
}

struct Block {
  int64_t row, rows, col, cols;
};

FINETUNE_AMX void multiply_block(Tensor out, Tensor a, Tensor b, const GemmArgs& args, Block block, Tiles tiles) {
  const int64_t whole_depth = args.transpose_a ? a.rows : a.cols;
  const int64_t stretch = round_up(ceil_div(whole_depth, ceil_div(whole_depth, kBlockDepth)), kStep);
  const int64_t padded_cols = round_up(block.cols, kPanel);
  float* left = tiles.take(round_up(block.rows, kPanel), stretch / 2).row<float>();
  float* right = tiles.take(padded_cols, stretch / 2).row<float>();
  float* all_sums = tiles.take(round_up(block.rows, kPanel), padded_cols).row<float>();
  const float* bias = args.bias ? args.bias.row<float>() + block.col : nullptr;
  const Tensor base = args.write == Write::add ? out : args.residual;

  _tile_loadconfig(&kTileConfig);
  for (int64_t inner = 0; inner < whole_depth; inner += stretch) {
    const int64_t depth = std::min(stretch, whole_depth - inner);
    const int64_t steps = ceil_div(depth, kStep);
    pack(left, a, !args.transpose_a, Side::left, block.row, block.rows, inner, depth);
    pack(right, b, args.transpose_b, Side::right, block.col, block.cols, inner, depth);
    for (int64_t row = 0; row < block.rows; row += kPanel) {
      float* sums = all_sums + (stretch < whole_depth ? row * padded_cols : 0);
      const auto part_of = [&](Tensor matrix) {
        return matrix.slice_rows(block.row + row, std::min(kPanel, block.rows - row)).slice_cols(block.col, block.cols);
      };
      const bool finishes = inner + depth == whole_depth;
      const Tensor target = part_of(out);
      for (int64_t col = 0; col < block.cols; col += kPanel) {
        multiply_panels(sums + col * kPanel, left + row * steps * kSide, right + col * steps * kSide, steps, inner > 0,
                        finishes ? target.slice_cols(col, 1) : Tensor{});
      }
      if (finishes) finish_rows(target, sums, args.scale, bias, base ? part_of(base) : Tensor{});
    }
  }
  _tile_release();
}

}  // namespace

bool has_amx() {
  constexpr int kRequestPermission = 0x1023;  // ARCH_REQ_XCOMP_PERM, which older headers lack
  constexpr int kTileData = 18;
  static const bool granted = onednn_may_use_amx() && syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
  return granted;
}

void amx_matmul(Tensor out, Tensor a, Tensor b, const GemmArgs& args, int threads, void* workspace) {
  int64_t down = ceil_div(out.rows, kBlock);
  int64_t across = ceil_div(out.cols, kBlock);
  // Smaller blocks pack more, so they are cut only until the threads have equal shares.
  while (down * across % threads != 0 && down * across < int64_t{4} * threads) {
    ++(out.rows / down > out.cols / across ? down : across);
  }
  const int64_t rows = round_up(ceil_div(out.rows, down), kPanel);
  const int64_t cols = round_up(ceil_div(out.cols, across), kPanel);
  down = ceil_div(out.rows, rows);
  for_each_task(down * ceil_div(out.cols, cols), workspace, [&](int64_t task, Tiles tiles) {
    const int64_t row = task % down * rows;
    const int64_t col = task / down * cols;
    multiply_block(out, a, b, args, {row, std::min(rows, out.rows - row), col, std::min(cols, out.cols - col)}, tiles);
  });
}

}  // namespace finetune::cpu
// NOLINTEND(portability-simd-intrinsics,modernize-avoid-c-arrays)

#else

namespace finetune::cpu {

bool has_amx() { return false; }

void amx_matmul(Tensor, Tensor, Tensor, const GemmArgs&, int, void*) { expect(false, "only x86 has AMX"); }

}  // namespace finetune::cpu

#endif
