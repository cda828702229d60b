#include "cuda/runtime/nccl_communicator.hpp"

#include <atomic>
#include <cstdio>
#include <exception>

#include "cuda/runtime/shared_library.hpp"

namespace finetune::cuda {
namespace {

// NCCL is not part of the CUDA toolkit, and one GPU never needs it, so the build does without its header. These few
// declarations are the same in every version of libnccl.so.2.
struct Group;
struct UniqueId {
  CommunicatorId bytes;
};
enum class Result : int { success = 0 };
enum class Type : int { uint8 = 1, float32 = 7 };
enum class Reduction : int { sum = 0 };

using Reduce = Result(const void* in, void* out, size_t count, Type, Reduction, Group*, cudaStream_t);
using Gather = Result(const void* in, void* out, size_t count, Type, Group*, cudaStream_t);
using Join = Result(Group**, int size, UniqueId, int rank);

struct Nccl {
  SharedLibrary library{"libnccl.so.2", "install NCCL or add its folder to LD_LIBRARY_PATH, or set gpus to 1"};
  Result (*new_id)(UniqueId*) = library.find<Result(UniqueId*)>("ncclGetUniqueId");
  Join* join = library.find<Join>("ncclCommInitRank");
  Result (*destroy)(Group*) = library.find<Result(Group*)>("ncclCommDestroy");
  Result (*abort)(Group*) = library.find<Result(Group*)>("ncclCommAbort");
  Result (*health)(Group*, Result*) = library.find<Result(Group*, Result*)>("ncclCommGetAsyncError");
  const char* (*describe)(Result) = library.find<const char*(Result)>("ncclGetErrorString");
  Reduce* all_reduce = library.find<Reduce>("ncclAllReduce");
  Reduce* reduce_scatter = library.find<Reduce>("ncclReduceScatter");
  Gather* all_gather = library.find<Gather>("ncclAllGather");
};

const Nccl& nccl() {
  static const Nccl loaded;
  return loaded;
}

void check(Result result, const char* doing) {
  if (result == Result::success) return;
  throw RunError("NCCL failed while {}: {}; NCCL_DEBUG=WARN makes it say more", doing, nccl().describe(result));
}

class NcclCommunicator final : public Communicator {
 public:
  NcclCommunicator(CudaBackend& device, const CommunicatorId& id, int rank, int size)
      : device_(device), rank_(rank), size_(size), library_(nccl()) {
    check(library_.join(&group_, size, UniqueId{id}, rank), "connecting the GPUs");
  }
  NcclCommunicator(const NcclCommunicator&) = delete;
  NcclCommunicator& operator=(const NcclCommunicator&) = delete;

  // An orderly close waits for the collectives in flight, which after a failure may never end.
  ~NcclCommunicator() override {
    const Result result = failed_ || std::uncaught_exceptions() > 0 ? library_.abort(group_) : library_.destroy(group_);
    if (result != Result::success) {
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
    note(library_.all_gather(shard.data, values.data, shard.bytes(), Type::uint8, group_, device_.stream()),
         "gathering from the GPUs");
  }

  void check_health() override {
    Result pending = Result::success;
    note(library_.health(group_, &pending), "reporting its state");
    note(pending, "moving data between the GPUs");
  }

 private:
  Tensor own_shard(const Tensor& values) const {
    expect(values.elements() % size_ == 0, "a tensor divides into equal shards");
    const int64_t count = values.elements() / size_;
    return values.flat().slice_cols(rank_ * count, count);
  }

  void sum_into(const Tensor& out, const Tensor& values, Reduce* reduce) {
    expect(values.is_dense() && values.dtype == DType::f32, "collectives sum dense fp32 tensors");
    if (out.elements() == 0) return;
    note(reduce(values.data, out.data, out.elements(), Type::float32, Reduction::sum, group_, device_.stream()),
         "summing over the GPUs");
  }

  void note(Result result, const char* doing) {
    if (result != Result::success) failed_ = true;
    check(result, doing);
  }

  CudaBackend& device_;
  int rank_;
  int size_;
  const Nccl& library_;
  Group* group_ = nullptr;
  std::atomic<bool> failed_ = false;
};

}  // namespace

CommunicatorId new_nccl_id() {
  UniqueId id{};
  check(nccl().new_id(&id), "starting");
  return id.bytes;
}

std::unique_ptr<Communicator> connect_nccl(CudaBackend& device, const CommunicatorId& id, int rank, int size) {
  return std::make_unique<NcclCommunicator>(device, id, rank, size);
}

}  // namespace finetune::cuda
