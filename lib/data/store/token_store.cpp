#include "data/store/token_store.hpp"

#include <zlib.h>

#include <algorithm>

#include "core/arithmetic.hpp"
#include "core/error.hpp"

namespace finetune {
namespace {

constexpr int64_t kBufferBytes = kMiB;

struct Trailer {
  RowCounts counts;
  int64_t notes_bytes = 0;
  uint64_t checksum = 0;  // CRC-32 of everything before it
};

uint64_t add_to_checksum(uint64_t checksum, std::string_view bytes) {
  return crc32_z(checksum, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
}

template <class T>
std::string_view bytes_of(const T* values, size_t count = 1) {
  return {reinterpret_cast<const char*>(values), count * sizeof(T)};
}

uint64_t hash_of(std::span<const TokenId> ids) {
  return std::hash<std::string_view>()(bytes_of(ids.data(), ids.size()));
}

class Appender {
 public:
  explicit Appender(File& file) : file_(file) {}

  void add(std::string_view bytes) {
    buffer_ += bytes;
    if (std::ssize(buffer_) >= kBufferBytes) flush();
  }

  // Returns the checksum so far.
  uint64_t flush() {
    file_.append(buffer_);
    checksum_ = add_to_checksum(checksum_, buffer_);
    buffer_.clear();
    return checksum_;
  }

 private:
  File& file_;
  std::string buffer_;
  uint64_t checksum_ = 0;
};

// A list of strings, each after its length: the two about chats, the entries' counts, the warnings, an empty one, then
// ids and spellings.
std::string pack_notes(const RowNotes& notes) {
  std::string packed;
  const auto add = [&](std::string_view text) {
    const size_t size = text.size();
    packed.append(bytes_of(&size)).append(text);
  };
  add(notes.chat_fingerprint);
  add(notes.new_chat_template);
  add(bytes_of(notes.entries.data(), notes.entries.size()));
  for (const std::string& warning : notes.warnings) add(warning);
  add("");
  for (const auto& [id, spelling] : notes.special_tokens) {
    add(std::to_string(id));
    add(spelling);
  }
  return packed;
}

RowNotes unpack_notes(std::string_view packed) {
  const auto next = [&] {
    size_t size = 0;
    packed.remove_prefix(packed.copy(reinterpret_cast<char*>(&size), sizeof(size)));
    std::string text(packed.substr(0, size));
    packed.remove_prefix(text.size());
    return text;
  };
  RowNotes notes{.chat_fingerprint = next(), .new_chat_template = next()};
  const std::string entries = next();
  notes.entries.resize(entries.size() / sizeof(EntryCounts));
  entries.copy(reinterpret_cast<char*>(notes.entries.data()), notes.entries.size() * sizeof(EntryCounts));
  for (std::string warning = next(); !warning.empty(); warning = next()) notes.warnings.push_back(warning);
  while (!packed.empty()) {
    const TokenId id = std::stoi(next());
    notes.special_tokens[id] = next();
  }
  return notes;
}

}  // namespace

void for_each_block(const File& file, int64_t bytes, const std::function<void(std::string_view)>& take) {
  std::string block;
  for (int64_t done = 0; done < bytes; done += kBufferBytes) {
    block.resize(static_cast<size_t>(std::min(kBufferBytes, bytes - done)));
    file.read_at(done, block.data(), std::ssize(block));
    take(block);
  }
}

Rows write_store(File file, const std::function<RowNotes(const RowSink&)>& produce) {
  // The entries wait in a file of their own, because there may be too many for RAM.
  File entry_file = nameless_file(file.path().parent_path());
  Appender entries(entry_file);
  Appender store(file);
  Trailer trailer;
  RowCounts& counts = trailer.counts;
  RowNotes notes = produce([&](Row row, RowOrigin origin) {
    const bool has_labels = !std::equal(row.ids.begin(), row.ids.end(), row.labels.begin());
    const uint64_t hash = hash_of(row.ids);
    const RowEntry entry{
        counts.stored_tokens,
        narrow<int32_t>(row.size()),
        row.source.empty() ? narrow<uint32_t>(row.targets()) : 1,
        has_labels,
        row.opens_with_context,
        hash,
        row.second > 0 ? hash_of(row.ids.first(static_cast<size_t>(row.second - row.texts()[0].targets()))) : hash,
        narrow<int32_t>(row.second),
        narrow<int32_t>(row.source.size())};
    entries.add(bytes_of(&entry));
    store.add(bytes_of(row.ids.data(), row.ids.size()));
    if (has_labels) store.add(bytes_of(row.labels.data(), row.labels.size()));
    const int64_t source_tokens = ceil_div(std::ssize(row.source), int64_t{sizeof(TokenId)});
    store.add(row.source);
    store.add(std::string(static_cast<size_t>(source_tokens) * sizeof(TokenId) - row.source.size(), '\0'));
    counts.rows += 1;
    counts.tokens += row.size();
    counts.targets += entry.targets;
    counts.stored_tokens += row.size() * (has_labels ? 2 : 1) + source_tokens;
    if (origin == RowOrigin::window) {
      counts.windows += 1;
      counts.window_targets += entry.targets;
    } else {
      int64_t& longest = origin == RowOrigin::example ? counts.longest_example : counts.longest_document;
      longest = std::max({longest, row.second, row.size() - row.second});
    }
  });
  entries.flush();
  for_each_block(entry_file, entry_file.size(), [&](std::string_view block) { store.add(block); });
  const std::string packed = pack_notes(notes);
  store.add(packed);
  trailer.notes_bytes = std::ssize(packed);
  store.add(bytes_of(&trailer).substr(0, offsetof(Trailer, checksum)));
  trailer.checksum = store.flush();
  file.append(bytes_of(&trailer.checksum));
  return {std::move(file), counts, std::move(notes)};
}

Rows store_files(File file, const std::vector<DataSource>& sources, const ReadOptions& options, ModelTokens& tokens) {
  return write_store(std::move(file),
                     [&](const RowSink& sink) { return tokenize_files(sources, options, tokens, sink); });
}

std::optional<Rows> open_store(File file) {
  Trailer trailer;
  const int64_t trailer_start = file.size() - int64_t{sizeof(trailer)};
  if (trailer_start < 0) return std::nullopt;
  file.read_at(trailer_start, &trailer, sizeof(trailer));
  uint64_t checksum = 0;
  for_each_block(file, trailer_start + int64_t{offsetof(Trailer, checksum)},
                 [&](std::string_view block) { checksum = add_to_checksum(checksum, block); });
  if (checksum != trailer.checksum || trailer.notes_bytes <= 0 || trailer.notes_bytes > trailer_start)
    return std::nullopt;
  std::string packed(static_cast<size_t>(trailer.notes_bytes), '\0');
  file.read_at(trailer_start - trailer.notes_bytes, packed.data(), trailer.notes_bytes);
  return Rows(std::move(file), trailer.counts, unpack_notes(packed));
}

}  // namespace finetune
