// Memory, streams and events on any back end, and what only the CUDA module has: its cards and its collectives.
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <numeric>

#include "backend/cuda_module.hpp"
#include "kernels/choices.hpp"
#include "support/scratch_folder.hpp"

namespace finetune::test {
namespace {

// Also prints them, for scripts/gpu-check.sh.
void cards_are_described() {
  const CudaVersions versions = cuda_module().versions();
  CHECK(versions.toolkit >= 12000);
  CHECK(versions.driver / 1000 >= versions.toolkit / 1000);
  CHECK_FALSE(versions.architectures.empty());
  const std::vector<DeviceInfo> cards = cuda_module().devices();
  REQUIRE_FALSE(cards.empty());
  CHECK(tested_device().info().kind == DeviceKind::cuda);
  CHECK(tested_device().info().name == cards[0].name);
  CHECK(tested_device().available_bytes() < cards[0].total_bytes);
  CHECK_THROWS_WITH(cuda_module().open(static_cast<int>(cards.size())), mentions("there is no GPU"));
  fmt::print("CUDA {}.{}, built for {}\n", versions.toolkit / 1000, versions.toolkit % 1000 / 10,
             versions.architectures);
  for (const DeviceInfo& card : cards) {
    fmt::print("card {}, sm_{}, {} MiB\n", card.name, card.compute_capability, card.total_bytes / kMiB);
  }
}

void old_cards_are_refused() {
  const auto check_card = [](const char* name, int capability) {
    cuda_module().check_supported({DeviceKind::cuda, name, 16 * kGiB, capability});
  };
  CHECK_THROWS_AS(check_card("Tesla K80", 37), InputError);
  CHECK_THROWS_WITH(check_card("Tesla K80", 37), mentions("Tesla K80") && mentions("Kepler"));
  if (cuda_module().versions().toolkit >= 13000) {
    CHECK_THROWS_WITH(check_card("Tesla P100", 60), mentions("Tesla P100") && mentions("scripts/build.sh --cuda 12"));
    CHECK_THROWS_WITH(check_card("Tesla V100", 70), mentions("scripts/build.sh --cuda 12"));
  }
  CHECK_NOTHROW(check_card("a card of the future", 200));
}

void too_much_memory_is_refused() {
  CHECK_THROWS_AS(tested_device().allocate(tested_device().info().total_bytes + kGiB, Place::device), DoesNotFit);
  // The refusal is not blamed on the next launch.
  Bench bench(tested_device(), Layout::dense);
  const Tensor out = bench.blank(1, 1, DType::f16);
  bench->copy(out, bench.place(Matrix(1, 1, 2)), Write::replace);
  CHECK(bench.read(out)(0, 0).value == 2);
}

// Element i of rank r starts as (r + 1) * (i % 7), so that every sum is exact.
void check_collectives(Backend& device, const CommunicatorId& id, int rank, int size) {
  constexpr int64_t kShard = 1001;
  const auto communicator = cuda_module().connect(device, id, rank, size);
  CHECK(communicator->rank() == rank);
  CHECK(communicator->size() == size);
  const auto pattern = [&](auto factor_of_shard) {
    return tabulate(size, kShard, [&](int64_t shard, int64_t i) { return factor_of_shard(shard) * (i % 7); });
  };
  const auto same = [](const Numbers& a, const Numbers& b) {
    return std::equal(a.begin(), a.end(), b.begin(), [](Estimate x, Estimate y) { return x.value == y.value; });
  };
  const Matrix own = pattern([&](int64_t shard) { return (rank + 1) * (shard + 1); });
  const Matrix sums = pattern([&](int64_t shard) { return size * (size + 1) / 2 * (shard + 1); });

  Bench bench(device, Layout::dense);
  const Outputs tensors = {bench.place(own), bench.place(own), bench.place(own, DType::f16)};
  device.synchronize();
  const OnStream stream(device, Stream::collective);
  communicator->all_reduce(tensors[0]);
  communicator->reduce_scatter(tensors[1]);
  communicator->all_gather(tensors[2]);
  CHECK(same(bench.read(tensors[0]).values, sums.values));
  CHECK(same(bench.read(tensors[1]).row(rank), sums.row(rank)));
  CHECK(same(bench.read(tensors[2]).values, pattern([](int64_t shard) { return (shard + 1) * (shard + 1); }).values));
  CHECK_NOTHROW(communicator->check_health());
}

// Runs this same test in a new process. CUDA does not survive a fork without an exec.
pid_t start_rank(int rank, const fs::path& id_file) {
  std::vector<std::string> words = {"env", "FINETUNE_TEST_RANK=" + std::to_string(rank),
                                    "FINETUNE_TEST_ID_FILE=" + id_file.string(), fs::read_symlink("/proc/self/exe"),
                                    "[nccl]"};
  std::vector<char*> arguments(words.size() + 1);
  std::transform(words.begin(), words.end(), arguments.begin(), [](std::string& word) { return word.data(); });
  pid_t process = 0;
  REQUIRE(posix_spawnp(&process, "env", nullptr, nullptr, arguments.data(), environ) == 0);
  return process;
}

void collectives_work() {
  const auto cards = static_cast<int>(cuda_module().devices().size());
  if (const char* rank_text = std::getenv("FINETUNE_TEST_RANK")) {
    alarm(60);  // a collective that hangs must not outlive the test
    const int rank = std::stoi(rank_text);
    CommunicatorId id;
    File(std::getenv("FINETUNE_TEST_ID_FILE"), File::Mode::read).read_at(0, id.data(), std::ssize(id));
    return check_collectives(*cuda_module().open(rank), id, rank, cards);
  }

  check_collectives(tested_device(), cuda_module().new_communicator_id(), 0, 1);
  if (cards == 1) return;
  const CommunicatorId id = cuda_module().new_communicator_id();
  const ScratchFolder folder;
  const fs::path id_file = folder.write("id", {id.data(), id.size()});
  std::vector<pid_t> processes(cards);
  for (int rank = 0; rank < cards; ++rank) processes[rank] = start_rank(rank, id_file);
  for (const pid_t process : processes) {
    int status = -1;
    CHECK(waitpid(process, &status, 0) == process);
    CHECK(status == 0);
  }
}

const bool kCudaTestsRegistered = [] {
  if (!testing_cuda()) return false;
  REGISTER_TEST_CASE(cards_are_described, "the module describes its toolkit and its cards", "[cuda][cards]");
  REGISTER_TEST_CASE(old_cards_are_refused, "a card that cannot be used is named, with the remedy", "[cuda]");
  REGISTER_TEST_CASE(too_much_memory_is_refused, "an allocation larger than the card does not fit", "[cuda]");
  REGISTER_TEST_CASE(collectives_work, "collectives work with one rank, and with a process on each card", "[nccl]");
  return true;
}();

}  // namespace

TEST_CASE("allocations are aligned and present, even when empty", "[memory]") {
  CHOOSE(place, Place::device, Place::pinned_host);
  CHOOSE(bytes, 0, 1, 1000);
  const Allocation memory = tested_device().allocate(bytes, place);
  CHECK(memory != nullptr);
  CHECK(reinterpret_cast<std::uintptr_t>(memory.get()) % 256 == 0);
  CHECK(tested_device().available_bytes() > 0);
}

TEST_CASE("the host may reuse what it uploaded at once", "[memory]") {
  CHOOSE(count, 3, 16'000, 50'000);
  constexpr int64_t kUploads = 70;
  Backend& device = tested_device();
  std::vector<int32_t> expected(kUploads * count);
  std::iota(expected.begin(), expected.end(), 0);
  const Allocation memory = device.allocate(kUploads * count * size_of(DType::i32), Place::device);
  const Tensor rows = Tensor::dense(memory.get(), DType::i32, kUploads, count);
  std::vector<int32_t> reused(count);
  for (int64_t row = 0; row < kUploads; ++row) {
    std::copy_n(expected.begin() + row * count, count, reused.begin());
    device.upload(rows.slice_rows(row, 1), reused.data());
  }
  std::vector<int32_t> downloaded(expected.size());
  device.download(downloaded.data(), rows);
  CHECK((downloaded == expected));
}

TEST_CASE("events order a double-buffered pipeline across streams", "[streams]") {
  constexpr int64_t kPieces = 6;
  constexpr int64_t kCount = 3000;
  Backend& device = tested_device();
  const Allocation pinned = device.allocate(2 * kPieces * kCount * size_of(DType::f32), Place::pinned_host);
  const Tensor host = Tensor::dense(pinned.get(), DType::f32, 2 * kPieces, kCount);
  float* const inputs = host.row<float>();
  std::iota(inputs, inputs + kPieces * kCount, 0.0F);

  struct Slot {
    Tensor in, out;
    std::unique_ptr<Event> filled, computed, emptied;
  };
  Bench bench(device, Layout::dense);
  std::array<Slot, 2> slots;
  for (Slot& slot : slots) {
    slot = {bench.blank(1, kCount), bench.blank(1, kCount), device.create_event(), device.create_event(),
            device.create_event()};
  }
  device.synchronize();

  // In the first round `emptied` has never been recorded, and must hold nothing.
  const auto stage = [&](Stream stream, Event& after, Event& done, const std::function<void()>& work) {
    const OnStream selected(device, stream);
    device.wait(after);
    work();
    device.record(done);
  };
  for (int64_t piece = 0; piece < kPieces; ++piece) {
    const Slot& slot = slots[piece % 2];
    stage(Stream::upload, *slot.emptied, *slot.filled, [&] { device.transfer(slot.in, host.slice_rows(piece, 1)); });
    stage(Stream::compute, *slot.filled, *slot.computed, [&] { device.dropout(slot.out, {slot.in}, slot.in, {}, 1); });
    stage(Stream::download, *slot.computed, *slot.emptied,
          [&] { device.transfer(host.slice_rows(kPieces + piece, 1), slot.out); });
  }
  device.synchronize();
  CHECK(std::equal(inputs, inputs + kPieces * kCount, host.row<float>(kPieces),
                   [](float in, float out) { return out == 2 * in; }));
}

TEST_CASE("zero, copy and download work on any stream", "[streams]") {
  CHOOSE(stream, Stream::collective, Stream::upload, Stream::download);
  const Matrix in = random_matrix(1, 5, 9, DType::f16);
  const Run run = [&](Bench& bench) {
    Outputs out = {bench.blank(5, 9, DType::f16), bench.place(in)};
    const std::unique_ptr<Event> event = bench->create_event();
    bench->record(*event);
    {
      const OnStream selected(bench.device(), stream);
      bench->wait(*event);
      bench->copy(out[0], out[1], Write::replace);
      bench->zero(out[1]);
      CHECK(bench.read(out[0])(4, 8).value == in(4, 8).value);
    }
    return out;
  };
  CHECK(faults(Layout::padded, run, {in, Matrix(5, 9)}) == kNone);
}

}  // namespace finetune::test
