// Remembers the ids of recent words in a fixed amount of memory. Most text is a few thousand words, repeated.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "tokenizer/stages.hpp"

namespace finetune {

// For one thread at a time.
class WordCache {
 public:
  explicit WordCache(const WordModel& model) : model_(model), entries_(kEntries) {}

  // As WordModel::encode.
  void encode(std::string_view word, std::vector<TokenId>& ids);

 private:
  static constexpr size_t kEntries = 1 << 16;

  // One cache line. A word has one possible place, and evicts whatever is there.
  struct alignas(64) Entry {
    std::uint8_t length = 0;
    std::uint8_t count = 0;
    std::array<char, 26> word{};
    std::array<TokenId, 9> ids{};
  };

  const WordModel& model_;
  std::vector<Entry> entries_;
};

}  // namespace finetune
