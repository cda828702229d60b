// One head of an attention, as the kernels see it. Token numbers fit an int; offsets into tensors do not.
#pragma once

#include <cmath>

#include "cuda/attention/launchers.hpp"
#include "cuda/ops/dropout.cuh"
#include "cuda/runtime/reduce.cuh"

namespace finetune::cuda {

// Sixteen lanes with a pack each span 64 columns of a head. Wider heads take several such chunks.
constexpr int kLanesAcross = 16;
constexpr int kChunk = 4 * kLanesAcross;

inline __device__ int lane_across() { return threadIdx.x % kLanesAcross; }
inline __device__ int lane_group() { return threadIdx.x / kLanesAcross; }
// Where this lane's pack starts in a head.
inline __device__ int own_col(int chunk) { return chunk * kChunk + lane_across() * 4; }

// An Attention with what the host can work out once.
struct Heads {
  explicit Heads(const Attention& attention)
      : all(attention),
        count(static_cast<int>(attention.heads())),
        per_kv_head(static_cast<int>(attention.heads() / attention.kv_heads())),
        queries(static_cast<int>(attention.q.rows)),
        cached_keys(static_cast<int>(attention.k.rows - attention.q.rows)),
        scale(attention.scale != 0 ? attention.scale
                                   : static_cast<float>(1 / std::sqrt(static_cast<double>(attention.head_size)))),
        score_scale(attention.softcap != 0 ? attention.softcap : scale),
        tanh_scale(attention.softcap != 0 ? scale / attention.softcap : 0) {}

  // With a soft cap, a score is `score_scale` times this, which takes the place of the dot product of a query and a
  // key. Infinity gives NaN, so that the cap hides no overflow.
  __device__ float capped(float dot) const { return fmaf(0, dot, tanhf(tanh_scale * dot)); }
  // What the cap multiplies the score's gradient by. A masked score, of minus infinity, gives 0.
  static __device__ float cap_slope(float capped_dot) { return fmaxf(0, fmaf(-capped_dot, capped_dot, 1)); }
  __device__ bool is_capped() const { return all.softcap != 0; }

  // The columns of head `index`.
  __device__ Tensor of(Tensor tensor, int index) const {
    tensor.data = static_cast<char*>(tensor.data) + index * all.head_size * (tensor.dtype == DType::f32 ? 4 : 2);
    tensor.cols = all.head_size;
    return tensor;
  }

  // A query sees the keys from `first_key` to `own_key`.
  __device__ int own_key(int query) const { return query + cached_keys; }
  __device__ int first_key(int query) const {
    return max(0, own_key(query) - element<int32_t>(all.window_left, query));
  }

  // An element of a dense [queries, heads] tensor.
  __device__ float& statistic(const Tensor& tensor, int query, int head) const {
    return element<float>(tensor, int64_t{query} * count + head);
  }

  // These lie head by head, so that a tile's fill whole sectors.
  __device__ float& delta(const AttentionBackward& backward, int query, int head) const {
    return element<float>(backward.deltas, int64_t{head} * queries + query);
  }

  Attention all;
  int count, per_kv_head, queries, cached_keys;
  float scale, score_scale, tanh_scale;
};

// What one query of one head sees. A number past the last query stands for one that sees nothing.
class Query {
 public:
  __device__ Query(const Heads& heads, int index, int head)
      : own_key_(heads.own_key(index)),
        first_key_(index < heads.queries ? heads.first_key(index) : own_key_ + 1),
        mask_(heads.all.dropout, min(index, heads.queries - 1), head) {}

  __device__ bool sees(int key) const { return key >= first_key_ && key <= own_key_; }
  __device__ float dropout_factor(int key) const { return mask_[own_key_ - key]; }
  __device__ float drawn_dropout_factor(int key) const { return mask_.drawn(own_key_ - key); }

 private:
  int own_key_;
  int first_key_;
  DropoutMask mask_;
};

// How many tokens a block owns, unless it works on tensor cores.
constexpr int kTile = 64;

// Up to 64 tokens of one head, from `first` and short of `end`. The rest read as zero.
struct Tokens {
  Tensor head;
  int first;
  int end;
};

// The tile of queries that blockIdx names, and the keys that any of them sees. Later queries usually see more keys,
// so they get the first blocks.
struct QueryTile {
  __device__ explicit QueryTile(const Heads& heads, int tokens = kTile)
      : head(blockIdx.y),
        kv_head(head / heads.per_kv_head),
        first((gridDim.x - 1 - blockIdx.x) * tokens),
        first_key(heads.first_key(first)),
        key_end(heads.own_key(min(first + tokens, heads.queries))) {}

  __device__ Tokens rows_of(const Heads& heads, const Tensor& tensor) const {
    return {heads.of(tensor, head), first, heads.queries};
  }
  __device__ Tokens keys_from(const Heads& heads, const Tensor& tensor, int key) const {
    return {heads.of(tensor, kv_head), key, key_end};
  }

  int head, kv_head, first, first_key, key_end;
};

// The key head that blockIdx.y names, and this block's share of its query heads.
struct KeyHeadSplit {
  __device__ KeyHeadSplit(const Heads& heads, int splits)
      : kv_head(blockIdx.y / splits),
        split(blockIdx.y % splits),
        first_head(kv_head * heads.per_kv_head + split * heads.per_kv_head / splits),
        head_end(kv_head * heads.per_kv_head + (split + 1) * heads.per_kv_head / splits) {}

  // Where it writes in the gradient of k or v.
  __device__ Tensor part_of(const Heads& heads, Tensor gradient) const {
    gradient.data = static_cast<float*>(gradient.data) + int64_t{split} * heads.queries * gradient.stride;
    gradient.rows = heads.queries;
    return heads.of(gradient, kv_head);
  }

  int kv_head, split, first_head, head_end;
};

}  // namespace finetune::cuda
