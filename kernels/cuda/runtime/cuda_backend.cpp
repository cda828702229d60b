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

bool current_card_is_integrated() {
  int index = 0;
  int integrated = 0;
  check(cudaGetDevice(&index), "asking about a GPU");
  check(cudaDeviceGetAttribute(&integrated, cudaDevAttrIntegrated, index), "asking about a GPU");
  return integrated != 0;
}

}  // namespace

CudaBackend::CudaBackend(DeviceInfo info)
    : info_(std::move(info)),
      integrated_(current_card_is_integrated()),
      architecture_(newest_architecture_for(info_)),
      streams_{make_stream(), make_stream(), make_stream(), make_stream()},
      kernel_workspace_(make_allocation(kCudaKernelWorkspace, Place::device)),
      cublas_workspace_(make_allocation(cublas_workspace_bytes(info_), Place::device)),
      cublas_(stream(), Tensor::dense(cublas_workspace_.get(), DType::u8, 1, cublas_workspace_bytes(info_))) {
  warm_up_gemms();
}

// cuBLAS takes memory for its kernels at the first GEMM of each type.
void CudaBackend::warm_up_gemms() {
  constexpr int64_t kSide = 64;
  for (const DType dtype : {DType::f32, info_.compute_capability >= kAmpere ? DType::bf16 : DType::f16}) {
    const Tensor matrices = Tensor::dense(kernel_workspace_.get(), dtype, 2 * kSide, kSide);
    const Tensor operand = matrices.slice_rows(0, kSide);
    zero(operand);
    matmul(matrices.slice_rows(kSide, kSide), operand, operand, {});
  }
  synchronize();
}

Workspace CudaBackend::workspace() const {
  expect(selected_ == Stream::compute, "only the compute stream uses the workspace");
  return {stream(), static_cast<float*>(kernel_workspace_.get())};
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
