// Hands out tensors from one allocation, as a stack. The dry run and the real run make the same calls, so the dry
// run's peak is the size to allocate.
#pragma once

#include <array>
#include <vector>

#include "backend/backend.hpp"

namespace finetune {

// What a tensor is for, so that the plan can explain itself.
enum class Use { weights, gradients, optimizer, activations, staging };

struct MemoryUse {
  std::array<int64_t, 5> bytes{};

  int64_t& operator[](Use use) { return bytes.at(static_cast<size_t>(use)); }
  int64_t operator[](Use use) const { return bytes.at(static_cast<size_t>(use)); }
  int64_t total() const;
  MemoryUse operator+(MemoryUse other) const;
  MemoryUse operator-(MemoryUse other) const;
};

class Arena {
 public:
  // With FINETUNE_CHECK_MEMORY=1 in the environment each tensor gets an exact allocation of its own instead, so that
  // sanitizers see overruns.
  Arena(Backend& device, Place place, int64_t capacity);

  // The contents are undefined. It lasts until the innermost open Scope ends.
  Tensor take(Use use, DType dtype, int64_t rows, int64_t cols);

  // All its bytes, taken or not. Absent when each tensor has an allocation of its own.
  Tensor whole() const { return Tensor::dense(whole_.get(), DType::u8, 1, whole_ ? capacity_ : 0); }
  const MemoryUse& peak() const { return peak_; }

  class Scope {
   public:
    explicit Scope(Arena& arena) : arena_(arena), held_(arena.held_), separate_(arena.separate_.size()) {}
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope() {
      arena_.held_ = held_;
      arena_.separate_.resize(separate_);
    }

   private:
    Arena& arena_;
    MemoryUse held_;
    size_t separate_;
  };

 private:
  Backend& device_;
  Place place_;
  int64_t capacity_;
  Allocation whole_;
  std::vector<Allocation> separate_;
  MemoryUse held_;
  MemoryUse peak_;
};

}  // namespace finetune
