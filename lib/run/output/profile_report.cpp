#include "run/output/profile_report.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <vector>

#include "core/wording.hpp"

namespace finetune {
namespace {

std::vector<std::pair<std::string_view, OperationTime>> slowest_first(const Profile& profile, double seconds) {
  std::vector<std::pair<std::string_view, OperationTime>> rows(profile.operations.begin(), profile.operations.end());
  for (const auto& row : rows) seconds -= row.second.seconds;
  rows.emplace_back("the host's own work", OperationTime{0, std::max(seconds, 0.0)});
  std::sort(rows.begin(), rows.end(), [](const auto& a, const auto& b) { return a.second.seconds > b.second.seconds; });
  return rows;
}

double gemm_gflops(const Profile& profile) {
  const auto gemms = profile.operations.find("matmul");
  return gemms == profile.operations.end() ? 0 : profile.gemm_flops / gemms->second.seconds / 1e9;
}

}  // namespace

void add_profile(Profile& whole, const Profile& part) {
  whole.gemm_flops += part.gemm_flops;
  for (const auto& [name, time] : part.operations) {
    whole.operations[name].calls += time.calls;
    whole.operations[name].seconds += time.seconds;
  }
}

std::string describe_profile(const Profile& profile, double seconds) {
  std::string text = fmt::format("Time by operation:\n  {:<26}{:>12}{:>12}{:>8}\n", "", "calls", "seconds", "share");
  for (const auto& [name, time] : slowest_first(profile, seconds)) {
    text += fmt::format("  {:<26}{:>12}{:>12.3f}{:>7.1f}%\n", name, time.calls > 0 ? format_count(time.calls) : "",
                        time.seconds, 100 * time.seconds / seconds);
  }
  return text + fmt::format("  Matrix products ran at {:.0f} GFLOPS", gemm_gflops(profile));
}

Json profile_json(const Profile& profile, double seconds) {
  Json by_operation = Json::object();
  for (const auto& [name, time] : slowest_first(profile, seconds)) by_operation[std::string(name)] = time.seconds;
  return {{"seconds", by_operation}, {"matmul_gflops", gemm_gflops(profile)}};
}

}  // namespace finetune
