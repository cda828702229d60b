// A model's or a data set's name, the headers of the hub that are parsed (ETag, Retry-After, RateLimit and Date), and a
// data set's card with the names of two files.
#include "core/error.hpp"
#include "formats/model_file.hpp"
#include "harness.hpp"
#include "hub/dataset_layout.hpp"
#include "hub/etag.hpp"
#include "hub/hub_name.hpp"
#include "hub/retry_after.hpp"

namespace finetune::fuzz {

std::vector<std::string> seeds() {
  return {
      join_parts({"owner/name@refs/pr/1", R"(W/"abc")", "1.5", R"("api";r=0;t=55, "pages";r=3;t=9)"}),
      join_parts({"name", "abc", "Wed, 21 Oct 2026 07:28:00 GMT", "", "Wed, 21 Oct 2026 07:27:00 GMT"}),
      join_parts(
          {"hf://datasets/a/b@refs/pr/1/c/**", "", "", "", "",
           "---\nconfigs:\n- config_name: a\n  data_dir: c\n  data_files:\n  - {split: train, path: ['**/*.csv']}\n---",
           "c/train.csv", "data/x-00000-of-00001.json.gz"})};
}

void read(std::string_view input) {
  std::vector<std::string_view> parts = split_parts(input);
  parts.resize(8);
  if (const auto name = HubName::parse(std::string(parts[0]))) {
    expect(stays_inside(name->repository) && stays_inside(name->revision), "a hub name is safe in a path");
  }
  const std::string etag = parse_etag(std::string(parts[1]));
  expect(etag.empty() || stays_inside(etag), "an ETag is safe in a path");
  const HttpResponse busy{.status = 429,
                          .headers = {{"retry-after", std::string(parts[2])},
                                      {"ratelimit", std::string(parts[3])},
                                      {"date", std::string(parts[4])}}};
  const std::int64_t seconds = requested_wait(busy).value_or(0);
  expect(seconds >= 0 && seconds <= kMaxRequestedSeconds, "a wait can be added to the clock");
  const std::vector<std::string> files(parts.begin() + 6, parts.end());
  if (const auto name = DatasetName::parse(std::string(parts[0]))) data_files_at(files, name->path);
  choose_split("owner/name", files, parse_card_configs(parts[5], "README.md"), {});
}

}  // namespace finetune::fuzz
