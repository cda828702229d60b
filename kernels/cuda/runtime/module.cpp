// The module's entry point: finds the cards, and says why when one cannot be used.
#include <cstdlib>

#include "backend/cuda_module.hpp"
#include "core/error.hpp"
#include "cuda/runtime/cuda_backend.hpp"
#include "cuda/runtime/kernel_list.hpp"
#include "cuda/runtime/nccl_communicator.hpp"
#include "cuda/runtime/status.hpp"

namespace finetune::cuda {
namespace {

constexpr int kToolkitMajor = CUDART_VERSION / 1000;
constexpr int kOldestDriver = kToolkitMajor >= 13 ? 580 : 525;
constexpr int kMaxwell = 50;
constexpr int kPascal = 60;

std::string version_name(int version) { return fmt::format("{}.{}", version / 1000, version % 1000 / 10); }

int driver_version() {
  int version = 0;
  check(cudaDriverGetVersion(&version), "asking for the driver's version");
  return version;
}

std::string architecture_names() {
  std::string names;
  for (const int architecture : kernel_list().architectures) {
    names += fmt::format("{}{}", names.empty() ? "" : " ", architecture / 10);
  }
  return names;
}

// A driver too old for the runtime will not even name its cards, so the message has to cover Kepler too.
[[noreturn]] void refuse_driver(int driver) {
  const std::string cause = fmt::format("the NVIDIA driver is too old: it serves CUDA {}, and this build uses CUDA {}",
                                        version_name(driver), version_name(CUDART_VERSION));
  if (driver >= 12000 && kToolkitMajor > 12) {
    throw InputError("{}; install driver {} or newer, or run scripts/build.sh --cuda 12", cause, kOldestDriver);
  }
  throw InputError("{}; install driver {} or newer (Kepler cards such as the K80 have none, and cannot be used)", cause,
                   kOldestDriver);
}

[[noreturn]] void refuse_for_want_of_cards() {
  if (const char* visible = std::getenv("CUDA_VISIBLE_DEVICES")) {
    throw InputError("no NVIDIA GPU is visible, and CUDA_VISIBLE_DEVICES is \"{}\"; correct or unset it", visible);
  }
  throw InputError("no NVIDIA GPU was found; see whether nvidia-smi lists one, and start containers with --gpus all");
}

int count_cards() {
  const int driver = driver_version();
  if (driver == 0) {
    throw InputError("no NVIDIA driver was found; install driver {} or newer, and start containers with --gpus all",
                     kOldestDriver);
  }
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status == cudaErrorInsufficientDriver || driver / 1000 < kToolkitMajor) refuse_driver(driver);
  if (status == cudaErrorNoDevice || (status == cudaSuccess && count == 0)) refuse_for_want_of_cards();
  if (status != cudaSuccess) {
    throw InputError("CUDA cannot start: {}; see whether nvidia-smi works, and reboot if the driver was just updated",
                     cudaGetErrorString(status));
  }
  return count;
}

DeviceInfo describe(int index) {
  cudaDeviceProp card{};
  check(cudaGetDeviceProperties(&card, index), "asking about a GPU");
  return {.kind = DeviceKind::cuda,
          .name = card.name,
          .total_bytes = static_cast<int64_t>(card.totalGlobalMem),
          .compute_capability = 10 * card.major + card.minor,
          .multiprocessors = card.multiProcessorCount};
}

[[noreturn]] void refuse_card(const DeviceInfo& device) {
  const int capability = device.compute_capability;
  const std::string card = fmt::format("{} (compute capability {}.{})", device.name, capability / 10, capability % 10);
  if (capability < kPascal) {
    throw InputError("{} is a {} card, which cannot be used; the oldest that can are Pascal cards such as the P100",
                     card, capability < kMaxwell ? "Kepler or older" : "Maxwell");
  }
  if (capability < kTuring && kToolkitMajor > 12) {
    throw InputError("{} is too old for CUDA {}; run scripts/build.sh --cuda 12 and use build-cuda12/finetune", card,
                     kToolkitMajor);
  }
  throw InputError("this build has no code for {}, only for {}; configure it with -DCMAKE_CUDA_ARCHITECTURES={}", card,
                   architecture_names(), capability);
}

void load_kernels(const DeviceInfo& device) {
  for (const void* kernel : kernel_list().kernels) {
    cudaFuncAttributes attributes{};
    const cudaError_t status = cudaFuncGetAttributes(&attributes, kernel);
    if (status == cudaErrorNoKernelImageForDevice || status == cudaErrorInvalidDeviceFunction) refuse_card(device);
    if (status == cudaErrorUnsupportedPtxVersion) {
      throw InputError(
          "the driver serves CUDA {}, so it cannot compile this build's CUDA {} kernels for {}; update it, or "
          "configure the build with -DCMAKE_CUDA_ARCHITECTURES={}",
          version_name(driver_version()), version_name(CUDART_VERSION), device.name, device.compute_capability);
    }
    check(status, "loading the kernels");
  }
}

class Module final : public CudaModule {
 public:
  CudaVersions versions() override { return {CUDART_VERSION, driver_version(), architecture_names()}; }

  std::vector<DeviceInfo> devices() override {
    std::vector<DeviceInfo> cards(count_cards());
    for (size_t index = 0; index < cards.size(); ++index) cards[index] = describe(static_cast<int>(index));
    return cards;
  }

  // The driver compiles an older architecture's PTX for any newer card.
  void check_supported(const DeviceInfo& device) override {
    if (10 * device.compute_capability < kernel_list().architectures.front()) refuse_card(device);
  }

  std::unique_ptr<Backend> open(int index) override {
    const int count = count_cards();
    if (index < 0 || index >= count) {
      throw InputError("there is no GPU {}; the visible ones are numbered from 0 to {}", index, count - 1);
    }
    const DeviceInfo device = describe(index);
    check_supported(device);
    check(cudaSetDevice(index), "opening the GPU");
    load_kernels(device);
    return std::make_unique<CudaBackend>(device);
  }

  bool is_integrated(Backend& device) override { return dynamic_cast<CudaBackend&>(device).is_integrated(); }

  CommunicatorId new_communicator_id() override { return new_nccl_id(); }

  std::unique_ptr<Communicator> connect(Backend& device, const CommunicatorId& id, int rank, int size) override {
    return connect_nccl(dynamic_cast<CudaBackend&>(device), id, rank, size);
  }
};

}  // namespace
}  // namespace finetune::cuda

extern "C" finetune::CudaModule* finetune_cuda_module() {
  static finetune::cuda::Module module;
  return &module;
}
