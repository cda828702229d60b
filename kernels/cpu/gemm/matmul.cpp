// fp32 GEMMs go straight to oneDNN, and so do bf16 ones on a processor that has AVX512-BF16 but no AMX. Without either,
// 16-bit ones are widened a tile at a time and summed in an fp32 tile, so they round as a GPU's do: once, at the end. A
// single row has loops of its own.
#include "core/error.hpp"
#include "cpu/gemm/amx.hpp"
#include "cpu/gemm/onednn.hpp"
#include "cpu/runtime/chunks.hpp"
#include "cpu/runtime/cpu_backend.hpp"
#include "cpu/runtime/tiles.hpp"
#include "cpu/simd/simd.hpp"

namespace finetune::cpu {
namespace {

constexpr int64_t kTile = 384;
// oneDNN compiles code for each shape of a bf16 GEMM, which a smaller one would not repay.
constexpr int64_t kMinCompiledProducts = 1 << 17;
// oneDNN may sum a 16-bit output in an fp32 copy of its own, which has to fit the plan's allowance for libraries.
constexpr int64_t kMaxNarrowOutputs = 16 * kMiB;

// The tile of op(matrix) whose corner is at (row, col), still in the matrix's own orientation.
Tensor tile_at(Tensor matrix, bool transposed, int64_t row, int64_t col) {
  if (transposed) std::swap(row, col);
  return matrix.slice_rows(row, std::min(kTile, matrix.rows - row)).slice_cols(col, std::min(kTile, matrix.cols - col));
}

void multiply_tile(Tensor out, Tensor a, Tensor b, const GemmArgs& args, int64_t row, int64_t col, Tiles tiles) {
  const Tensor target = tile_at(out, false, row, col);
  const Tensor sums = tiles.take_zeroed(target.rows, target.cols);
  if (args.write == Write::add) copy_tile(sums, target);
  const int64_t depth = args.transpose_a ? a.rows : a.cols;
  for (int64_t inner = 0; inner < depth; inner += kTile) {
    Tiles operands = tiles;
    const Tensor left = operands.widen(tile_at(a, args.transpose_a, row, inner));
    const Tensor right = operands.widen(tile_at(b, args.transpose_b, inner, col));
    gemm(sums, left, right, {args.transpose_a, args.transpose_b, Write::add, {}, args.scale});
  }
  for (int64_t i = 0; args.bias && i < sums.rows; ++i) {
    simd::add_scaled(sums.row<float>(i), sums.row<float>(i), args.bias.row<float>() + col, 1, sums.cols);
  }
  copy_tile(target, sums);
}

// out = scale * sums + bias, or += that, for the columns of `chunk`.
void finish_row(Tensor out, const Chunk& chunk, float* sums, const GemmArgs& args) {
  simd::scale(sums, sums, args.scale, chunk.count);
  if (args.bias) simd::add_scaled(sums, sums, chunk.of(args.bias), 1, chunk.count);
  if (args.write == Write::add) simd::add_scaled(sums, sums, ChunkReader(out, chunk).data(), 1, chunk.count);
  simd::convert(out.at(0, chunk.first), out.dtype, sums, DType::f32, chunk.count);
}

// Each thread reads a run of the matrix's rows from end to end, which is what memory does fastest.
void multiply_row(Tensor out, Tensor row, Tensor b, const GemmArgs& args, int threads, void* workspace) {
  const int64_t tasks = b.elements() < kMinParallelElements ? 1 : threads;
  const auto share_of = [&](int64_t task) { return std::pair(b.rows * task / tasks, b.rows * (task + 1) / tasks); };
  const auto tiles_of = [&](int64_t task) { return Tiles::of_thread(workspace, task); };
  parallel_for(tasks, b.elements(), [&](int64_t task) {
    const auto [first, end] = share_of(task);
    Tiles tiles = tiles_of(task);
    if (!args.transpose_b) {
      float* sums = tiles.take_zeroed(1, out.cols).row<float>();
      return simd::mix_rows(sums, tiles.widen(row).row<float>() + first, b.slice_rows(first, end - first));
    }
    const float* x = tiles.widen(row).row<float>();
    ChunkBuffer sums;
    for (int64_t at = first; at < end; at += kChunk) {
      const Chunk chunk{0, at, std::min(kChunk, end - at)};
      simd::dot_rows(sums.data(), x, b.slice_rows(at, chunk.count));
      finish_row(out, chunk, sums.data(), args);
    }
  });
  if (args.transpose_b) return;
  const auto sums_of = [&](int64_t task) { return tiles_of(task).take(1, out.cols); };
  for_each_chunk_of_row(0, out.cols, [&](const Chunk& chunk) {
    float* sums = chunk.in(sums_of(0));
    for (int64_t task = 1; task < tasks; ++task) simd::add_scaled(sums, sums, chunk.in(sums_of(task)), 1, chunk.count);
    finish_row(out, chunk, sums, args);
  });
}

}  // namespace

void CpuBackend::matmul(Tensor out, Tensor a, Tensor b, const GemmArgs& args) {
  const int64_t depth = args.transpose_a ? a.rows : a.cols;
  expect((a.dtype == b.dtype || a.dtype == DType::f32) && depth == (args.transpose_b ? b.cols : b.rows) &&
             out.rows == (args.transpose_a ? a.cols : a.rows) && out.cols == (args.transpose_b ? b.rows : b.cols),
         "a product's shapes and dtypes agree");
  if (out.elements() == 0) return;
  if (bf16_gemms_ && a.dtype == DType::bf16 && depth > 0 && out.rows > 1 && has_amx()) {
    return amx_matmul(out, a, b, args, info_.threads, workspace_.get());
  }
  if (args.residual) {
    if (args.residual.data != out.data) copy(out, args.residual, Write::replace);
    return matmul(out, a, b, {args.transpose_a, args.transpose_b, Write::add, args.bias, args.scale});
  }
  const int64_t row_floats = depth + (args.transpose_b ? 0 : out.cols);
  if (a.rows == 1 && !args.transpose_a && depth > 0 && row_floats < Tiles::kFloats / 2) {
    return multiply_row(out, a, b, args, info_.threads, workspace_.get());
  }
  if (bf16_gemms_ && a.dtype == DType::bf16 && depth * out.elements() >= kMinCompiledProducts) {
    if (out.dtype != DType::f32 && out.elements() > kMaxNarrowOutputs && out.rows > 1) {
      for (const auto& [first, count] :
           {std::pair(int64_t{0}, out.rows / 2), std::pair(out.rows / 2, out.rows - out.rows / 2)}) {
        matmul(out.slice_rows(first, count), args.transpose_a ? a.slice_cols(first, count) : a.slice_rows(first, count),
               b, args);
      }
      return;
    }
    if (try_onednn_matmul(out, a, b, args)) return;
  }
  if (b.dtype == DType::f32 && depth > 0) {
    gemm(out, a, b, args);
    if (!args.bias) return;
    return for_each_chunk(out, [&](const Chunk& chunk) {
      simd::add_scaled(chunk.in(out), chunk.in(out), chunk.of(args.bias), 1, chunk.count);
    });
  }
  const int64_t across = ceil_div(out.cols, kTile);
  for_each_task(ceil_div(out.rows, kTile) * across, workspace_.get(), [&](int64_t task, Tiles tiles) {
    multiply_tile(out, a, b, args, task / across * kTile, task % across * kTile, tiles);
  });
}

}  // namespace finetune::cpu
