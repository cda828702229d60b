// Tensor-core operations. In every fragment, lane 4g + t holds elements of row g of an 8-row tile (of column g,
// for the right-hand matrix), and t says which.
#include "common/float16.hpp"
#include "ptx/block.hpp"
#include "ptx/decoder.hpp"

namespace virtual_gpu::ptx {
namespace {

void require_full_warp(const Warp& warp, const Instruction& instruction, Mask active) {
  if (active != kAllLanes) warp.fail(instruction, active, "a matrix operation needs all 32 lanes");
}

void make_collective(Decoder& decoder, Instruction& instruction, Register all_lanes) {
  decoder.require_one_of({"sync"});
  decoder.require_one_of({"aligned"});
  instruction.flow = Flow::kWarpCollective;
  instruction.operands[instruction.operand_count++] = all_lanes;
}

// Lanes 8i to 8i + 7 give the row addresses of tile i.
template <bool kTranspose>
void load_matrix(Warp& warp, const Instruction& instruction, Mask active) {
  require_full_warp(warp, instruction, active);
  const int tiles = instruction.result_count;
  const Lanes<std::byte*> rows = warp.locate(instruction, Access::kRead, kAllLanes >> (kWarpSize - 8 * tiles));
  for (int tile = 0; tile < tiles; ++tile) {
    const auto element = [&](int row, int column) -> uint32_t {
      if (kTranspose) std::swap(row, column);
      return reinterpret_cast<const uint16_t*>(rows[8 * tile + row])[column];
    };
    Lanes<uint32_t>& values = warp.lanes<uint32_t>(instruction.operands[tile]);
    for (int lane = 0; lane < kWarpSize; ++lane) {
      values[lane] = element(lane / 4, lane % 4 * 2) | element(lane / 4, lane % 4 * 2 + 1) << 16;
    }
  }
  warp.block->synchronize_warp(warp);  // No lane goes on before all the rows are read.
}

void decode_ldmatrix(Decoder& decoder) {
  decoder.require_one_of({"m8n8"});
  decoder.require_one_of({"b16"});
  const size_t tiles = size_t{1} << decoder.require_one_of({"x1", "x2", "x4"});
  const Space space = decoder.take_one_of({"shared", "shared::cta"}) >= 0 ? Space::kShared : Space::kGeneric;
  const Handler handler = decoder.take("trans") ? load_matrix<true> : load_matrix<false>;
  make_collective(decoder,
                  decoder.emit_access(handler, space, decoder.operand(1), 16, decoder.results(kB32, tiles), {}),
                  decoder.constant(kAllLanes, kB32));
}

// D = A B + C with A of 16 by kDepth and B of kDepth by 8. Operands: 4 of D, those of A, those of B, 4 of C.
template <class Format, int kDepth>
void multiply_accumulate(Warp& warp, const Instruction& instruction, Mask active) {
  require_full_warp(warp, instruction, active);
  if (Counters* counters = warp.block->counters()) counters->tensor_core_flops += uint64_t{2} * 16 * 8 * kDepth;
  const Register* places = instruction.operands.data() + 4;
  // Register order makes each 8 by 8 tile a row-major array of 64 halves.
  const auto read_tile = [&] {
    const auto* halves = reinterpret_cast<const uint16_t*>(warp.lanes<uint32_t>(*places++).data());
    std::array<float, 64> tile;
    for (size_t i = 0; i < tile.size(); ++i) tile[i] = Format::widen(halves[i]);
    return tile;
  };
  std::array<std::array<float, 64>, kDepth / 4> a;  // Upper then lower rows, for each 8 of depth.
  for (auto& tile : a) tile = read_tile();
  std::array<std::array<float, 8>, kDepth> b;
  for (size_t slice = 0; slice < kDepth / 8; ++slice) {
    const std::array<float, 64> tile = read_tile();
    for (size_t i = 0; i < tile.size(); ++i) b[slice * 8 + i % 8][i / 8] = tile[i];
  }
  std::array<Lanes<float>, 4> d;
  for (size_t row = 0; row < 16; ++row) {
    std::array<float, 8> sums{};
    for (size_t k = 0; k < kDepth; ++k) {
      const float left = a[k / 8 * 2 + row / 8][row % 8 * 8 + k % 8];
      for (size_t column = 0; column < 8; ++column) sums[column] += left * b[k][column];
    }
    for (size_t column = 0; column < 8; ++column) d[row / 8 * 2 + column % 2][row % 8 * 4 + column / 2] = sums[column];
  }
  for (size_t i = 0; i < d.size(); ++i) {
    for (int lane = 0; lane < kWarpSize; ++lane) d[i][lane] += warp.lanes<float>(places[i])[lane];
  }
  for (size_t i = 0; i < d.size(); ++i) warp.write(instruction.operands[i], d[i], active);
}

void decode_mma(Decoder& decoder) {
  const bool deep = decoder.require_one_of({"m16n8k8", "m16n8k16"}) == 1;
  decoder.require_one_of({"row"});
  decoder.require_one_of({"col"});
  const std::array types{decoder.take_type(), decoder.take_type(), decoder.take_type(), decoder.take_type()};
  if (types[0] != kF32 || types[3] != kF32 || types[1] != types[2] || !types[1].is_half_width_float()) {
    decoder.unsupported("this combination of types");
  }
  Handler handler = deep ? multiply_accumulate<Half, 16> : multiply_accumulate<Half, 8>;
  if (types[1].kind == Type::kBFloat) handler = deep ? multiply_accumulate<BFloat, 16> : multiply_accumulate<BFloat, 8>;
  Registers sources = decoder.sources(1, kB32, deep ? 4 : 2);
  for (const Register place : decoder.sources(2, kB32, deep ? 2 : 1)) sources.push_back(place);
  for (const Register place : decoder.sources(3, kF32, 4)) sources.push_back(place);
  make_collective(decoder, decoder.emit(handler, decoder.results(kF32, 4), sources), decoder.constant(kAllLanes, kB32));
}

}  // namespace

void add_matrix_opcodes(OpcodeTable& table) {
  table["ldmatrix"] = decode_ldmatrix;
  table["mma"] = decode_mma;
}

}  // namespace virtual_gpu::ptx
