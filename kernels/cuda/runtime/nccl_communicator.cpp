#include "cuda/runtime/nccl_communicator.hpp"

#if __has_include(<nccl.h>)

#include <nccl.h>

#include <atomic>
#include <bit>
#include <cstdio>
#include <exception>

#include "cuda/runtime/shared_library.hpp"

namespace finetune::cuda {
namespace {

// One GPU never needs NCCL, so the library is opened on first use.
struct Nccl {
  SharedLibrary library{fmt::format("libnccl.so.{}", NCCL_MAJOR),
                        "install NCCL or add its folder to LD_LIBRARY_PATH, or set gpus to 1"};
  decltype(&ncclGetUniqueId) get_unique_id = library.find<decltype(ncclGetUniqueId)>("ncclGetUniqueId");
  decltype(&ncclCommInitRank) init_rank = library.find<decltype(ncclCommInitRank)>("ncclCommInitRank");
  decltype(&ncclCommDestroy) destroy = library.find<decltype(ncclCommDestroy)>("ncclCommDestroy");
  decltype(&ncclCommAbort) abort = library.find<decltype(ncclCommAbort)>("ncclCommAbort");
  decltype(&ncclCommGetAsyncError) async_error = library.find<decltype(ncclCommGetAsyncError)>("ncclCommGetAsyncError");
  decltype(&ncclGetErrorString) describe = library.find<decltype(ncclGetErrorString)>("ncclGetErrorString");
  decltype(&ncclAllReduce) all_reduce = library.find<decltype(ncclAllReduce)>("ncclAllReduce");
  decltype(&ncclReduceScatter) reduce_scatter = library.find<decltype(ncclReduceScatter)>("ncclReduceScatter");
  decltype(&ncclAllGather) all_gather = library.find<decltype(ncclAllGather)>("ncclAllGather");
};

const Nccl& nccl() {
  static const Nccl loaded;
  return loaded;
}

void check(ncclResult_t result, const char* doing) {
  if (result == ncclSuccess) return;
  throw RunError("NCCL failed while {}: {}; NCCL_DEBUG=WARN makes it say more", doing, nccl().describe(result));
}

class NcclCommunicator final : public Communicator {
 public:
  NcclCommunicator(CudaBackend& device, const CommunicatorId& id, int rank, int size)
      : device_(device), rank_(rank), size_(size), library_(nccl()) {
    check(library_.init_rank(&comm_, size, std::bit_cast<ncclUniqueId>(id), rank), "connecting the GPUs");
  }
  NcclCommunicator(const NcclCommunicator&) = delete;
  NcclCommunicator& operator=(const NcclCommunicator&) = delete;

  // An orderly close waits for the collectives in flight, which after a failure may never end.
  ~NcclCommunicator() override {
    const ncclResult_t result =
        failed_ || std::uncaught_exceptions() > 0 ? library_.abort(comm_) : library_.destroy(comm_);
    if (result != ncclSuccess) {
      std::fprintf(stderr, "warning: NCCL failed while closing: %s\n", library_.describe(result));
    }
  }

  int rank() const override { return rank_; }
  int size() const override { return size_; }

  void all_reduce(Tensor values) override { sum_into(values, values, library_.all_reduce); }

  void reduce_scatter(Tensor values) override { sum_into(own_shard(values), values, library_.reduce_scatter); }

  void all_gather(Tensor values) override {
    const Tensor shard = own_shard(values);
    if (shard.elements() == 0) return;
    note(library_.all_gather(shard.data, values.data, shard.bytes(), ncclUint8, comm_, device_.stream()),
         "gathering from the GPUs");
  }

  void check_health() override {
    ncclResult_t pending = ncclSuccess;
    note(library_.async_error(comm_, &pending), "reporting its state");
    note(pending, "moving data between the GPUs");
  }

 private:
  Tensor own_shard(const Tensor& values) const {
    expect(values.elements() % size_ == 0, "a tensor divides into equal shards");
    const int64_t count = values.elements() / size_;
    return values.flat().slice_cols(rank_ * count, count);
  }

  void sum_into(const Tensor& out, const Tensor& values, decltype(&ncclAllReduce) reduce) {
    expect(values.is_dense() && values.dtype == DType::f32, "collectives sum dense fp32 tensors");
    if (out.elements() == 0) return;
    note(reduce(values.data, out.data, out.elements(), ncclFloat32, ncclSum, comm_, device_.stream()),
         "summing over the GPUs");
  }

  void note(ncclResult_t result, const char* doing) {
    if (result != ncclSuccess) failed_ = true;
    check(result, doing);
  }

  CudaBackend& device_;
  int rank_;
  int size_;
  const Nccl& library_;
  ncclComm_t comm_ = nullptr;
  std::atomic<bool> failed_ = false;
};

}  // namespace

CommunicatorId new_nccl_id() {
  ncclUniqueId id{};
  check(nccl().get_unique_id(&id), "starting");
  return std::bit_cast<CommunicatorId>(id);
}

std::unique_ptr<Communicator> connect_nccl(CudaBackend& device, const CommunicatorId& id, int rank, int size) {
  return std::make_unique<NcclCommunicator>(device, id, rank, size);
}

}  // namespace finetune::cuda

#else

#include "core/error.hpp"

namespace finetune::cuda {

CommunicatorId new_nccl_id() {
  throw InputError("this program was built without nccl.h; build it again with scripts/build.sh, or set gpus to 1");
}

std::unique_ptr<Communicator> connect_nccl(CudaBackend&, const CommunicatorId&, int, int) {
  new_nccl_id();
  return nullptr;
}

}  // namespace finetune::cuda

#endif
