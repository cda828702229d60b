// A back end that times each operation of another. It waits for the device around every one, so nothing overlaps.
#pragma once

#include <chrono>
#include <map>
#include <string_view>
#include <utility>

#include "backend/backend.hpp"

namespace finetune {

struct OperationTime {
  int64_t calls = 0;
  double seconds = 0;
};

struct Profile {
  std::map<std::string_view, OperationTime> operations;
  double gemm_flops = 0;
};

class Profiler final : public Backend {
 public:
  explicit Profiler(Backend& inner) : inner_(inner) {}

  // What has been timed since the last call.
  Profile take() { return std::exchange(profile_, {}); }

  const DeviceInfo& info() const override { return inner_.info(); }
  int64_t available_bytes() override { return inner_.available_bytes(); }
  Allocation allocate(int64_t bytes, Place place) override { return inner_.allocate(bytes, place); }
  void select(Stream stream) override { inner_.select(stream); }
  std::unique_ptr<Event> create_event() override { return inner_.create_event(); }
  void record(Event& event) override { inner_.record(event); }
  void wait(Event& event) override { inner_.wait(event); }
  void synchronize() override { inner_.synchronize(); }

  void upload(Tensor out, const void* in) override { time("upload", &Backend::upload, out, in); }
  void download(void* out, Tensor in) override { time("download", &Backend::download, out, in); }
  void transfer(Tensor out, Tensor in) override { time("transfer", &Backend::transfer, out, in); }
  void zero(Tensor out) override { time("zero", &Backend::zero, out); }
  void copy(Tensor out, Tensor in, Write write) override { time("copy", &Backend::copy, out, in, write); }
  void dropout(Tensor out, Biased in, Tensor residual, const Dropout& dropout) override {
    time("dropout", &Backend::dropout, out, in, residual, dropout);
  }
  void activate(Tensor out, Biased x, Activation activation) override {
    time("activate", &Backend::activate, out, x, activation);
  }
  void activate_backward(Tensor gradient, Biased x, Activation activation) override {
    time("activate_backward", &Backend::activate_backward, gradient, x, activation);
  }
  void swiglu(Tensor out, Tensor gate, Tensor up) override { time("swiglu", &Backend::swiglu, out, gate, up); }
  void swiglu_backward(Tensor gate, Tensor up, Tensor out_gradient) override {
    time("swiglu_backward", &Backend::swiglu_backward, gate, up, out_gradient);
  }
  void rope(Tensor x, const Rope& rope) override { time("rotate", &Backend::rope, x, rope); }
  void dequantise(Tensor out, Tensor codes, Tensor scales) override {
    time("dequantise", &Backend::dequantise, out, codes, scales);
  }
  void gather_rows(Tensor out, Tensor table, const RowIndex& choice, Write write) override {
    time("gather_rows", &Backend::gather_rows, out, table, choice, write);
  }
  void scatter_add_rows(Tensor table, Tensor rows, const RowIndex& choice) override {
    time("scatter_add_rows", &Backend::scatter_add_rows, table, rows, choice);
  }
  void norm(Tensor out, Tensor statistics, Tensor x, const Norm& norm) override {
    time("norm", &Backend::norm, out, statistics, x, norm);
  }
  void norm_backward(Tensor x_gradient, const NormGradients& gradients, Tensor out_gradient, Tensor statistics,
                     Tensor x, const Norm& norm) override {
    time("norm_backward", &Backend::norm_backward, x_gradient, gradients, out_gradient, statistics, x, norm);
  }
  void attention(Tensor out, Tensor lse, const Attention& attention) override {
    time("attention", &Backend::attention, out, lse, attention);
  }
  void attention_backward(const AttentionGradients& gradients, Tensor scratch, Tensor out_gradient, Tensor out,
                          Tensor lse, const Attention& attention) override {
    time("attention_backward", &Backend::attention_backward, gradients, scratch, out_gradient, out, lse, attention);
  }
  void add_column_sums(Tensor sums, Tensor x) override { time("add_column_sums", &Backend::add_column_sums, sums, x); }
  void add_sum(Tensor total, Tensor x, Summand summand) override {
    time("add_sum", &Backend::add_sum, total, x, summand);
  }
  void cross_entropy(Tensor losses, Tensor gradient, Tensor logits, Tensor targets, int64_t vocab_size,
                     float scale) override {
    time("cross_entropy", &Backend::cross_entropy, losses, gradient, logits, targets, vocabulary, scale);
  }
  void update(Tensor master, Tensor working, Tensor gradient, const OptimizerState& state,
              const OptimizerStep& step) override {
    time("update", &Backend::update, master, working, gradient, state, step);
  }
  void matmul(Tensor out, Tensor a, Tensor b, const GemmArgs& args) override {
    profile_.gemm_flops +=
        2 * static_cast<double>(out.elements()) * static_cast<double>(args.transpose_a ? a.rows : a.cols);
    time("matmul", &Backend::matmul, out, a, b, args);
  }

 private:
  template <class Operation, class... Arguments>
  void time(std::string_view name, Operation operation, const Arguments&... arguments) {
    // Only collectives can still be running.
    add("waiting for other ranks", [&] { inner_.synchronize(); });
    add(name, [&] {
      (inner_.*operation)(arguments...);
      inner_.synchronize();
    });
  }

  template <class Work>
  void add(std::string_view name, const Work& work) {
    const auto start = std::chrono::steady_clock::now();
    work();
    OperationTime& entry = profile_.operations[name];
    entry.calls += 1;
    entry.seconds += std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  }

  Backend& inner_;
  Profile profile_;
};

}  // namespace finetune
