#include "tokenizer/word_cache.hpp"

#include <algorithm>

namespace finetune {

void WordCache::encode(std::string_view word, std::vector<TokenId>& ids) {
  Entry& entry = entries_[TextHash()(word) % kEntries];
  if (word == std::string_view(entry.word.data(), entry.length)) {
    for (size_t index = 0; index < entry.count; ++index) ids.push_back(entry.ids[index]);
    return;
  }
  const size_t before = ids.size();
  model_.encode(word, ids);
  const std::span fresh = std::span(ids).subspan(before);
  if (word.size() > entry.word.size() || fresh.size() > entry.ids.size()) return;
  entry.length = static_cast<std::uint8_t>(word.size());
  entry.count = static_cast<std::uint8_t>(fresh.size());
  std::copy(word.begin(), word.end(), entry.word.begin());
  std::copy(fresh.begin(), fresh.end(), entry.ids.begin());
}

}  // namespace finetune
