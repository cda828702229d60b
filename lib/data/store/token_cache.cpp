#include "data/store/token_cache.hpp"

#include <fmt/ranges.h>
#include <openssl/evp.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <chrono>
#include <cstring>
#include <nlohmann/json.hpp>

#include "core/arithmetic.hpp"
#include "core/error.hpp"
#include "core/log.hpp"

namespace finetune {
namespace {

constexpr std::chrono::days kKeptUnused{30};
constexpr int64_t kMaxKeptBytes = 32 * kGiB;

class KeyHash {
 public:
  KeyHash() { check(context_ && EVP_DigestInit_ex(context_.get(), EVP_sha256(), nullptr) == 1); }

  // With its length, so that no two lists of values give the same bytes.
  template <class T>
  void add(const T& value) {
    const std::string text = fmt::format("{}", value);
    add_bytes(fmt::format("{}:{}", text.size(), text));
  }

  void add_contents(const fs::path& path) {
    const File file(path, File::Mode::read);
    add(file.size());
    for_each_block(file, file.size(), [&](std::string_view block) { add_bytes(block); });
  }

  std::string finish() {
    std::array<unsigned char, 32> sum{};
    check(EVP_DigestFinal_ex(context_.get(), sum.data(), nullptr) == 1);
    return fmt::format("{:02x}", fmt::join(sum, ""));
  }

 private:
  static void check(bool succeeded) {
    if (!succeeded) throw RunError("OpenSSL cannot compute SHA-256");
  }
  void add_bytes(std::string_view bytes) { check(EVP_DigestUpdate(context_.get(), bytes.data(), bytes.size()) == 1); }

  std::unique_ptr<EVP_MD_CTX, decltype(&EVP_MD_CTX_free)> context_{EVP_MD_CTX_new(), EVP_MD_CTX_free};
};

// Of everything but the lengths, which go into the store's name.
std::string key_of(const std::vector<DataSource>& sources, const ReadOptions& options, ModelTokens& tokens) {
  // A binding of every field stops compiling when one is added.
  const auto& [length, window_length, text_field, encoding, control_code, overlong, train_on_all, chat_template,
               threads, model_length, columns, form] = options;
  KeyHash hash;
  hash.add(std::tuple(kTokenStoreVersion, static_cast<int>(overlong), train_on_all, tokens.size(), sources.size()));
  for (const std::string& text : {text_field, encoding, control_code, chat_template}) hash.add(text);
  hash.add(static_cast<int>(form));
  hash.add(tokens.stop_tokens());
  for (const DataSource& source : sources) {
    hash.add(dump_json(columns_json(source.entry.columns.value_or(columns))));
    hash.add(std::tuple(source.entry.limit, source.paths.size()));
    // A file's name may decide its form, and the warnings quote it.
    for (const fs::path& path : source.paths) {
      hash.add(path.string());
      hash.add_contents(path);
    }
  }
  std::vector<fs::path> model_files = tokenizer_files(tokens.source());
  if (const auto config = tokens.source().find("config.json")) model_files.push_back(*config);
  for (const fs::path& path : model_files) {
    hash.add(path.filename().string());
    hash.add_contents(path);
  }
  return hash.finish();
}

std::vector<std::pair<fs::file_time_type, uintmax_t>> stamps_of(const std::vector<DataSource>& sources) {
  std::vector<std::pair<fs::file_time_type, uintmax_t>> stamps;
  std::error_code gone;
  for (const DataSource& source : sources) {
    for (const fs::path& path : source.paths) {
      stamps.emplace_back(fs::last_write_time(path, gone), fs::file_size(path, gone));
    }
  }
  return stamps;
}

// The file that a store is built in. Its lock is what makes one process the builder, and the system frees the lock
// when that process dies.
class BuildSite {
 public:
  // Waits for another builder if `wait`, and otherwise gives up.
  BuildSite(const fs::path& path, bool wait) {
    while (true) {
      File file(path, File::Mode::update);
      if (!lock(file, LOCK_NB)) {
        if (!wait) return;
        log::info("Waiting for another process that is tokenizing the same data");
        lock(file, 0);
      }
      // The builder before may have renamed or removed it.
      if (!is_at(file, path)) continue;
      file_.emplace(std::move(file));
      return;
    }
  }
  BuildSite(const BuildSite&) = delete;
  ~BuildSite() {
    std::error_code ignored;
    if (file_ && is_at(*file_, file_->path())) fs::remove(file_->path(), ignored);
  }

 private:
  static bool lock(const File& file, int flags) {
    while (::flock(file.descriptor(), LOCK_EX | flags) != 0) {
      if (errno == EWOULDBLOCK) return false;
      if (errno != EINTR) throw RunError("{}: cannot lock it: {}", file.path().string(), std::strerror(errno));
    }
    return true;
  }

  static bool is_at(const File& file, const fs::path& path) {
    struct stat opened {};
    struct stat named {};
    return ::fstat(file.descriptor(), &opened) == 0 && ::stat(path.c_str(), &named) == 0 &&
           opened.st_ino == named.st_ino;
  }

  std::optional<File> file_;
};

// A run that still uses an evicted store keeps it until it ends, because it has the file open.
void evict(const fs::path& folder) {
  std::vector<std::pair<fs::file_time_type, fs::path>> stores;
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, ignored)) {
    if (entry.path().extension() == ".tokens") stores.emplace_back(entry.last_write_time(ignored), entry.path());
    if (entry.path().extension() == ".partial") const BuildSite removed_if_abandoned(entry.path(), /*wait=*/false);
  }
  std::sort(stores.rbegin(), stores.rend());
  int64_t bytes = 0;
  for (const auto& [used, path] : stores) {
    bytes += static_cast<int64_t>(fs::file_size(path, ignored));
    const auto unused = fs::file_time_type::clock::now() - used;
    if (unused > kKeptUnused || (bytes > kMaxKeptBytes && unused > std::chrono::days(1))) fs::remove(path, ignored);
  }
}

std::string name_of_store(const std::string& key, const ReadOptions& options) {
  return fmt::format("{}-{}-{}", key, options.sequence_length, options.longest_window());
}

std::optional<Rows> reuse(const fs::path& path, const ReadOptions& used, const ReadOptions& options,
                          ModelTokens& tokens) {
  std::optional<Rows> rows;
  try {
    rows = open_store(File(path, File::Mode::read));
  } catch (const InputError&) {
    return std::nullopt;
  }
  if (!rows || !gives_same_rows(rows->counts(), used, options)) return std::nullopt;
  // The template is checked here and not in the key, because only the rows tell whether one is needed.
  if (!chat_template_unchanged(rows->notes(), options, tokens)) return std::nullopt;
  std::error_code read_only;
  fs::last_write_time(path, fs::file_time_type::clock::now(), read_only);
  log::info("Reusing the tokens in {}", path.string());
  return rows;
}

}  // namespace

bool gives_same_rows(const RowCounts& counts, const ReadOptions& used, const ReadOptions& wanted) {
  const int64_t least_answer = wanted.form == RowForm::prompts ? 1 : 0;
  if (counts.longest_example + least_answer > wanted.sequence_length || wanted.sequence_length > used.sequence_length)
    return false;
  if (wanted.longest_window() == used.longest_window()) return true;
  return counts.windows == 0 && counts.longest_document <= wanted.longest_window() &&
         (wanted.longest_window() < used.longest_window() || used.overlong != Overlong::drop);
}

fs::path token_cache_folder() {
  for (const auto& [variable, below] :
       {std::pair("FINETUNE_CACHE", "tokens"), std::pair("XDG_CACHE_HOME", "finetune/tokens"),
        std::pair("HOME", ".cache/finetune/tokens")}) {
    if (const char* value = std::getenv(variable); value != nullptr && *value != '\0')
      return expand_home(value) / below;
  }
  return {};
}

Rows cached_rows(const std::vector<DataSource>& sources, const ReadOptions& options, ModelTokens& tokens) {
  const fs::path folder = token_cache_folder();
  if (folder.empty()) throw RunError("there is no cache folder, because neither FINETUNE_CACHE nor HOME is set");
  const auto stamps = stamps_of(sources);
  const std::string key = key_of(sources, options, tokens);
  const fs::path path = folder / (name_of_store(key, options) + ".tokens");
  if (auto rows = reuse(path, options, options, tokens)) return std::move(*rows);
  // The reading that chose the sequence length has usually made these very rows.
  const ReadOptions survey = options.for_survey();
  if (auto rows = reuse(folder / (name_of_store(key, survey) + ".tokens"), survey, options, tokens))
    return std::move(*rows);

  std::error_code failure;
  fs::create_directories(folder, failure);
  if (failure) throw RunError("{}: cannot make the folder: {}", folder.string(), failure.message());
  const fs::path partial = folder / (name_of_store(key, options) + ".partial");
  const BuildSite site(partial, /*wait=*/true);
  if (auto rows = reuse(path, options, options, tokens)) return std::move(*rows);
  log::info("Tokenizing into {}{}", path.string(),
            fs::remove(path, failure) ? ", which was damaged or out of date" : "");
  evict(folder);
  // Not synced: if the power fails first, the checksum tells.
  Rows rows = store_files(File(partial, File::Mode::truncate), sources, options, tokens);
  // Data that changed after it was hashed would be stored under the wrong key.
  if (stamps_of(sources) == stamps) fs::rename(partial, path, failure);
  return rows;
}

}  // namespace finetune
