// cuBLASLt: a GEMM with a bias and an addend of its own. The heuristic offers one algorithm from Ampere on, and none
// before.
#include <cublasLt.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "api/gemm.hpp"
#include "api/runtime.hpp"
#include "common/fault.hpp"

struct cublasLtContext {
  int device = 0;
};

namespace virtual_gpu {
namespace {

struct Description {
  cublasComputeType_t compute;
  cublasOperation_t a_operation = CUBLAS_OP_N;
  cublasOperation_t b_operation = CUBLAS_OP_N;
  cublasLtEpilogue_t epilogue = CUBLASLT_EPILOGUE_DEFAULT;
  const void* bias = nullptr;
};

struct Layout {
  cudaDataType type;
  int rows, columns, leading;

  std::pair<int, int> shape_after(cublasOperation_t operation) const {
    return operation == CUBLAS_OP_N ? std::pair(rows, columns) : std::pair(columns, rows);
  }
};

// The algorithm that is offered takes all the liberties that this allows.
struct Preference {
  uint64_t workspace_bytes = 0;
  uint32_t reductions = CUBLASLT_REDUCTION_SCHEME_MASK;
  std::array<uint32_t, 4> alignments{256, 256, 256, 256};  // of A, B, C and D
};
static_assert(sizeof(Preference) <= sizeof(cublasLtMatmulAlgo_t));

template <class Object, class Opaque>
Object& as(Opaque* handle) {
  return *reinterpret_cast<Object*>(handle);
}

template <class Object, class Opaque>
cublasStatus_t create(Opaque** handle, Object object) {
  *handle = reinterpret_cast<Opaque*>(new Object(object));
  return CUBLAS_STATUS_SUCCESS;
}

template <class Object, class Opaque>
cublasStatus_t destroy(Opaque* handle) {
  delete &as<Object>(handle);
  return CUBLAS_STATUS_SUCCESS;
}

template <class Value>
cublasStatus_t assign(Value& field, const void* value, size_t bytes) {
  if (bytes != sizeof(Value)) fault("cuBLASLt: an attribute of %zu bytes was given %zu", sizeof(Value), bytes);
  std::memcpy(&field, value, bytes);
  return CUBLAS_STATUS_SUCCESS;
}

}  // namespace

extern "C" {

cublasStatus_t cublasLtCreate(cublasLtHandle_t* handle) {
  if (initialization_status() != cudaSuccess) return CUBLAS_STATUS_NOT_INITIALIZED;
  return create(handle, cublasLtContext{current_device()});
}

cublasStatus_t cublasLtDestroy(cublasLtHandle_t handle) { return destroy<cublasLtContext>(handle); }

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t* description, cublasComputeType_t compute,
                                        cudaDataType_t scale) {
  if (compute != CUBLAS_COMPUTE_32F || scale != CUDA_R_32F) fault("cuBLASLt: only fp32 sums and scales are supported");
  return create(description, Description{compute});
}

cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t description) { return destroy<Description>(description); }

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t handle, cublasLtMatmulDescAttributes_t attribute,
                                              const void* value, size_t bytes) {
  Description& description = as<Description>(handle);
  if (attribute == CUBLASLT_MATMUL_DESC_TRANSA) return assign(description.a_operation, value, bytes);
  if (attribute == CUBLASLT_MATMUL_DESC_TRANSB) return assign(description.b_operation, value, bytes);
  if (attribute == CUBLASLT_MATMUL_DESC_EPILOGUE) return assign(description.epilogue, value, bytes);
  if (attribute == CUBLASLT_MATMUL_DESC_BIAS_POINTER) return assign(description.bias, value, bytes);
  fault("cuBLASLt: attribute %d of a GEMM is not supported", attribute);
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* layout, cudaDataType type, uint64_t rows,
                                          uint64_t columns, int64_t leading) {
  return create(layout, Layout{type, static_cast<int>(rows), static_cast<int>(columns), static_cast<int>(leading)});
}

cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t layout) { return destroy<Layout>(layout); }

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t* preference) {
  return create(preference, Preference{});
}

cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t preference) {
  return destroy<Preference>(preference);
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t handle,
                                                    cublasLtMatmulPreferenceAttributes_t attribute, const void* value,
                                                    size_t bytes) {
  Preference& preference = as<Preference>(handle);
  if (attribute == CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES) return assign(preference.workspace_bytes, value, bytes);
  if (attribute == CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK) return assign(preference.reductions, value, bytes);
  if (attribute >= CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES &&
      attribute <= CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES) {
    return assign(preference.alignments.at(attribute - CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES), value, bytes);
  }
  fault("cuBLASLt: preference %d is not supported", attribute);
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t handle, cublasLtMatmulDesc_t /*description*/,
                                              cublasLtMatrixLayout_t /*a*/, cublasLtMatrixLayout_t /*b*/,
                                              cublasLtMatrixLayout_t /*c*/, cublasLtMatrixLayout_t /*d*/,
                                              cublasLtMatmulPreference_t preference, int wanted,
                                              cublasLtMatmulHeuristicResult_t* results, int* count) {
  if (wanted < 1) return CUBLAS_STATUS_INVALID_VALUE;
  *count = settings().epilogues && settings().cards.at(handle->device).card->architecture >= 80 ? 1 : 0;
  if (*count == 0) return CUBLAS_STATUS_NOT_SUPPORTED;
  *results = {};
  as<Preference>(&results->algo) = as<Preference>(preference);
  results->workspaceSize = as<Preference>(preference).workspace_bytes;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t operation, const void* alpha, const void* a,
                              cublasLtMatrixLayout_t a_layout, const void* b, cublasLtMatrixLayout_t b_layout,
                              const void* beta, const void* c, cublasLtMatrixLayout_t c_layout, void* d,
                              cublasLtMatrixLayout_t d_layout, const cublasLtMatmulAlgo_t* algorithm, void* workspace,
                              size_t workspace_bytes, cudaStream_t stream) {
  if (algorithm == nullptr) fault("cuBLASLt: a GEMM without an algorithm from the heuristic is not supported");
  const auto& description = as<Description>(operation);
  const auto& offered = as<const Preference>(algorithm);
  const std::array pointers{a, b, c, static_cast<const void*>(d)};
  const std::array layouts{as<Layout>(a_layout), as<Layout>(b_layout), as<Layout>(c_layout), as<Layout>(d_layout)};
  for (size_t i = 0; i < pointers.size(); ++i) {
    if (reinterpret_cast<uintptr_t>(pointers.at(i)) % offered.alignments.at(i) != 0) {
      fault("cuBLASLt: %c is less aligned than the heuristic was told", "ABCD"[i]);
    }
  }
  if (workspace_bytes < offered.workspace_bytes || reinterpret_cast<uintptr_t>(workspace) % 256 != 0) {
    fault("cuBLASLt: the workspace is smaller than the heuristic was told, or is not aligned to 256 bytes");
  }
  const auto& [left, right, addend, result] = layouts;
  const auto [m, k] = left.shape_after(description.a_operation);
  const int n = result.columns;
  if (right.shape_after(description.b_operation) != std::pair(k, n) || result.rows != m || addend.rows != m ||
      addend.columns != n || addend.type != result.type || (c == d && addend.leading != result.leading)) {
    fault("cuBLASLt: the layouts of a GEMM do not agree");
  }
  const bool biased = description.epilogue == CUBLASLT_EPILOGUE_BIAS;
  if (biased ? description.bias == nullptr : description.epilogue != CUBLASLT_EPILOGUE_DEFAULT) {
    fault("cuBLASLt: epilogue %d is not supported, or lacks its bias", description.epilogue);
  }
  Gemm gemm{"cublasLtMatmul",
            m,
            n,
            k,
            1,
            description.compute,
            alpha,
            beta,
            {"A", a, left.type, left.leading, 0, description.a_operation},
            {"B", b, right.type, right.leading, 0, description.b_operation},
            {"D", d, result.type, result.leading}};
  if (c != d) gemm.addend = {"C", c, addend.type, addend.leading};
  if (biased) gemm.bias = description.bias;
  run_gemm({handle->device, stream, CUBLAS_POINTER_MODE_HOST, Range::of(workspace, workspace_bytes)}, gemm);
  return CUBLAS_STATUS_SUCCESS;
}

}  // extern "C"
}  // namespace virtual_gpu
