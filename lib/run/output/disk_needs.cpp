#include "run/output/disk_needs.hpp"

#include <fmt/ranges.h>

#include <algorithm>

#include "checkpoint/optimizer_file.hpp"
#include "core/wording.hpp"
#include "run/output/saved_contents.hpp"

namespace finetune {
namespace {

// More than a line of metrics.jsonl, or a tensor's entry in a header, takes.
constexpr int64_t kBytesPerEntry = 256;

int64_t tensor_bytes(const Job& job, DType precision) {
  int64_t bytes = 0;
  for (const auto& [name, shape] : job.model.trained_shapes())
    bytes += count_elements(shape).value() * size_of(master_dtype(job, name, precision));
  for (const auto& [name, tensor] : optimizer_tensors(job.model, job.config.optimizer.rule.kind)) {
    bytes += 2 * kBytesPerEntry + tensor.shape.front() * size_of(tensor.dtype);
  }
  return bytes;
}

}  // namespace

DiskNeeds DiskNeeds::of(const Job& job, DType precision, int64_t result_bytes, int64_t untrained_bytes,
                        std::optional<int64_t> steps) {
  const SaveConfig& saving = job.config.saving;
  const int64_t metrics_bytes = steps.value_or(0) * kBytesPerEntry * (job.config.method() == Method::sft ? 1 : 2);
  int64_t most_saves = steps.value_or(INT32_MAX);
  const bool keeps_best = job.config.training.keeps_best;
  if (saving.minutes == 0 && saving.every > 0 && !keeps_best) most_saves = ceil_div(most_saves, saving.every);
  return {result_bytes + metrics_bytes, tensor_bytes(job, precision) + untrained_bytes + metrics_bytes,
          saving.is_on() || keeps_best ? saving.keep + (keeps_best ? 1 : 0) : 0, most_saves};
}

// The oldest checkpoint goes only after the newest is safe, and before the result is written.
int64_t DiskNeeds::total() const {
  if (keep == 0) return result_bytes;
  return std::max(std::min(keep + 1, most_saves) * checkpoint_bytes,
                  std::min(keep, most_saves) * checkpoint_bytes + result_bytes);
}

std::string DiskNeeds::explain(const RunConfig& config, int64_t room) const {
  const auto total_keeping = [&](int64_t count) {
    return DiskNeeds{result_bytes, checkpoint_bytes, count, most_saves}.total();
  };
  std::vector<std::string> remedies{"make room", "choose another output"};
  if (keep > 1 && total_keeping(1) < total()) {
    remedies.push_back(fmt::format("set training.keep_checkpoints to 1 (needs {})", format_bytes(total_keeping(1))));
  }
  if (keep > 0) {
    remedies.push_back(
        fmt::format("set training.save_every and training.save_minutes to 0 for no checkpoints (needs {})",
                    format_bytes(total_keeping(0))));
  }
  return fmt::format("{}: the run needs {} of disk{}, and has {}; {}", config.output.string(), format_bytes(total()),
                     keep > 0 ? fmt::format(", with checkpoints of {} each", format_bytes(checkpoint_bytes)) : "",
                     format_bytes(room), fmt::join(remedies, ", or "));
}

}  // namespace finetune
