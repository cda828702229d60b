#include "tokenizer/bpe/bpe.hpp"

#include <mutex>

#include "core/log.hpp"

namespace finetune {

Bpe::Bpe(Vocabulary tokens, BpeOptions options)
    : WordModel(std::move(tokens)),
      options_(std::move(options)),
      unknown_(options_.unknown ? vocabulary().find(*options_.unknown) : std::nullopt) {}

bool Bpe::add_merge(std::string_view left, std::string_view right) {
  const auto left_id = vocabulary().find(left);
  const auto right_id = vocabulary().find(right);
  const auto merged_id = vocabulary().find(std::string(left).append(right));
  if (!left_id || !right_id || !merged_id) return false;
  merges_.add(*left_id, *right_id, *merged_id);
  return true;
}

void Bpe::merge(std::vector<Symbol> symbols, std::vector<TokenId>& ids) const {
  merges_.apply(symbols);
  for (size_t at = 0; at < symbols.size(); at = symbols[at].next) ids.push_back(symbols[at].id);
}

void Bpe::leave_out(unsigned char byte) {
  static std::once_flag warned;
  std::call_once(warned, [&] {
    log::warning("the tokenizer has no token for the byte {:#04x}; text that needs one is left out, as in transformers",
                 byte);
  });
}

}  // namespace finetune
