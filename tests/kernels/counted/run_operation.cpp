// Runs one operation once on the first card, with the dtypes of mixed-precision training, so that the virtual GPU can
// count it. Prints the least global traffic possible: each input read once and each output written once.
//
// usage: run_operation OPERATION SIZE=VALUE...
#include <cstdio>
#include <map>
#include <numeric>
#include <string>
#include <vector>

#include "backend/backend.hpp"
#include "backend/cuda_module.hpp"
#include "backend/nf4.hpp"
#include "core/error.hpp"

namespace finetune {
namespace {

using Sizes = std::map<std::string, int64_t>;

constexpr DType kFloat = DType::f32;

class Operations {
 public:
  explicit Operations(Sizes sizes) : sizes_(std::move(sizes)) {}

  int64_t least_bytes() const { return least_bytes_; }

  void gather_rows() { device_->gather_rows(stream(), once(half_, tokens_, width_), {ascending()}, Write::replace); }
  void scatter_add_rows() {
    device_->scatter_add_rows(updated(kFloat, tokens_, width_), stream(), {ascending(), ascending()});
  }

  void norm() {
    device_->norm(once(half_, tokens_, width_), once(kFloat, tokens_, 2), stream(),
                  {once(kFloat, 1, width_), rms() ? Tensor{} : once(kFloat, 1, width_), 1, norm_kind()});
  }
  void norm_backward() {
    const NormGradients gradients{updated(kFloat, 1, width_), rms() ? Tensor{} : updated(kFloat, 1, width_)};
    const Tensor out_gradient = updated(half_, tokens_, width_);
    device_->norm_backward(updated(kFloat, tokens_, width_), gradients, out_gradient, once(kFloat, tokens_, 2),
                           stream(),
                           {once(kFloat, 1, width_), rms() ? Tensor{} : once(kFloat, 1, width_), 1, norm_kind()},
                           {once(half_, tokens_, width_), {out_gradient}});
  }

  // A GEMM of depth 0 leaves only the pass that spreads the bias.
  void bias() {
    device_->matmul(hidden(), Tensor::dense(nullptr, half_, tokens_, 0), Tensor::dense(nullptr, half_, 0, hidden_),
                    {.bias = once(kFloat, 1, hidden_)});
  }
  void bias_backward() { device_->add_column_sums(updated(kFloat, 1, hidden_), hidden()); }
  void residual() {
    device_->dropout(stream(), {stream(), gated() ? Tensor{} : once(kFloat, 1, width_)}, stream(), dropout(), 1);
  }
  void residual_backward() { device_->dropout(once(half_, tokens_, width_), {stream()}, {}, dropout(), 1); }

  void activation() {
    if (gated()) return device_->glu(hidden(), hidden(), hidden(), {});
    device_->activate(hidden(), {hidden(), once(kFloat, 1, hidden_)}, Activation::gelu_tanh);
  }
  void activation_backward() {
    const Tensor gradient = updated(half_, tokens_, hidden_);
    const Tensor projected = updated(half_, tokens_, hidden_);
    if (gated()) return device_->glu_backward(updated(half_, tokens_, hidden_), projected, gradient, gradient, {});
    device_->activate_backward(gradient, {projected, once(kFloat, 1, hidden_)}, Activation::gelu_tanh, projected);
  }
  void rope() {
    const int64_t key_width = sizes_.at("key_width");
    const Tensor qkv = updated(half_, tokens_, width_ + 2 * key_width);
    device_->rope(
        qkv.slice_cols(0, width_ + key_width), qkv,
        {head_size_, width_, once(kFloat, 1, qkv.cols), {}, {}, 0, once(kFloat, tokens_, head_size_), ascending()});
  }

  void cross_entropy() {
    const int64_t cols = round_up(sizes_.at("vocabulary"), 128);
    device_->cross_entropy(once(kFloat, 1, tokens_), updated(half_, tokens_, cols), ascending(),
                           {sizes_.at("vocabulary")}, RowWeights{});
  }
  void gradient_norm() { device_->add_sum(updated(kFloat, 1, 1), stream(), Summand::squares); }
  void adamw() { update(OptimizerKind::adamw, {updated(kFloat, 1, weights_), updated(kFloat, 1, weights_)}); }
  void adagrad() { update(OptimizerKind::adagrad, {.second = updated(kFloat, 1, weights_)}); }
  void adamw8bit() {
    update(OptimizerKind::adamw8bit, {updated(DType::u8, 1, weights_), updated(DType::u8, 1, weights_),
                                      updated(kFloat, 1, 2 * weights_ / kQuantisationBlock)});
  }
  void convert() { device_->copy(once(half_, tokens_, width_), stream(), Write::replace); }
  void dequantise() {
    device_->dequantise(once(half_, 1, weights_), once(DType::u8, 1, weights_ / 2),
                        once(kFloat, 1, weights_ / kNf4Block));
  }

  void attention() { device_->attention(heads(), lse(), {heads(), keys(), keys(), ascending(), head_size_}); }
  void attention_backward() {
    device_->attention_backward({heads(), keys(), keys()}, lse(), heads(), heads(), lse(),
                                {heads(), keys(), keys(), ascending(), head_size_});
  }
  // The last token against a cache of the others.
  void decode() {
    const Tensor window_left = ascending(1, static_cast<int32_t>(tokens_ - 1));
    device_->attention(once(half_, 1, width_), once(kFloat, 1, width_ / head_size_),
                       {once(half_, 1, width_), keys(), keys(), window_left, head_size_});
  }

 private:
  // Zeros that the operation reads or writes.
  Tensor once(DType dtype, int64_t rows, int64_t cols) {
    memory_.push_back(device_->allocate(rows * cols * size_of(dtype), Place::device));
    const Tensor tensor = Tensor::dense(memory_.back().get(), dtype, rows, cols);
    device_->zero(tensor);
    least_bytes_ += tensor.bytes();
    return tensor;
  }
  // Zeros that it reads and writes.
  Tensor updated(DType dtype, int64_t rows, int64_t cols) {
    least_bytes_ += rows * cols * size_of(dtype);
    return once(dtype, rows, cols);
  }
  Tensor ascending(int64_t count, int32_t first) {
    std::vector<int32_t> values(count);
    std::iota(values.begin(), values.end(), first);
    const Tensor tensor = once(DType::i32, 1, count);
    device_->upload(tensor, values.data());
    return tensor;
  }

  Tensor ascending() { return ascending(tokens_, 0); }
  Tensor stream() { return once(kFloat, tokens_, width_); }
  Tensor hidden() { return once(half_, tokens_, hidden_); }
  Tensor heads() { return once(half_, tokens_, width_); }
  Tensor keys() { return once(half_, tokens_, sizes_.at("key_width")); }
  Tensor lse() { return once(kFloat, tokens_, width_ / head_size_); }
  Dropout dropout() { return {0.1F, 1, ascending()}; }
  bool gated() const { return sizes_.at("gated") != 0; }
  bool rms() const { return sizes_.at("rms") != 0; }
  NormKind norm_kind() const { return rms() ? NormKind::rms : NormKind::layer; }

  void update(OptimizerKind kind, const OptimizerState& state) {
    device_->update(updated(kFloat, 1, weights_), once(half_, 1, weights_), once(kFloat, 1, weights_), state,
                    {.kind = kind, .epsilon = 1});
  }

  Sizes sizes_;
  int64_t tokens_ = sizes_.at("tokens");
  int64_t width_ = sizes_.at("width");
  int64_t hidden_ = sizes_.at("hidden");
  int64_t head_size_ = sizes_.at("head_size");
  int64_t weights_ = round_up(tokens_ * width_, kQuantisationBlock);
  std::unique_ptr<Backend> device_ = cuda_module().open(0);
  DType half_ = device_->info().compute_capability >= 80 ? DType::bf16 : DType::f16;
  std::vector<Allocation> memory_;
  int64_t least_bytes_ = 0;
};

int64_t run(const std::vector<std::string>& words) {
  const std::map<std::string, void (Operations::*)()> by_name = {
      {"gather_rows", &Operations::gather_rows},
      {"scatter_add_rows", &Operations::scatter_add_rows},
      {"norm", &Operations::norm},
      {"norm_backward", &Operations::norm_backward},
      {"bias", &Operations::bias},
      {"bias_backward", &Operations::bias_backward},
      {"residual", &Operations::residual},
      {"residual_backward", &Operations::residual_backward},
      {"activation", &Operations::activation},
      {"activation_backward", &Operations::activation_backward},
      {"rope", &Operations::rope},
      {"cross_entropy", &Operations::cross_entropy},
      {"gradient_norm", &Operations::gradient_norm},
      {"adamw", &Operations::adamw},
      {"adagrad", &Operations::adagrad},
      {"adamw8bit", &Operations::adamw8bit},
      {"convert", &Operations::convert},
      {"dequantise", &Operations::dequantise},
      {"attention", &Operations::attention},
      {"attention_backward", &Operations::attention_backward},
      {"decode", &Operations::decode}};
  if (words.empty() || !by_name.contains(words[0])) {
    throw InputError("no known operation was named; benchmarks/kernel_counts.py runs this program");
  }
  Sizes sizes;
  for (size_t i = 1; i < words.size(); ++i) {
    const size_t equals = words[i].find('=');
    sizes[words[i].substr(0, equals)] = std::stoll(words[i].substr(equals + 1));
  }
  Operations operations(std::move(sizes));
  (operations.*by_name.at(words[0]))();
  return operations.least_bytes();
}

}  // namespace
}  // namespace finetune

int main(int count, char** arguments) {
  try {
    fmt::print("{}\n", finetune::run({arguments + 1, arguments + count}));
    return 0;
  } catch (...) {
    const finetune::Error error = finetune::current_error();
    std::fprintf(stderr, "run_operation: %s\n", error.what());
    return error.exit_status();
  }
}
