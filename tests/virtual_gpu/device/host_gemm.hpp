// A matrix product in any of cuBLAS's element types, computed in fp32 by the host's BLAS.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

namespace virtual_gpu {

enum class Element : uint8_t { kFloat, kHalf, kBFloat };
inline size_t size_of(Element element) { return element == Element::kFloat ? 4 : 2; }

// Column-major, as stored: `transposed` says how the product reads it.
struct HostMatrix {
  std::byte* data;
  Element element;
  int rows;
  int columns;
  int leading;
  bool transposed;
};

// d = alpha a b + beta c, plus `bias` in every column. c may be d, and is not read if beta is zero.
void host_gemm(float alpha, const HostMatrix& a, const HostMatrix& b, float beta, const HostMatrix& c,
               const std::optional<HostMatrix>& bias, const HostMatrix& d);

}  // namespace virtual_gpu
