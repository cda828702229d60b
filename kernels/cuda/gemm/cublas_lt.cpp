#include "cuda/gemm/cublas_lt.hpp"

#include <cublasLt.h>

#include <algorithm>

#include "cuda/gemm/operands.hpp"
#include "cuda/runtime/shared_library.hpp"

namespace finetune::cuda {
namespace {

struct CublasLtApi {
  SharedLibrary library{fmt::format("libcublasLt.so.{}", CUBLAS_VER_MAJOR),
                        "install the CUDA toolkit's cuBLAS or add its folder to LD_LIBRARY_PATH"};
// NOLINTNEXTLINE(bugprone-macro-parentheses): the argument is declared
#define FINETUNE_FIND(name) decltype(&cublasLt##name) name = library.find<decltype(cublasLt##name)>("cublasLt" #name)
  FINETUNE_FIND(Create);
  FINETUNE_FIND(Destroy);
  FINETUNE_FIND(MatmulDescCreate);
  FINETUNE_FIND(MatmulDescDestroy);
  FINETUNE_FIND(MatmulDescSetAttribute);
  FINETUNE_FIND(MatrixLayoutCreate);
  FINETUNE_FIND(MatrixLayoutDestroy);
  FINETUNE_FIND(MatmulPreferenceCreate);
  FINETUNE_FIND(MatmulPreferenceDestroy);
  FINETUNE_FIND(MatmulPreferenceSetAttribute);
  FINETUNE_FIND(MatmulAlgoGetHeuristic);
  FINETUNE_FIND(Matmul);
#undef FINETUNE_FIND
};

const CublasLtApi& lt() {
  static const CublasLtApi loaded;
  return loaded;
}

constexpr const char* kDescribing = "describing a GEMM";
// All the fast kernels want this much, and asking for no more keeps the choice from depending on addresses.
constexpr uint32_t kAlignment = 16;

template <class Object>
using Owned = std::unique_ptr<Object, void (*)(Object*)>;

template <auto kDestroy, class Object, class... Arguments>
Owned<Object> create(cublasStatus_t (*make)(Object**, Arguments...), std::type_identity_t<Arguments>... arguments) {
  Object* object = nullptr;
  check(make(&object, arguments...), kDescribing);
  return {object, [](Object* owned) { warn_unless_closed((lt().*kDestroy)(owned)); }};
}

bool is_aligned(const Tensor& tensor) {
  const auto pitch = static_cast<uint64_t>(leading_dimension(tensor) * size_of(tensor.dtype));
  return (reinterpret_cast<std::uintptr_t>(tensor.data) | pitch) % kAlignment == 0;
}

auto layout_of(const Tensor& matrix) {
  return create<&CublasLtApi::MatrixLayoutDestroy>(lt().MatrixLayoutCreate, type_of(matrix), matrix.cols, matrix.rows,
                                                   leading_dimension(matrix));
}

auto describe(const GemmArgs& args) {
  auto description = create<&CublasLtApi::MatmulDescDestroy>(lt().MatmulDescCreate, CUBLAS_COMPUTE_32F, CUDA_R_32F);
  const auto set = [&]<class Value>(cublasLtMatmulDescAttributes_t attribute, Value value) {
    check(lt().MatmulDescSetAttribute(description.get(), attribute, &value, sizeof(Value)), kDescribing);
  };
  set(CUBLASLT_MATMUL_DESC_TRANSA, operation(args.transpose_b));
  set(CUBLASLT_MATMUL_DESC_TRANSB, operation(args.transpose_a));
  if (args.bias) {
    set(CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);
    set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, args.bias.data);
  }
  return description;
}

auto preferences(Tensor workspace) {
  auto preference = create<&CublasLtApi::MatmulPreferenceDestroy>(lt().MatmulPreferenceCreate);
  const auto set = [&]<class Value>(cublasLtMatmulPreferenceAttributes_t attribute, Value value) {
    check(lt().MatmulPreferenceSetAttribute(preference.get(), attribute, &value, sizeof(Value)), kDescribing);
  };
  set(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, static_cast<uint64_t>(workspace.bytes()));
  // A split sum must be in fp32 and in a fixed order.
  set(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
  for (const auto matrix : {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
                            CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES}) {
    set(matrix, kAlignment);
  }
  return preference;
}

}  // namespace

CublasLt::CublasLt(cudaStream_t stream, Tensor workspace)
    : handle_(create<&CublasLtApi::Destroy>(lt().Create)), stream_(stream), workspace_(workspace) {}

bool CublasLt::gemm(Tensor out, Tensor a, Tensor b, const GemmArgs& args, const std::function<void()>& prepare) {
  const Tensor addend = args.residual ? args.residual : out;
  if (!std::ranges::all_of(std::initializer_list<Tensor>{out, a, b, addend, args.bias}, is_aligned)) return false;
  const auto description = describe(args);
  const auto left = layout_of(b);
  const auto right = layout_of(a);
  const auto added = layout_of(addend);
  const auto result = layout_of(out);

  // The library caches its answers.
  cublasLtMatmulHeuristicResult_t best{};
  int offers = 0;
  const cublasStatus_t status =
      lt().MatmulAlgoGetHeuristic(handle_.get(), description.get(), left.get(), right.get(), added.get(), result.get(),
                                  preferences(workspace_).get(), 1, &best, &offers);
  // Versions differ in how they refuse a combination of types, or an old card.
  for (const cublasStatus_t refusal :
       {CUBLAS_STATUS_NOT_SUPPORTED, CUBLAS_STATUS_INVALID_VALUE, CUBLAS_STATUS_ARCH_MISMATCH}) {
    if (status == refusal) return false;
  }
  check(status, "choosing a GEMM's algorithm");
  if (offers == 0 || best.state != CUBLAS_STATUS_SUCCESS) return false;

  prepare();
  const float beta = args.residual ? 1 : 0;
  const cublasStatus_t ran = lt().Matmul(handle_.get(), description.get(), &args.scale, b.data, left.get(), a.data,
                                         right.get(), &beta, addend.data, added.get(), out.data, result.get(),
                                         &best.algo, workspace_.data, static_cast<size_t>(workspace_.bytes()), stream_);
  // It can still refuse what its heuristic offered, and has then done nothing.
  if (ran == CUBLAS_STATUS_NOT_SUPPORTED) return false;
  check(ran, "multiplying matrices");
  return true;
}

}  // namespace finetune::cuda
