// The seam between the model and the hardware. The CPU and CUDA back ends implement it, and backend/observed.hpp does
// so for the dry run, the profiler and the self-check.
//
// Contracts common to all operations:
// - They work on views, never allocate, accumulate in fp32, and give the same bits for the same inputs every time.
// - A tensor is fp32, fp16 or bf16 unless its dtype is stated. It may have any size, none included, and any stride
//   and alignment; rows that start on 16 bytes are merely faster. Offsets are 64-bit.
// - NaN and infinity flow through: nothing is clamped, because loss scaling must see an overflow.
// - They are queued on the selected stream and may return before they have run.
#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "backend/device.hpp"
#include "backend/operands.hpp"
#include "backend/recurrence.hpp"

namespace finetune {

// Owns memory from `Backend::allocate`, and must not outlive that back end.
using Allocation = std::unique_ptr<void, std::function<void(void*)>>;

enum class Place {
  device,
  pinned_host  // host memory that `transfer` can reach while the device works
};

// Work on one stream runs in order. Only `compute` may run the operations that use the workspace; the others are for
// `zero`, `copy`, `copy_rounded`, `transfer`, `update` and collectives.
enum class Stream { compute, collective, upload, download };

// What bounds an operation's speed.
enum class OperationClass { memory_bound, gemm, attention, delta_rule };

// A point in a stream.
class Event {
 public:
  virtual ~Event() = default;
};

class Backend {
 public:
  virtual ~Backend() = default;

  virtual const DeviceInfo& info() const = 0;

  // From now on these operations take the plainest path that there is. Returns false if they did so already.
  virtual bool disable_fast_path(OperationClass /*operations*/) { return false; }

  // --- Memory ---

  // What could be allocated now.
  virtual int64_t available_bytes() = 0;
  // Aligned to 256 bytes, with undefined contents. Throws DoesNotFit. Freeing waits for the work that is queued.
  virtual Allocation allocate(int64_t bytes, Place place) = 0;
  // `out` is dense. The host may reuse `in` as soon as this returns.
  virtual void upload(Tensor out, const void* in) = 0;
  // `in` is dense. Waits for the selected stream.
  virtual void download(void* out, Tensor in) = 0;
  // Copies between dense tensors of one size and dtype, one on the device and one in pinned host memory.
  virtual void transfer(Tensor out, Tensor in) = 0;

  // --- Order ---

  virtual void select(Stream stream) = 0;
  virtual std::unique_ptr<Event> create_event() = 0;
  // Moves `event` to the end of the selected stream.
  virtual void record(Event& event) = 0;
  // Holds the selected stream's later work until `event`'s present point. An event never recorded holds nothing.
  virtual void wait(Event& event) = 0;
  // Blocks the host until every stream is idle.
  virtual void synchronize() = 0;

  // --- Element-wise operations ---

  // Any dtype.
  virtual void zero(Tensor out) = 0;
  // out = in, or out += in, converting between floating-point dtypes. To replace, both may also have any one dtype.
  virtual void copy(Tensor out, Tensor in, Write write) = 0;
  // The same from an fp32 vector to a 16-bit one, with stochastic rounding.
  virtual void copy_rounded(Tensor out, Tensor in, Write write, const Rounding& rounding) = 0;
  // out = scale * dropout(in), plus `residual` if that is present. Both inputs are fp32, and an fp32 `out` may be
  // either of them. The dropout stream is 0 and the index is the column. With no bias, this is its own backward pass.
  virtual void dropout(Tensor out, Biased in, Tensor residual, const Dropout& dropout, float scale) = 0;
  // One dtype; `out` may be `x`.
  virtual void activate(Tensor out, Biased x, Activation activation) = 0;
  // gradient *= activation'(x). `out`, if present, gets the activation again, and may be `x`. One dtype.
  virtual void activate_backward(Tensor gradient, Biased x, Activation activation, Tensor out) = 0;

  // x *= factor[0]. Both are fp32.
  virtual void scale(Tensor x, Tensor factor) = 0;
  // x = cap * tanh(x / cap), in fp32.
  virtual void soft_cap(Tensor x, float cap) = 0;

  // One dtype; `out` may be neither input.
  virtual void glu(Tensor out, Tensor gate, Tensor up, const Gating& gating) = 0;
  // Replaces `gate` and `up` by their gradients. `out`, if present, gets the product again, and may be `out_gradient`.
  // One dtype.
  virtual void glu_backward(Tensor gate, Tensor up, Tensor out_gradient, Tensor out, const Gating& gating) = 0;
  // A row of `qkv` is a token's queries, keys and values. `out` gets the first two, and may be those columns of `qkv`.
  // The values get their bias in place. One dtype.
  virtual void rope(Tensor out, Tensor qkv, const Rope& rope) = 0;
  // Turns `gradient` from that of `out` into that of the same columns of `qkv`, and adds to `gradients`. Only the norms
  // read `qkv`, so with them `out` must not have overwritten it.
  virtual void rope_backward(Tensor gradient, const RopeGradients& gradients, Tensor qkv, const Rope& rope) = 0;
  // Expands the NF4 vector of backend/nf4.hpp. `out` is whole blocks; `codes` is uint8 and `scales` is fp32. All are
  // vectors, and `out` and `codes` start on 16 bytes.
  virtual void dequantise(Tensor out, Tensor codes, Tensor scales) = 0;

  // --- Rows ---

  // out[t] = scale * table[indices[t] - first_row], or += that. `out` is fp32.
  virtual void gather_rows(Tensor out, Tensor table, const RowIndex& choice, Write write) = 0;
  // table[indices[t] - first_row] += scale * rows[t]. Both are fp32.
  virtual void scatter_add_rows(Tensor table, Tensor rows, const RowIndex& choice) = 0;
  // table[indices[t]] = rows[t], for int32 indices that differ. One dtype.
  virtual void put_rows(Tensor table, Tensor rows, Tensor indices) = 0;
  // Normalises each row of the fp32 `x`. `statistics` is dense fp32 [rows, 2]: the mean and 1 / deviation.
  virtual void norm(Tensor out, Tensor statistics, Tensor x, const Norm& norm) = 0;
  // Adds to `x_gradient`, which counts as zero if absent, and to `gradients`. All but `out_gradient` and the
  // by-products are fp32.
  virtual void norm_backward(Tensor x_gradient, const NormGradients& gradients, Tensor out_gradient, Tensor statistics,
                             Tensor x, const Norm& norm, const NormByproducts& byproducts) = 0;

  // --- GEMMs ---

  // out = scale * op(a) op(b) + bias + residual, or += that. `a` and `b` share a dtype; `out` has that dtype or fp32.
  // The CPU also takes an fp32 `a` with a 16-bit `b`.
  virtual void matmul(Tensor out, Tensor a, Tensor b, const GemmArgs& args) = 0;
  // `out` is shaped and typed like q. `lse` is dense fp32 [queries, heads]: log(sum(exp(scaled scores))).
  virtual void attention(Tensor out, Tensor lse, const Attention& attention) = 0;
  // Replaces `gradients`; needs as many keys as queries. `scratch` is like `lse`, and the rest is typed like q.
  virtual void attention_backward(const AttentionGradients& gradients, Tensor scratch, Tensor out_gradient, Tensor out,
                                  Tensor lse, const Attention& attention) = 0;

  // --- Recurrences ---

  virtual void convolve(Tensor out, const ShortConvolution& convolution) = 0;
  // Needs as many rows of `x` as tokens. No gradient may overlap an input.
  virtual void convolve_backward(const ShortConvolutionGradients& gradients, Tensor out_gradient,
                                 const ShortConvolution& convolution) = 0;
  // `out` is fp32 and shaped like v. `last_state`, if present, gets the state after the last token, and may be the
  // rule's own.
  virtual void delta_rule(Tensor out, Tensor last_state, const DeltaRuleScratch& scratch, const DeltaRule& rule) = 0;
  // Replaces the rule's q, k and v by their gradients. `out_gradient` is fp32.
  virtual void delta_rule_backward(const DeltaRuleGradients& gradients, const DeltaRuleScratch& scratch,
                                   Tensor out_gradient, const DeltaRule& rule) = 0;

  // --- Reductions, the loss, sampling and the update ---

  // sums[c] += the sum of column c of x. `sums` is an fp32 vector.
  virtual void add_column_sums(Tensor sums, Tensor x) = 0;
  // total[0] += the sum over the dense `x`. `total` is fp32.
  virtual void add_sum(Tensor total, Tensor x, Summand summand) = 0;
  // losses[t] = -log softmax(logits[t])[targets[t]], with fp32 `losses` and int32 `targets`. With `weights`, each row
  // of logits is replaced by its weight times its loss's gradient, and by zeros beyond the vocabulary.
  virtual void cross_entropy(Tensor losses, Tensor logits, Tensor targets, LogitColumns vocabulary,
                             const std::optional<RowWeights>& weights) = 0;
  // Chooses a token for each row of `logits`, which it overwrites. It is NaN if a logit was not finite. Both are fp32,
  // so that ranks can sum the tokens, and `tokens` is dense.
  virtual void sample(Tensor tokens, Tensor logits, const Sampling& sampling, const SampledRows& rows) = 0;
  // Updates the vector `master` from `gradient`, which has its dtype. A 16-bit `master` is rounded stochastically. With
  // an fp32 one, `working` may be present, and gets the result in 16 bits. All start on 16 bytes.
  virtual void update(Tensor master, Tensor working, Tensor gradient, const OptimizerState& state,
                      const OptimizerStep& step) = 0;
};

// Selects a stream until the end of the scope, then returns to `compute`.
class OnStream {
 public:
  OnStream(Backend& device, Stream stream) : device_(device) { device_.select(stream); }
  OnStream(const OnStream&) = delete;
  OnStream& operator=(const OnStream&) = delete;
  ~OnStream() { device_.select(Stream::compute); }

 private:
  Backend& device_;
};

// Holds the compute stream until `stream` has done all that it has been given.
inline void join(Backend& device, Stream stream, Event& event) {
  {
    const OnStream on(device, stream);
    device.record(event);
  }
  device.wait(event);
}

}  // namespace finetune
