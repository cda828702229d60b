#include "devices/team.hpp"

#include <unistd.h>

#include <algorithm>

#include "core/host.hpp"
#include "core/stop_signal.hpp"
#include "core/wording.hpp"
#include "devices/launcher.hpp"

namespace finetune {
namespace {

// Slurm can hide from each task all cards but its own, and NCCL must see its peers on the same host.
bool may_be_bound_by_slurm(int ranks_on_host) {
  return ranks_on_host > 1 && is_in_slurm_job() && cuda_module().devices().size() == 1;
}

Error start_up_failure(std::string_view cause, int ranks_on_host) {
  const std::string_view remedy =
      may_be_bound_by_slurm(ranks_on_host)
          ? "Each task sees only one GPU, so give srun --gpu-bind=none, with as many GPUs as tasks on each node"
          : "Try NCCL_P2P_DISABLE=1, a larger /dev/shm (Docker's --shm-size=1g) or setting gpus to 1";
  return {kStartUpFailure,
          fmt::format("the GPUs cannot work together: {}. {}; NCCL_DEBUG=INFO shows more", cause, remedy)};
}

ChosenDevice device_for_local_rank(const MpiWorld& world, const DeviceRequest& request) {
  const std::vector<ChosenDevice> devices = choose_devices(request);
  ChosenDevice first = devices.front();
  if (first.info.kind == DeviceKind::cpu) {
    // Ranks that the launcher did not pin would each take every core.
    const int share = std::max(1, static_cast<int>(std::thread::hardware_concurrency()) / world.local_size());
    if (request.threads == 0) first.info.threads = std::min(first.info.threads, share);
    return first;
  }
  if (may_be_bound_by_slurm(world.local_size())) return first;
  if (world.local_size() > std::ssize(devices)) {
    throw InputError("{} ranks were started on a host with {}; start one rank for each GPU", world.local_size(),
                     format_count(std::ssize(devices), "GPU"));
  }
  return devices[world.local_rank()];
}

}  // namespace

Team::Team(const ChosenDevice& device)
    : device_(open_device(device)),
      owned_communicator_(std::make_unique<SoloCommunicator>()),
      communicator_(owned_communicator_.get()) {}

Team::Team(const Assignment& assignment, const Deadlines& deadlines)
    : deadlines_(deadlines), ranks_on_host_(assignment.size), device_(cuda_module().open(assignment.device)) {
  connect(assignment.id, assignment.rank, assignment.size);
}

Team::Team(MpiWorld& world, const DeviceRequest& request, const Deadlines& deadlines)
    : deadlines_(deadlines),
      ranks_on_host_(world.local_size()),
      launched_by_mpi_(true),
      device_(open_device(device_for_local_rank(world, request))) {
  const bool on_gpu = device_->info().kind == DeviceKind::cuda;
  struct {
    bool on_gpu;
    CommunicatorId id;
  } leader{on_gpu, on_gpu && world.rank() == 0 ? cuda_module().new_communicator_id() : CommunicatorId{}};
  world.broadcast(&leader, sizeof leader);
  if (leader.on_gpu != on_gpu) throw InputError("only some ranks found a GPU; set device to \"cuda\" to see why");
  if (on_gpu) {
    connect(leader.id, world.rank(), world.size());
  } else {
    communicator_ = &world;
  }
}

void Team::connect(const CommunicatorId& id, int rank, int size) {
  const std::string overdue = fmt::format("the first all-reduce did not finish in {} s (distributed.startup_seconds)",
                                          deadlines_.startup_seconds);
  const Watchdog watchdog(
      deadlines_.startup_seconds, start_up_failure(overdue, ranks_on_host_), [] {}, abandon_run);
  try {
    owned_communicator_ = cuda_module().connect(*device_, id, rank, size);
    communicator_ = owned_communicator_.get();
    check_all_reduce();
    // NCCL takes its buffers on first use, and the plan must see what is left after that.
    barrier();
  } catch (const RunError& error) {
    abandon_run(start_up_failure(error.what(), ranks_on_host_));
  }
}

void Team::check_all_reduce() {
  const int ranks = communicator_->size();
  std::vector<float> values(static_cast<size_t>(ranks) * (65536 / ranks));
  const auto pattern = [](size_t index, int factor) { return static_cast<float>((index % 13 + 1) * factor); };
  for (size_t i = 0; i < values.size(); ++i) values[i] = pattern(i, communicator_->rank() + 1);
  const Allocation memory = device_->allocate(std::ssize(values) * size_of(DType::f32), Place::device);
  const Tensor buffer = Tensor::dense(memory.get(), DType::f32, 1, std::ssize(values));
  device_->upload(buffer, values.data());
  communicator_->all_reduce(buffer);
  device_->download(values.data(), buffer);
  communicator_->reduce_scatter(buffer);
  device_->synchronize();
  for (size_t i = 0; i < values.size(); ++i) {
    if (values[i] != pattern(i, ranks * (ranks + 1) / 2)) throw RunError("the first all-reduce gave wrong sums");
  }
}

void Team::start_watching() {
  if (communicator_->size() == 1) return;
  const RunError overdue(
      "rank {} made no progress for {} s, so another rank has stalled or a collective is stuck; run `finetune doctor`, "
      "or raise distributed.timeout_seconds if the work really takes that long",
      communicator_->rank(), deadlines_.timeout_seconds);
  watchdog_.emplace(
      deadlines_.timeout_seconds, overdue, [this] { communicator_->check_health(); }, abandon_run);
}

void Team::heartbeat() {
  if (watchdog_) watchdog_->heartbeat();
}

void Team::exchange(void* parts, int64_t bytes) {
  if (!exchange_) exchange_ = device_->allocate(exchange_bytes(communicator_->size()), Place::device);
  const Tensor buffer = Tensor::dense(exchange_.get(), DType::u8, 1, bytes);
  device_->upload(buffer, parts);
  communicator_->all_gather(buffer);
  device_->download(parts, buffer);
  heartbeat();
}

std::vector<int64_t> Team::all_gather(int64_t value) {
  std::vector<int64_t> values(static_cast<size_t>(communicator_->size()), value);
  if (values.size() > 1) exchange(values.data(), std::ssize(values) * int64_t{sizeof value});
  return values;
}

std::vector<std::string> Team::all_gather_bytes(std::string_view bytes) {
  const auto ranks = static_cast<size_t>(communicator_->size());
  if (ranks == 1) return {std::string(bytes)};
  // An update may have left collectives on another stream.
  device_->synchronize();
  const std::vector<int64_t> sizes = all_gather(std::ssize(bytes));
  std::string parts(static_cast<size_t>(exchange_bytes(communicator_->size())), '\0');
  const size_t part = parts.size() / ranks;
  std::vector<std::string> all(ranks);
  while (std::ssize(all.front()) < std::ranges::max(sizes)) {
    bytes.remove_prefix(bytes.copy(&parts[communicator_->rank() * part], part));
    exchange(parts.data(), std::ssize(parts));
    for (size_t rank = 0; rank < ranks; ++rank) all[rank].append(parts, rank * part, part);
  }
  for (size_t rank = 0; rank < ranks; ++rank) all[rank].resize(static_cast<size_t>(sizes[rank]));
  return all;
}

int64_t Team::all_min(int64_t value) { return std::ranges::min(all_gather(value)); }

void Team::throw_on_leader(const std::optional<Error>& failure) {
  const std::vector<int64_t> statuses = all_gather(failure ? failure->exit_status() : 0);
  const auto failed = std::ranges::find_if(statuses, [](int64_t status) { return status != 0; });
  if (failed == statuses.end()) return;
  const auto rank = static_cast<size_t>(failed - statuses.begin());
  const std::string message = all_gather_bytes(failure ? failure->what() : "")[rank];
  if (leads()) throw Error(narrow<int>(*failed), message);
  for (;;) barrier();
}

Hardware Team::hardware() {
  start_watching();
  Hardware shared{device_->info(), communicator_->size()};
  shared.device.compute_capability = narrow<int>(all_min(shared.device.compute_capability));
  shared.device.threads = narrow<int>(all_max(shared.device.threads));
  // Every rank must arrive at the same precision and the same rates.
  shared.device.total_bytes = all_min(shared.device.total_bytes);
  shared.device.multiprocessors = narrow<int>(all_min(shared.device.multiprocessors));
  shared.device.bf16_instructions = all_min(shared.device.bf16_instructions ? 1 : 0) > 0;
  shared.ranks_per_host = narrow<int>(all_max(ranks_on_host_));
  // A newer card's workspace may be larger than that of the oldest, for which the plan is made.
  const int64_t room = capacity_of(*device_) - workspace_bytes(device_->info());
  shared.device_capacity = all_min(room) + workspace_bytes(shared.device);
  shared.host_capacity = all_min(host_memory().available_bytes);
  shared.integrated = all_max(is_integrated(*device_) ? 1 : 0) > 0;
  stop_watching();
  return shared;
}

void abandon_run(const Error& error) {
  if (report_to_parent(error.what())) _exit(error.exit_status());
  // Under MPI every rank usually meets the same error. Rank 0's exit ends the others before they repeat it.
  const MpiWorld* world = mpi_world();
  if (world != nullptr && world->rank() != 0) sleep(3);
  announce(error);
  _exit(error.exit_status() == kStartUpFailure ? 1 : error.exit_status());
}

}  // namespace finetune
