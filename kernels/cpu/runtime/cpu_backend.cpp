#include "cpu/runtime/cpu_backend.hpp"

#include <omp.h>
#include <sys/mman.h>

#include <cstdlib>
#include <utility>

#ifdef __SSE__
#include <xmmintrin.h>
#endif

#include "core/error.hpp"
#include "core/host.hpp"
#include "core/wording.hpp"
#include "cpu/gemm/onednn.hpp"
#include "cpu/open.hpp"
#include "cpu/runtime/signal_thread.hpp"

namespace finetune::cpu {
namespace {

// Tiny probabilities and long-idle moments become subnormal, and many cores are a hundred times slower on those.
void flush_subnormals_in_every_thread() {
#ifdef __SSE__
#pragma omp parallel
  _MM_SET_FLUSH_ZERO_MODE(_MM_FLUSH_ZERO_ON);
#endif
}

}  // namespace

DeviceInfo describe(int threads) {
  // OpenMP's own default follows OMP_NUM_THREADS, but not a container's quota.
  static const int default_threads = std::min(omp_get_max_threads(), usable_cores());
  return {.kind = DeviceKind::cpu,
          .name = "CPU",
          .total_bytes = host_memory().total_bytes,
          .threads = threads > 0 ? threads : default_threads,
          .bf16_instructions = has_bf16_instructions()};
}

std::unique_ptr<Backend> open(int threads) { return std::make_unique<CpuBackend>(describe(threads)); }

CpuBackend::CpuBackend(DeviceInfo info)
    : info_(std::move(info)), workspace_(allocate(workspace_bytes(info_), Place::device)) {
  divert_signals_to_idle_thread();
  omp_set_dynamic(0);
  omp_set_num_threads(info_.threads);
  flush_subnormals_in_every_thread();
}

bool CpuBackend::disable_fast_path(OperationClass operations) {
  return operations == OperationClass::gemm && std::exchange(bf16_gemms_, false);
}

int64_t CpuBackend::available_bytes() { return host_memory().available_bytes; }

Allocation CpuBackend::allocate(int64_t bytes, Place) {
  constexpr int64_t kHugePage = 2 * kMiB;
  const bool large = bytes >= 8 * kHugePage;
  void* memory = nullptr;
  if (posix_memalign(&memory, large ? kHugePage : 256, static_cast<size_t>(std::max<int64_t>(bytes, 1))) != 0) {
    throw DoesNotFit("cannot allocate {} of RAM; close other programs, or set memory.limit_gib lower",
                     format_bytes(bytes));
  }
  // Only a hint: GEMMs over large matrices miss the TLB far less with huge pages.
  if (large) madvise(memory, static_cast<size_t>(bytes), MADV_HUGEPAGE);
  return {memory, [](void* owned) { std::free(owned); }};
}

void CpuBackend::upload(Tensor out, const void* in) { convert(out.data, out.dtype, in, out.dtype, out.elements()); }

void CpuBackend::download(void* out, Tensor in) { convert(out, in.dtype, in.data, in.dtype, in.elements()); }

}  // namespace finetune::cpu
