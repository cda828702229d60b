// The gated delta rule, in the chunked form and the names of backend/delta_rule_math.hpp. A task takes one value head
// through all the chunks, and its state stays in the cache.
#include "backend/delta_rule_math.hpp"
#include "cpu/runtime/chunks.hpp"
#include "cpu/runtime/cpu_backend.hpp"
#include "cpu/runtime/tiles.hpp"

namespace finetune::cpu {
namespace {

using PerToken = std::array<float, kDeltaChunk>;

constexpr GemmArgs kAdd{.write = Write::add};
constexpr GemmArgs kAddTransposed{.transpose_a = true, .write = Write::add};

float& cell(const Tensor& tile, int64_t row, int64_t col) {
  return static_cast<float*>(tile.data)[row * tile.stride + col];
}

float dot_of_rows(const Tensor& a, const Tensor& b, int64_t row) {
  return simd::dot(&cell(a, row, 0), &cell(b, row, 0), a.cols);
}

Tensor scale_rows(Tensor out, const PerToken& factors, Tensor in) {
  for (int64_t i = 0; i < in.rows; ++i) simd::scale(&cell(out, i, 0), &cell(in, i, 0), factors[i], in.cols);
  return out;
}

float query_scale(const DeltaRule& rule) { return 1 / std::sqrt(static_cast<float>(rule.key_size)); }

// One chunk of one value head, with all that does not depend on the state.
class DeltaChunk {
 public:
  // The tiles that it takes from `tiles` stay taken for as long as it lives.
  DeltaChunk(const DeltaRule& rule, int64_t head, int64_t index, Tiles tiles)
      : rule_(rule),
        head_(head),
        first_(index * kDeltaChunk),
        count_(std::min<int64_t>(kDeltaChunk, rule.tokens() - first_)),
        tiles_(tiles),
        qk_(tiles_.take(2 * count_, rule.key_size)),
        decays_(tiles_.take_zeroed(count_, count_)),
        scores_(tiles_.take(2 * count_, count_)),
        inverse_(tiles_.take_zeroed(count_, count_)) {
    read_tokens();
    gemm(scores_, qk_, k(), {.transpose_b = true});
    for (int64_t i = 0; i < count_; ++i) {
      for (int64_t j = 0; j < count_; ++j) {
        cell(m(), i, j) *= cell(decays_, i, j);
        cell(a(), i, j) *= j < i ? step_[i] * cell(decays_, i, j) : 0;
      }
      // Forward substitution.
      cell(inverse_, i, i) = 1;
      for (int64_t j = 0; j < i; ++j)
        simd::add_scaled(&cell(inverse_, i, 0), &cell(inverse_, i, 0), &cell(inverse_, j, 0), -cell(a(), i, j), count_);
    }
  }

  // Its part of a matrix with a row for each token and the same number of columns for each value head.
  Tensor own(Tensor all) const {
    const int64_t size = all.cols / rule_.heads();
    return all.slice_rows(first_, count_).slice_cols(head_ * size, size);
  }

  // Moves `state` on to the end of the chunk. Each of the others may be absent.
  void forward(Tensor state, Tensor out, Tensor saved_deltas) {
    const Tensor v = own(rule_.v);
    const Tensor recalled = tiles_.take(2 * count_, v.cols);
    const Tensor errors = lower(recalled);
    gemm(out ? recalled : errors, out ? qk_ : k(), state, {});
    for (int64_t i = 0; i < count_; ++i)
      simd::add_scaled(&cell(errors, i, 0), &cell(v, i, 0), &cell(errors, i, 0), -kept_[i], v.cols);
    const Tensor deltas = tiles_.take(count_, v.cols);
    gemm(deltas, inverse_, scale_rows(errors, step_, errors), {});
    if (saved_deltas) copy_tile(own(saved_deltas), deltas);
    if (out) {
      gemm(scale_rows(upper(recalled), kept_, upper(recalled)), m(), deltas, kAdd);
      copy_tile(own(out), upper(recalled));
    }
    decay(state);
    gemm(state, k(), scale_rows(deltas, lasting_, deltas), kAddTransposed);
  }

  // Moves `state_gradient` back to the start of the chunk, where the state was `state`.
  void backward(const DeltaRuleGradients& gradients, const DeltaRuleScratch& scratch, Tensor state_gradient,
                Tensor out_gradient, Tensor state) {
    const Tensor deltas = tiles_.take(count_, state.cols);
    copy_tile(deltas, own(scratch.deltas));
    const Tensor incoming = tiles_.take(2 * count_, state.cols);  // dO, then X
    copy_tile(upper(incoming), own(out_gradient));
    const Tensor delta_gradient = tiles_.take(count_, state.cols);
    gemm(delta_gradient, k(), state_gradient, {});
    gemm(scale_rows(delta_gradient, lasting_, delta_gradient), m(), upper(incoming), kAddTransposed);
    gemm(lower(incoming), inverse_, delta_gradient, {.transpose_a = true});
    const Tensor pairs = tiles_.take(2 * count_, count_);  // dM, then -dA
    gemm(pairs, incoming, deltas, {.transpose_b = true});

    // `incoming` becomes the gradient of Q S and K S.
    scale_rows(own(rule_.v), step_, lower(incoming));
    scale_rows(upper(incoming), kept_, upper(incoming));
    for (int64_t i = 0; i < count_; ++i)
      simd::scale(&cell(incoming, count_ + i, 0), &cell(incoming, count_ + i, 0), -kept_[i] * step_[i], state.cols);
    const Tensor qk_gradient = tiles_.take(2 * count_, state.rows);
    gemm(qk_gradient, incoming, state, {.transpose_b = true});
    const Tensor written = tiles_.take(count_, state.rows);  // the keys' gradient through S'
    gemm(written, scale_rows(deltas, lasting_, deltas), state_gradient, {.transpose_b = true});

    PerToken of_kept{};
    PerToken of_lasting{};
    for (int64_t i = 0; i < count_; ++i) {
      of_kept[i] = dot_of_rows(qk_, qk_gradient, i) + dot_of_rows(qk_, qk_gradient, count_ + i);
      of_lasting[i] = dot_of_rows(k(), written, i);
    }
    decay(state_gradient);
    of_kept[count_ - 1] += simd::dot(state.row<float>(), state_gradient.row<float>(), state.elements());
    gemm(state_gradient, qk_, incoming, kAddTransposed);
    write_rate_gradients(gradients, pairs, of_kept, of_lasting);

    turn_into_score_gradients(pairs);
    gemm(qk_gradient, pairs, k(), kAdd);
    gemm(written, pairs, qk_, kAddTransposed);
    copy_tile(own(scratch.q_gradients), upper(qk_gradient));
    const Tensor k_gradient = own(scratch.k_gradients);
    for (int64_t i = 0; i < count_; ++i)
      simd::add_scaled(&cell(k_gradient, i, 0), &cell(qk_gradient, count_ + i, 0), &cell(written, i, 0), 1, state.rows);
  }

 private:
  // What belongs to the queries lies above what belongs to the keys, so that one GEMM serves both.
  Tensor upper(Tensor both) const { return Tensor::dense(both.data, DType::f32, count_, both.cols); }
  Tensor lower(Tensor both) const { return Tensor::dense(&cell(both, count_, 0), DType::f32, count_, both.cols); }
  Tensor k() const { return lower(qk_); }
  Tensor m() const { return upper(scores_); }
  Tensor a() const { return lower(scores_); }

  void decay(Tensor state) const {
    simd::scale(state.row<float>(), state.row<float>(), kept_[count_ - 1], state.elements());
  }

  void read_tokens() {
    const int64_t size = rule_.key_size;
    const int64_t col = head_ / (rule_.heads() / rule_.key_heads()) * size;
    const auto read_unit = [&](int64_t row, const float* values, float length) {
      simd::scale(&cell(qk_, row, 0), values, length * inverse_length(simd::dot(values, values, size)), size);
    };
    for (int64_t i = 0; i < count_; ++i) {
      const int64_t token = first_ + i;
      read_unit(i, &cell(rule_.q, token, col), query_scale(rule_));
      read_unit(count_ + i, &cell(rule_.k, token, col), 1);
      const auto own_value = [&](Tensor all) { return *ChunkReader(all, {token, head_, 1}).data(); };
      rates_[i] = {own_value(rule_.step), own_value(rule_.decay) + cell(rule_.decay_bias, 0, head_),
                   cell(rule_.log_rate, 0, head_), rule_.positions.row<int32_t>()[token] == 0};
      step_[i] = rates_[i].step;
      kept_[i] = rates_[i].factor * (i > 0 ? kept_[i - 1] : 1);
      for (int64_t j = 0; j < i; ++j) cell(decays_, i, j) = rates_[i].factor * cell(decays_, i - 1, j);
      cell(decays_, i, i) = 1;
    }
    std::copy_n(&cell(decays_, count_ - 1, 0), count_, lasting_.begin());
  }

  // `of_kept` and `of_lasting` are the gradients of the logarithms of those products.
  void write_rate_gradients(const DeltaRuleGradients& gradients, Tensor pairs, const PerToken& of_kept,
                            const PerToken& of_lasting) const {
    PerToken of_log_factor{};
    for (int64_t i = 0; i < count_; ++i) {
      float sum = of_kept[i];
      for (int64_t j = 0; j <= i; ++j) {
        of_log_factor[j] += sum;
        sum += cell(pairs, i, j) * cell(m(), i, j) - cell(pairs, count_ + i, j) * cell(a(), i, j);
        if (i == count_ - 1) sum += of_lasting[j];
      }
    }
    float of_log_rate = 0;
    float of_bias = 0;
    for (int64_t i = 0; i < count_; ++i) {
      const float of_step = cell(pairs, count_ + i, i) * rates_[i].log_step_slope;
      const float of_decay = of_log_factor[i] * rates_[i].log_factor_slope;
      convert(gradients.step.at(first_ + i, head_), gradients.step.dtype, &of_step, DType::f32, 1);
      convert(gradients.decay.at(first_ + i, head_), gradients.decay.dtype, &of_decay, DType::f32, 1);
      of_log_rate += of_log_factor[i] * rates_[i].log_factor;
      of_bias += of_decay;
    }
    if (gradients.log_rate) cell(gradients.log_rate, 0, head_) += of_log_rate;
    if (gradients.decay_bias) cell(gradients.decay_bias, 0, head_) += of_bias;
  }

  // Those of Q K^T and of K K^T.
  void turn_into_score_gradients(Tensor pairs) const {
    for (int64_t i = 0; i < count_; ++i) {
      for (int64_t j = 0; j < count_; ++j) {
        cell(pairs, i, j) *= cell(decays_, i, j);
        cell(pairs, count_ + i, j) *= j < i ? -step_[i] * cell(decays_, i, j) : 0;
      }
    }
  }

  const DeltaRule& rule_;
  int64_t head_;
  int64_t first_;
  int64_t count_;
  Tiles tiles_;
  Tensor qk_;
  Tensor decays_;   // D
  Tensor scores_;   // M, then A
  Tensor inverse_;  // of I + A
  std::array<DeltaRates, kDeltaChunk> rates_;
  PerToken step_{}, kept_{}, lasting_{};
};

Tensor state_number(int64_t index, Tensor states, const DeltaRule& rule) {
  return states.slice_rows(index * rule.key_size, rule.key_size);
}

// A dense copy of one head's part of `states`, or zeros if those are absent.
Tensor take_state(Tiles& tiles, Tensor states, const DeltaRule& rule, int64_t head) {
  const Tensor state = tiles.take_zeroed(rule.key_size, rule.value_size());
  if (states) copy_tile(state, state_number(head, states, rule));
  return state;
}

// Replaces a token's queries or keys by their gradient. `parts` has that of the scaled vector for each value head.
void go_back_through_scaling(Tensor vectors, Tensor parts, int64_t token, int64_t size, float length) {
  const int64_t group = parts.cols / vectors.cols;
  for (int64_t col = 0; col < vectors.cols; col += size) {
    float* values = &cell(vectors, token, col);
    float* sum = &cell(parts, token, col * group);
    for (int64_t part = 1; part < group; ++part) simd::add_scaled(sum, sum, sum + part * size, 1, size);
    const float inverse = inverse_length(simd::dot(values, values, size));
    simd::add_scaled(values, sum, values, -inverse * inverse * simd::dot(values, sum, size), size);
    simd::scale(values, values, length * inverse, size);
  }
}

}  // namespace

void CpuBackend::delta_rule(Tensor out, Tensor last_state, const DeltaRuleScratch&, const DeltaRule& rule) {
  for_each_task(rule.heads(), workspace_.get(), [&](int64_t head, Tiles tiles) {
    const Tensor state = take_state(tiles, rule.state, rule, head);
    for (int64_t index = 0; index < rule.chunks(); ++index)
      DeltaChunk(rule, head, index, tiles).forward(state, out, {});
    if (last_state) copy_tile(state_number(head, last_state, rule), state);
  });
}

void CpuBackend::delta_rule_backward(const DeltaRuleGradients& gradients, const DeltaRuleScratch& scratch,
                                     Tensor out_gradient, const DeltaRule& rule) {
  for_each_task(rule.heads(), workspace_.get(), [&](int64_t head, Tiles tiles) {
    const auto state_before = [&](int64_t index) {
      return state_number(head * rule.chunks() + index, scratch.states, rule);
    };
    const Tensor state = take_state(tiles, rule.state, rule, head);
    for (int64_t index = 0; index < rule.chunks(); ++index) {
      copy_tile(state_before(index), state);
      DeltaChunk(rule, head, index, tiles).forward(state, {}, scratch.deltas);
    }
    const Tensor state_gradient = take_state(tiles, gradients.state, rule, head);
    for (int64_t index = rule.chunks() - 1; index >= 0; --index) {
      DeltaChunk(rule, head, index, tiles)
          .backward(gradients, scratch, state_gradient, out_gradient, state_before(index));
    }
    copy_tile(state_number(head, gradients.state, rule), state_gradient);
  });
  parallel_for(rule.tokens(), rule.k.elements(), [&](int64_t token) {
    go_back_through_scaling(rule.q, scratch.q_gradients, token, rule.key_size, query_scale(rule));
    go_back_through_scaling(rule.k, scratch.k_gradients, token, rule.key_size, 1);
  });
}

}  // namespace finetune::cpu
