#include "data/store/reader.hpp"

#include <fmt/ranges.h>

#include <algorithm>

#include "chat/chat_template.hpp"
#include "core/arithmetic.hpp"
#include "core/error.hpp"
#include "core/log.hpp"
#include "core/wording.hpp"
#include "data/readers/unpacking.hpp"
#include "data/store/token_cache.hpp"

namespace finetune {
namespace {

// Less text than this is tokenized in a moment, and would only clutter the cache.
constexpr int64_t kMinCachedBytes = 2 * kMiB;
constexpr int64_t kTextPerPackedByte = 4;
// A token is about 4 bytes of text, and is stored in 4 bytes, or in 8 with a label.
constexpr int64_t kStoredPerTextByte = 2;
// The chunks in flight, the tokenizer's caches and the resident part of the store. Small data never fills them.
constexpr int64_t kRamPerTextByte = 4;
constexpr int64_t kMaxRamBytes = 256 * kMiB;

bool is_regular(const fs::path& path) {
  std::error_code unknown;
  return fs::is_regular_file(path, unknown);
}

int64_t estimate_text_bytes(const std::vector<fs::path>& files) {
  int64_t bytes = 0;
  for (const fs::path& path : files) {
    if (!is_regular(path)) continue;
    const File file(path, File::Mode::read);
    std::string opening(static_cast<size_t>(std::min<int64_t>(file.size(), 16)), '\0');
    file.read_at(0, opening.data(), std::ssize(opening));
    bytes += file.size() * (is_packed(opening) ? kTextPerPackedByte : 1);
  }
  return bytes;
}

Rows store_rows(const DataFiles& files, const ReadOptions& options, ModelTokens& tokens) {
  const fs::path temporary = temporary_folder();
  // What comes through a pipe may never come again, and may be meant to leave no trace.
  if (std::ranges::all_of(files.paths, is_regular) && estimate_text_bytes(files.paths) >= kMinCachedBytes) {
    try {
      return cached_rows(files.sources, options, tokens);
    } catch (const RunError& error) {
      log::warning("{}; the tokens go to {} for this run alone, unless FINETUNE_CACHE names a better place",
                   error.what(), temporary.string());
    }
  }
  return store_files(nameless_file(temporary), files.sources, options, tokens);
}

}  // namespace

Rows read_rows(const DataFiles& files, const ReadOptions& options, ModelTokens& tokens) {
  try {
    return store_rows(files, options, tokens);
  } catch (const MixedChatTemplates&) {
    ReadOptions one_template = options;
    one_template.chat_template = kAlpacaTemplate;
    return store_rows(files, one_template, tokens);
  }
}

Rows read_rows(const std::vector<std::string>& patterns, const ReadOptions& options, ModelTokens& tokens) {
  const DataFiles files(patterns, options);
  Rows rows = read_rows(files, options, tokens);
  report_reading(files, rows);
  return rows;
}

void report_reading(const DataFiles& files, const Rows& rows) {
  for (const std::string& choice : files.choices) log::info("{}", choice);
  if (!files.left_out.empty()) {
    log::info("Left out {} that only {} the data, such as {}", format_count(std::ssize(files.left_out), "file"),
              files.left_out.size() == 1 ? "describes" : "describe", files.left_out.front().string());
  }
  for (const std::string& warning : rows.notes().warnings) log::warning("{}", warning);
  require_targets(files, rows);
}

void require_targets(const DataFiles& files, const Rows& rows) {
  if (rows.targets() > 0) return;
  throw InputError(
      "{}: is empty or has no target token, so there is nothing to learn from or to score; a row needs at least two "
      "tokens, and an answer or a label other than -100 within the sequence length",
      fmt::join(files.patterns, ", "));
}

DataCost estimate_data_cost(const std::vector<DataEntry>& entries) {
  int64_t bytes = 0;
  for (const DataEntry& entry : entries) bytes += estimate_text_bytes(files_matching(entry.path));
  return {std::min(kRamPerTextByte * bytes, kMaxRamBytes), bytes < kMinCachedBytes ? 0 : kStoredPerTextByte * bytes,
          bytes};
}

}  // namespace finetune
