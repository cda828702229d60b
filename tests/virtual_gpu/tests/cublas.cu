#include <cublasLt.h>
#include <cublas_v2.h>
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "harness.cuh"

namespace {

constexpr int kM = 5, kN = 7, kK = 3, kLeading = 9, kStride = 70, kBatch = 2;

cublasHandle_t new_handle() {
  cublasHandle_t handle = nullptr;
  EXPECT_OK(cublasCreate(&handle));
  return handle;
}

template <class In, class Out>
void check_products(cublasHandle_t handle, cudaDataType in_type, cudaDataType out_type) {
  for (const auto a_operation : {CUBLAS_OP_N, CUBLAS_OP_T}) {
    for (const auto b_operation : {CUBLAS_OP_N, CUBLAS_OP_T}) {
      const auto left = tabulate<In>(kBatch * kStride, small_number);
      const auto right = tabulate<In>(kBatch * kStride, [](size_t i) { return small_number(i + 500); });
      auto expected = tabulate<float>(kBatch * kStride, [](size_t i) { return i % 11; });
      const DeviceArray<In> a(left), b(right);
      const DeviceArray<Out> c(std::vector<Out>(expected.begin(), expected.end()));
      const float alpha = 2, beta = -1;
      EXPECT_OK(cublasGemmStridedBatchedEx(handle, a_operation, b_operation, kM, kN, kK, &alpha, a.get(), in_type,
                                           kLeading, kStride, b.get(), in_type, kLeading, kStride, &beta, c.get(),
                                           out_type, kLeading, kStride, kBatch, CUBLAS_COMPUTE_32F,
                                           CUBLAS_GEMM_DEFAULT));
      for (int i = 0; i < kBatch * kM * kN; ++i) {
        const auto at = [&](cublasOperation_t operation, int row, int column) {
          return i / (kM * kN) * kStride +
                 (operation == CUBLAS_OP_N ? row + column * kLeading : column + row * kLeading);
        };
        const int row = i % kM, column = i / kM % kN;
        float& sum = expected[at(CUBLAS_OP_N, row, column)] *= beta;
        for (int k = 0; k < kK; ++k)
          sum += alpha * float(left[at(a_operation, row, k)]) * float(right[at(b_operation, k, column)]);
      }
      const std::vector<Out> actual = c.read();
      EXPECT(std::vector<float>(actual.begin(), actual.end()) == expected);
    }
  }
}

// A valid product of 4 by 4 matrices of ones, for a case to spoil.
struct Product {
  void run() {
    const float alpha = 1, beta = 0;
    EXPECT_OK(cublasGemmEx(handle, CUBLAS_OP_N, CUBLAS_OP_N, 4, n, 4, &alpha, ones.get(), a_type, a_leading, ones.get(),
                           CUDA_R_32F, 4, &beta, output, CUDA_R_32F, 4, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT));
  }

  cublasHandle_t handle = new_handle();
  DeviceArray<float> ones{std::vector<float>(16, 1)};
  DeviceArray<float> result{16};
  float* output = result.get();
  cudaDataType a_type = CUDA_R_32F;
  int a_leading = 4;
  int n = 4;
};

// D = 2 A^T B - C + bias through cuBLASLt, with any algorithm that it offers. Returns whether there was one.
bool check_epilogue(int misalignment = 0) {
  const auto left = tabulate<float>(kStride, small_number);
  const auto right = tabulate<float>(kStride, [](size_t i) { return small_number(i + 500); });
  const auto addend = tabulate<float>(kStride, [](size_t i) { return i % 11; });
  const DeviceArray<float> a(left), b(right), c(addend), bias(left), d(kM * kN);
  cublasLtHandle_t handle = nullptr;
  cublasLtMatmulDesc_t gemm = nullptr;
  cublasLtMatmulPreference_t preference = nullptr;
  EXPECT_OK(cublasLtCreate(&handle));
  EXPECT_OK(cublasLtMatmulDescCreate(&gemm, CUBLAS_COMPUTE_32F, CUDA_R_32F));
  EXPECT_OK(cublasLtMatmulPreferenceCreate(&preference));
  const auto set = [&](cublasLtMatmulDescAttributes_t attribute, auto value) {
    EXPECT_OK(cublasLtMatmulDescSetAttribute(gemm, attribute, &value, sizeof value));
  };
  set(CUBLASLT_MATMUL_DESC_TRANSA, CUBLAS_OP_T);
  set(CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);
  set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias.get());
  const auto layout = [](int rows, int columns, int leading) {
    cublasLtMatrixLayout_t made = nullptr;
    EXPECT_OK(cublasLtMatrixLayoutCreate(&made, CUDA_R_32F, rows, columns, leading));
    return made;
  };
  const cublasLtMatrixLayout_t of[] = {layout(kK, kM, kLeading), layout(kK, kN, kLeading), layout(kM, kN, kLeading),
                                       layout(kM, kN, kM)};
  cublasLtMatmulHeuristicResult_t offer{};
  int offers = 0;
  cublasLtMatmulAlgoGetHeuristic(handle, gemm, of[0], of[1], of[2], of[3], preference, 1, &offer, &offers);
  if (offers == 0) return false;
  const float alpha = 2, beta = -1;
  EXPECT_OK(cublasLtMatmul(handle, gemm, &alpha, a.get() + misalignment, of[0], b.get(), of[1], &beta, c.get(), of[2],
                           d.get(), of[3], &offer.algo, nullptr, 0, nullptr));
  const auto expected = tabulate<float>(kM * kN, [&](size_t i) {
    const size_t row = i % kM, column = i / kM;
    float sum = left[row] - addend[row + column * kLeading];
    for (int k = 0; k < kK; ++k) sum += alpha * left[k + row * kLeading] * right[k + column * kLeading];
    return sum;
  });
  EXPECT(d.read() == expected);
  return true;
}

}  // namespace

TEST_CASE(cublas_lt_epilogue) { EXPECT(check_epilogue()); }
TEST_CASE(cublas_lt_offers_nothing) { EXPECT(!check_epilogue()); }
TEST_CASE(cublas_lt_misaligned) { check_epilogue(4); }

TEST_CASE(cublas_products) {
  Product product;
  const DeviceArray<char> workspace(4 << 20);
  EXPECT_OK(cublasSetWorkspace(product.handle, workspace.get(), workspace.bytes()));
  EXPECT_OK(cublasSetMathMode(product.handle, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION));
  product.run();  // With beta at zero, the NaNs in the fresh result must not be read.
  EXPECT(product.result.read() == std::vector<float>(16, 4));
  check_products<float, float>(product.handle, CUDA_R_32F, CUDA_R_32F);
  check_products<__half, float>(product.handle, CUDA_R_16F, CUDA_R_32F);
  check_products<__half, __half>(product.handle, CUDA_R_16F, CUDA_R_16F);
  check_products<__nv_bfloat16, float>(product.handle, CUDA_R_16BF, CUDA_R_32F);
  check_products<__nv_bfloat16, __nv_bfloat16>(product.handle, CUDA_R_16BF, CUDA_R_16BF);
  EXPECT_OK(cublasDestroy(product.handle));
}

TEST_CASE(cublas_short_leading_dimension) { Product{.a_leading = 3}.run(); }
TEST_CASE(cublas_matrix_too_large) { Product{.n = 5}.run(); }
TEST_CASE(cublas_mixed_inputs) { Product{.a_type = CUDA_R_16F}.run(); }

TEST_CASE(cublas_output_is_an_input) {
  Product product;
  product.output = product.ones.get();
  product.run();
}

TEST_CASE(cublas_result_read_too_soon) {
  Product product;
  EXPECT_OK(cublasSetStream(product.handle, independent_stream()));
  product.run();
  product.result.read();
}
