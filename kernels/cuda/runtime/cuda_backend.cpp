#include "cuda/runtime/cuda_backend.hpp"

#include <algorithm>
#include <utility>

#include "core/error.hpp"
#include "core/host.hpp"
#include "cuda/runtime/kernel_list.hpp"
#include "cuda/runtime/status.hpp"

namespace finetune::cuda {
namespace {

struct CudaEvent final : Event {
  OwnedEvent handle = make_event();
};

cudaEvent_t handle_of(Event& event) { return static_cast<CudaEvent&>(event).handle.get(); }

int newest_architecture_for(const DeviceInfo& device) {
  int newest = 0;
  for (const int architecture : kernel_list().architectures) {
    if (architecture / 10 <= device.compute_capability) newest = architecture / 10;
  }
  return newest;
}

int attribute_of_current_card(cudaDeviceAttr attribute) {
  int index = 0;
  int value = 0;
  check(cudaGetDevice(&index), "asking about a GPU");
  check(cudaDeviceGetAttribute(&value, attribute, index), "asking about a GPU");
  return value;
}

}  // namespace

CudaBackend::CudaBackend(DeviceInfo info)
    : info_(std::move(info)),
      integrated_(attribute_of_current_card(cudaDevAttrIntegrated) != 0),
      card_{newest_architecture_for(info_), info_.multiprocessors,
            attribute_of_current_card(cudaDevAttrMaxSharedMemoryPerBlockOptin)},
      streams_{make_stream(), make_stream(), make_stream(), make_stream()},
      workspace_(make_allocation(workspace_bytes(info_), Place::device)),
      cublas_(stream(), cublas_workspace()),
      cublas_lt_(stream(), cublas_workspace()) {
  warm_up_gemms();
}

// cuBLAS takes memory for its kernels at the first GEMM of each type.
void CudaBackend::warm_up_gemms() {
  constexpr int64_t kSide = 64;
  for (const DType dtype : {DType::f32, info_.compute_capability >= kAmpere ? DType::bf16 : DType::f16}) {
    const Tensor matrices = Tensor::dense(workspace_.get(), dtype, 2 * kSide, kSide);
    const Tensor operand = matrices.slice_rows(0, kSide);
    zero(operand);
    matmul(matrices.slice_rows(kSide, kSide), operand, operand, {});
  }
  synchronize();
}

Workspace CudaBackend::workspace() const {
  expect(selected_ == Stream::compute, "only the compute stream uses the workspace");
  return {stream(), static_cast<float*>(workspace_.get()), workspace_bytes(info_)};
}

Tensor CudaBackend::cublas_workspace() const {
  return Tensor::dense(workspace().floats + Workspace::kFloats, DType::u8, 1, cublas_workspace_bytes(info_));
}

bool CudaBackend::disable_fast_path(OperationClass operations) {
  if (operations == OperationClass::gemm) return std::exchange(fast_gemms_, false);
  return operations == OperationClass::attention && std::exchange(fast_attention_, false);
}

int64_t CudaBackend::available_bytes() {
  size_t available = 0;
  size_t total = 0;
  check(cudaMemGetInfo(&available, &total), "measuring free memory");
  // An integrated GPU's figure leaves out the file cache, which the kernel gives up on demand, and ignores cgroups.
  if (integrated_) return std::min(host_memory().available_bytes, static_cast<int64_t>(total));
  return static_cast<int64_t>(available);
}

void CudaBackend::upload(Tensor out, const void* in) {
  expect(out.is_dense(), "an upload goes to a dense tensor");
  uploader_.upload(stream(), out.data, in, out.bytes());
}

void CudaBackend::download(void* out, Tensor in) {
  expect(in.is_dense(), "a download comes from a dense tensor");
  if (in.bytes() > 0) {
    check(cudaMemcpyAsync(out, in.data, in.bytes(), cudaMemcpyDeviceToHost, stream()), "copying from the GPU");
  }
  check(cudaStreamSynchronize(stream()), "running the queued work");
}

void CudaBackend::transfer(Tensor out, Tensor in) {
  expect(out.is_dense() && in.is_dense() && out.bytes() == in.bytes(), "a transfer joins dense tensors of one size");
  if (in.bytes() == 0) return;
  check(cudaMemcpyAsync(out.data, in.data, in.bytes(), cudaMemcpyDefault, stream()), "copying pinned memory");
}

std::unique_ptr<Event> CudaBackend::create_event() { return std::make_unique<CudaEvent>(); }

void CudaBackend::record(Event& event) { check(cudaEventRecord(handle_of(event), stream()), "recording an event"); }

void CudaBackend::wait(Event& event) { check(cudaStreamWaitEvent(stream(), handle_of(event), 0), "ordering streams"); }

void CudaBackend::synchronize() { check(cudaDeviceSynchronize(), "running the queued work"); }

}  // namespace finetune::cuda
