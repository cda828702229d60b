// Number formats, random numbers and the host's limits.
#include <cmath>

#include "backend/operands.hpp"
#include "core/host.hpp"
#include "core/wording.hpp"
#include "support/catch.hpp"
#include "support/scratch_folder.hpp"

namespace finetune {
namespace {

// IEEE 754's definition, for finite values.
double f16_by_definition(int bits) {
  const int exponent = bits >> 10 & 31;
  const int fraction = bits & 1023;
  const double magnitude = exponent == 0 ? std::ldexp(fraction, -24) : std::ldexp(1024 + fraction, exponent - 25);
  return bits >= 0x8000 ? -magnitude : magnitude;
}

TEST_CASE("every fp16 value converts exactly, and halfway values round to even") {
  int wrong = 0;
  for (const int sign : {0, 0x8000}) {
    for (int bits = sign; bits < sign + 0x7bff; ++bits) {
      const auto value = static_cast<float>(f16_by_definition(bits));
      const auto halfway = static_cast<float>((value + f16_by_definition(bits + 1)) / 2);
      const bool right = f16_to_float(static_cast<uint16_t>(bits)) == value && float_to_f16(value) == bits &&
                         float_to_f16(halfway) == bits + bits % 2 &&
                         float_to_f16(std::nextafter(halfway, 0.0F)) == bits &&
                         float_to_f16(std::nextafter(halfway, 2 * halfway)) == bits + 1;
      wrong += right ? 0 : 1;
    }
  }
  CHECK(wrong == 0);
}

TEST_CASE("16-bit formats overflow to infinity and keep NaN") {
  CHECK(f16_to_float(float_to_f16(65519)) == 65504);
  CHECK(f16_to_float(float_to_f16(65520)) == INFINITY);
  CHECK(f16_to_float(float_to_f16(-1e30F)) == -INFINITY);
  CHECK(std::isnan(f16_to_float(float_to_f16(NAN))));
  CHECK(std::isnan(bf16_to_float(float_to_bf16(std::bit_cast<float>(0x7f800001)))));
  CHECK(bf16_to_float(float_to_bf16(1 + 0x1p-8F)) == 1);
  CHECK(bf16_to_float(float_to_bf16(1 + 0x3p-8F)) == 1 + 0x1p-6F);
}

TEST_CASE("dropout masks have the right rate and are independent of their neighbours") {
  constexpr int kSide = 400;
  const auto dropped = [](int slot, int stream, int index) {
    return random_bits(dropout_key(7, slot, stream), static_cast<uint32_t>(index)) < dropout_threshold(0.25F);
  };
  const int axis = GENERATE(0, 1, 2);
  double alone = 0;
  double together = 0;
  for (int slot = 0; slot < kSide; ++slot) {
    for (int index = 0; index < kSide; ++index) {
      if (!dropped(slot, 0, index)) continue;
      alone += 1;
      together += dropped(slot + (axis == 0 ? 1 : 0), axis == 1 ? 1 : 0, index + (axis == 2 ? 1 : 0)) ? 1 : 0;
    }
  }
  // Four standard deviations.
  CHECK(alone / (kSide * kSide) == Approx(0.25).margin(0.0044));
  CHECK(together / alone == Approx(0.25).margin(0.0087));
}

TEST_CASE("a cgroup's limits, or its parent's, bound the host's memory and cores") {
  const test::ScratchFolder root;
  root.write("proc/meminfo", "MemTotal: 1000 kB\nMemFree: 10 kB\nMemAvailable: 900 kB\n");
  CHECK(host_memory(root.path()).available_bytes == 900 * kKiB);
  SECTION("version 2") {
    root.write("proc/self/cgroup", "0::/jobs/ours\n");
    root.write("sys/fs/cgroup/jobs/ours/memory.max", "max\n");
    root.write("sys/fs/cgroup/jobs/memory.max", "5000\n");
    root.write("sys/fs/cgroup/jobs/memory.stat", "file 3000\nanon 1000\n");
    root.write("sys/fs/cgroup/jobs/cpu.max", "50000 100000\n");
  }
  SECTION("version 1") {
    root.write("proc/self/cgroup", "4:memory:/ours\n3:cpu,cpuacct:/\n");
    root.write("sys/fs/cgroup/memory/ours/memory.limit_in_bytes", "5000\n");
    root.write("sys/fs/cgroup/memory/ours/memory.stat", "total_cache 3000\ntotal_rss 1000\n");
    root.write("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "100000\n");
    root.write("sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");
  }
  CHECK(host_memory(root.path()).total_bytes == 5000);
  CHECK(host_memory(root.path()).available_bytes == 4000);
  CHECK(usable_cores(root.path()) == 1);
}

TEST_CASE("numbers read well in messages") {
  CHECK(format_count(1637964550) == "1,637,964,550");
  CHECK(format_count(-100) == "-100");
  CHECK(format_count(1, "row") == "1 row");
  CHECK(format_bytes(3 * kGiB / 2) == "1.50 GiB");
  CHECK(format_duration(3900) == "1h05m");
  CHECK(nearest_word("learning_rte", {"betas", "learning_rate"}) == "learning_rate");
}

}  // namespace
}  // namespace finetune
