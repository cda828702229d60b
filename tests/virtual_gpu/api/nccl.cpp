// NCCL between processes. A collective is done inside the call; one that cannot finish stalls its stream instead,
// as on a card, until the communicator is aborted.
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <memory>
#include <optional>
#include <utility>

#include "api/runtime.hpp"
#include "common/fault.hpp"
#include "device/collective.hpp"

namespace virtual_gpu {
namespace {

constexpr size_t kDeviceBytes = 600 * kMiB;
constexpr std::string_view kIdPrefix = "/virtual-gpu-nccl-";

struct Communicator {
  Communicator(const std::string& id, int own_rank, int ranks)
      : peers(id, own_rank, ranks), rank(own_rank), size(ranks) {}

  PeerGroup peers;
  int rank;
  int size;
  int device = current_device();
  // The rest is guarded by the machine's lock.
  int64_t collectives = 0;
  Clock submitted;
  bool broken = false;
  bool aborted = false;
  std::vector<Moment> stalls;
  ncclResult_t asynchronous_error = ncclSuccess;
};

struct Request {
  std::shared_ptr<Communicator> communicator;  // Shared, since another thread may abort it meanwhile.
  Collective call;
  const void* send;
  void* receive;
  cudaStream_t stream;
};

thread_local int group_depth = 0;
thread_local std::vector<Request> grouped;
std::atomic<const char*> last_error = "";

// Guarded by the machine's lock.
auto& communicators() {
  static auto& live = *new std::map<const void*, std::shared_ptr<Communicator>>;
  return live;
}

std::shared_ptr<Communicator> communicator_of(const void* handle) {
  const std::lock_guard lock(MachineLock::mutex());
  if (!communicators().contains(handle)) fault("%p is not an NCCL communicator, or was destroyed", handle);
  return communicators()[handle];
}

ncclResult_t fail(ncclResult_t result, const char* reason) {
  last_error = reason;
  return result;
}

// In place, the smaller buffer must be this rank's part of the larger.
void check_overlap(const Request& request, Range sent, Range received, const std::string& name) {
  if (!sent.overlaps(received)) return;
  const uint64_t own_part = request.communicator->rank * request.call.part_bytes();
  const uint64_t into_sent = request.call.kind == Collective::kReduceScatter ? own_part : 0;
  const uint64_t into_received = request.call.kind == Collective::kAllGather ? own_part : 0;
  if (sent.begin + into_sent != received.begin + into_received) {
    fault("%s: the buffers overlap, but not as the in-place form requires", name.c_str());
  }
}

void perform(const Request& request) {
  Communicator& self = *request.communicator;
  const Collective& call = request.call;
  const std::string name = call.describe();
  const bool sends = call.kind != Collective::kBroadcast || call.root == self.rank;
  const Range sent = Range::of(request.send, sends ? call.send_bytes(self.size) : 0);
  const Range received = Range::of(request.receive, call.receive_bytes(self.size));
  if (sends) check_overlap(request, sent, received, name);

  const std::byte* send = nullptr;
  std::byte* receive = nullptr;
  Moment moment;
  const auto stall = [&](Machine& machine) {
    self.broken = true;
    if (self.aborted) return;
    self.stalls.push_back(moment);
    machine.timeline.stall(moment);
  };
  {
    const MachineLock machine;
    Stream& stream = stream_on(*machine, request.stream, self.device, name);
    send = machine->reach(name, request.send, sent.end - sent.begin, self.device);
    receive = machine->reach(name, request.receive, received.end - received.begin, self.device);
    Footprint footprint;
    footprint.reads.add(sent);
    footprint.writes.add(received);
    moment = machine->timeline.submit(stream, name, std::move(footprint));
    self.submitted.join(stream.clock);
    const bool hangs =
        ++self.collectives == settings().hanging_collective || (settings().peer_to_peer_hangs && self.size > 1);
    if (hangs || self.broken) return stall(*machine);
  }
  const PeerGroup::Meeting outcome = exchange(self.peers, self.rank, self.size, call, send, receive);
  if (outcome == PeerGroup::Meeting::kMet) return;
  if (outcome == PeerGroup::Meeting::kPeerClosed) {
    fault("mismatched NCCL calls:\n  rank %d: %s\n  another rank: ncclCommDestroy", self.rank, name.c_str());
  }
  const MachineLock machine;
  if (outcome == PeerGroup::Meeting::kPeerLost) self.asynchronous_error = fail(ncclRemoteError, "a rank has exited");
  stall(*machine);
}

ncclResult_t submit(const void* handle, const Collective& call, const void* send, void* receive, cudaStream_t stream) {
  const Request request{communicator_of(handle), call, send, receive, stream};
  if (!call.is_valid(request.communicator->size)) return fail(ncclInvalidArgument, "invalid type, reduction or root");
  if (group_depth == 0) {
    perform(request);
  } else if (grouped.empty() || grouped.front().communicator->device == request.communicator->device) {
    grouped.push_back(request);
  } else {
    fault("NCCL: one thread driving several devices is not supported");
  }
  return ncclSuccess;
}

ncclResult_t connect(Communicator& self, int physical_device) {
  if (!self.peers.is_open()) return fail(ncclSystemError, "cannot create shared memory in /dev/shm");
  self.peers.seat(self.rank).physical_device = physical_device;
  if (self.peers.meet() != PeerGroup::Meeting::kMet) return fail(ncclRemoteError, "a rank did not join");
  std::set<int> devices;
  for (int rank = 0; rank < self.size; ++rank) devices.insert(self.peers.seat(rank).physical_device);
  return std::ssize(devices) == self.size ? ncclSuccess : fail(ncclInvalidUsage, "Duplicate GPU detected");
}

void forget(Machine& machine, const Communicator& self) {
  if (communicators().erase(&self) != 0) machine.devices[self.device].library_bytes -= kDeviceBytes;
}

}  // namespace

extern "C" {

// Starts nothing, so that a parent can call it before forking the ranks.
ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  *id = {};
  std::snprintf(id->internal, sizeof id->internal, "%s%d-%ld", kIdPrefix.data(), getpid(),
                std::chrono::steady_clock::now().time_since_epoch().count());
  return ncclSuccess;
}

ncclResult_t ncclCommInitRank(ncclComm_t* handle, int size, ncclUniqueId id, int rank) {
  *handle = nullptr;
  id.internal[sizeof id.internal - 1] = '\0';
  const std::string name = id.internal;
  if (!name.starts_with(kIdPrefix)) fault("ncclCommInitRank: the id did not come from ncclGetUniqueId");
  if (rank < 0 || rank >= size || size > PeerGroup::kMaxRanks) return fail(ncclInvalidArgument, "invalid rank or size");
  if (initialization_status() != cudaSuccess) return fail(ncclUnhandledCudaError, "CUDA cannot start");
  const auto self = std::make_shared<Communicator>(name, rank, size);
  const ncclResult_t result = connect(*self, settings().cards[self->device].physical_index);
  self->peers.remove_name();
  if (result != ncclSuccess) return result;
  const MachineLock machine;
  Device& device = machine->devices[self->device];
  if (device.free_bytes() < kDeviceBytes) return fail(ncclUnhandledCudaError, "Cuda failure 'out of memory'");
  device.library_bytes += kDeviceBytes;
  *handle = reinterpret_cast<ncclComm_t>(self.get());
  communicators()[*handle] = self;
  return ncclSuccess;
}

ncclResult_t ncclCommDestroy(ncclComm_t handle) {
  if (handle == nullptr) return ncclSuccess;
  const auto self = communicator_of(handle);
  MachineLock machine;
  machine.wait_for(self->submitted);
  self->peers.seat(self->rank).closed = true;
  forget(*machine, *self);
  return ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t handle) {
  if (handle == nullptr) return ncclSuccess;
  const auto self = communicator_of(handle);
  const MachineLock machine;
  self->aborted = true;
  self->peers.abort();
  for (const Moment moment : self->stalls) machine->timeline.unstall(moment);
  forget(*machine, *self);
  return ncclSuccess;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t handle, ncclResult_t* error) {
  const auto self = communicator_of(handle);
  const MachineLock machine;
  *error = self->asynchronous_error;
  return ncclSuccess;
}

ncclResult_t ncclCommCount(ncclComm_t handle, int* size) {
  *size = communicator_of(handle)->size;
  return ncclSuccess;
}

ncclResult_t ncclCommUserRank(ncclComm_t handle, int* rank) {
  *rank = communicator_of(handle)->rank;
  return ncclSuccess;
}

const char* ncclGetErrorString(ncclResult_t result) {
  static constexpr std::array kTexts{"no error",
                                     "unhandled cuda error",
                                     "unhandled system error",
                                     "internal error",
                                     "invalid argument",
                                     "invalid usage",
                                     "remote process exited or there was a network error"};
  return result >= 0 && result < std::ssize(kTexts) ? kTexts[result] : "unknown result code";
}

const char* ncclGetLastError(ncclComm_t /*handle*/) { return last_error; }

ncclResult_t ncclGroupStart() {
  ++group_depth;
  return ncclSuccess;
}

ncclResult_t ncclGroupEnd() {
  if (group_depth == 0) return fail(ncclInvalidUsage, "ncclGroupEnd without ncclGroupStart");
  if (--group_depth > 0) return ncclSuccess;
  for (const Request& request : std::exchange(grouped, {})) perform(request);
  return ncclSuccess;
}

ncclResult_t ncclAllReduce(const void* send, void* receive, size_t count, ncclDataType_t type, ncclRedOp_t reduction,
                           ncclComm_t handle, cudaStream_t stream) {
  return submit(handle, {Collective::kAllReduce, count, type, reduction}, send, receive, stream);
}

ncclResult_t ncclReduceScatter(const void* send, void* receive, size_t count, ncclDataType_t type,
                               ncclRedOp_t reduction, ncclComm_t handle, cudaStream_t stream) {
  return submit(handle, {Collective::kReduceScatter, count, type, reduction}, send, receive, stream);
}

ncclResult_t ncclAllGather(const void* send, void* receive, size_t count, ncclDataType_t type, ncclComm_t handle,
                           cudaStream_t stream) {
  return submit(handle, {Collective::kAllGather, count, type}, send, receive, stream);
}

ncclResult_t ncclBroadcast(const void* send, void* receive, size_t count, ncclDataType_t type, int root,
                           ncclComm_t handle, cudaStream_t stream) {
  return submit(handle, {Collective::kBroadcast, count, type, ncclSum, root}, send, receive, stream);
}

}  // extern "C"
}  // namespace virtual_gpu
