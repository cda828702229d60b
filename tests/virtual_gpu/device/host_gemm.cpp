#include "device/host_gemm.hpp"

#include <dlfcn.h>

#include <algorithm>
#include <cstdlib>
#include <vector>

#include "common/fault.hpp"
#include "common/float16.hpp"

namespace virtual_gpu {
namespace {

using Sgemm = void(const char*, const char*, const int*, const int*, const int*, const float*, const float*, const int*,
                   const float*, const int*, const float*, float*, const int*);

// Loaded late and privately: the program under test may bring a BLAS of its own.
Sgemm* load_sgemm() {
#if defined(__AVX512F__)  // OpenBLAS takes processors newer than itself for very old ones.
  setenv("OPENBLAS_CORETYPE", "SkylakeX", 0);
#elif defined(__AVX2__)
  setenv("OPENBLAS_CORETYPE", "Haswell", 0);
#endif
  for (const char* library : {"libopenblas.so.0", "libblas.so.3"}) {
    if (void* handle = dlopen(library, RTLD_NOW | RTLD_LOCAL)) return reinterpret_cast<Sgemm*>(dlsym(handle, "sgemm_"));
  }
  fault("cuBLAS needs a host BLAS: install the packages in tests/virtual_gpu/apt-packages.txt");
}

// A matrix as floats: itself if it already is, else a dense copy. So is one with elements too far apart for the 32-bit
// offsets of OpenBLAS's AVX-512 kernels.
class AsFloats {
 public:
  AsFloats(const HostMatrix& matrix, bool read)
      : matrix_(matrix),
        in_place_(matrix.element == Element::kFloat && int64_t{matrix.leading} * matrix.columns < kFarElements) {
    if (in_place_) return;
    copy_.resize(static_cast<size_t>(matrix.rows) * matrix.columns);
    if (!read) return;
    if (matrix.element == Element::kFloat) pair_up<float>([](float& stored, float& value) { value = stored; });
    if (matrix.element == Element::kHalf) pair_up([](uint16_t& stored, float& value) { value = Half::widen(stored); });
    if (matrix.element == Element::kBFloat)
      pair_up([](uint16_t& stored, float& value) { value = BFloat::widen(stored); });
  }

  float* data() { return in_place_ ? reinterpret_cast<float*>(matrix_.data) : copy_.data(); }
  int leading() const { return in_place_ ? matrix_.leading : std::max(1, matrix_.rows); }

  void write_back() {
    if (in_place_) return;
    if (matrix_.element == Element::kFloat) pair_up<float>([](float& stored, float& value) { stored = value; });
    if (matrix_.element == Element::kHalf)
      pair_up([](uint16_t& stored, float& value) { stored = Half::narrow(value); });
    if (matrix_.element == Element::kBFloat)
      pair_up([](uint16_t& stored, float& value) { stored = BFloat::narrow(value); });
  }

 private:
  template <class Stored = uint16_t, class Visit>
  void pair_up(Visit visit) {
    const size_t rows = matrix_.rows;
    for (size_t column = 0; column < static_cast<size_t>(matrix_.columns); ++column) {
      Stored* stored = reinterpret_cast<Stored*>(matrix_.data) + column * matrix_.leading;
      float* values = copy_.data() + column * rows;
      for (size_t row = 0; row < rows; ++row) visit(stored[row], values[row]);
    }
  }

  static constexpr int64_t kFarElements = int64_t{1} << 28;

  HostMatrix matrix_;
  bool in_place_;
  std::vector<float> copy_;
};

}  // namespace

void host_gemm(float alpha, const HostMatrix& a, const HostMatrix& b, float beta, const HostMatrix& c,
               const std::optional<HostMatrix>& bias, const HostMatrix& d) {
  static Sgemm* const sgemm = load_sgemm();
  AsFloats left(a, true);
  AsFloats right(b, true);
  const size_t size = size_of(d.element);
  for (size_t column = 0; beta != 0 && c.data != d.data && column < static_cast<size_t>(d.columns); ++column) {
    std::copy_n(c.data + column * c.leading * size, d.rows * size, d.data + column * d.leading * size);
  }
  AsFloats product(d, beta != 0);
  const int depth = a.transposed ? a.rows : a.columns;
  const int left_leading = left.leading();
  const int right_leading = right.leading();
  const int product_leading = product.leading();
  sgemm(a.transposed ? "T" : "N", b.transposed ? "T" : "N", &c.rows, &c.columns, &depth, &alpha, left.data(),
        &left_leading, right.data(), &right_leading, &beta, product.data(), &product_leading);
  if (bias) {
    AsFloats added(*bias, true);
    for (size_t column = 0; column < static_cast<size_t>(d.columns); ++column) {
      for (int row = 0; row < d.rows; ++row) product.data()[column * product_leading + row] += added.data()[row];
    }
  }
  product.write_back();
}

}  // namespace virtual_gpu
