// Text to token ids and back, id for id with transformers.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "hub/model_source.hpp"

namespace finetune {

using TokenId = std::int32_t;

// What transformers puts around a text when asked to add special tokens.
struct TokenFrame {
  std::vector<TokenId> before;
  std::vector<TokenId> after;
};

// Several threads may use one tokenizer at once.
class Tokenizer {
 public:
  virtual ~Tokenizer() = default;

  // `text` is valid UTF-8. Special tokens spelled out in it are recognised, and none is added.
  virtual std::vector<TokenId> encode(std::string_view text) const = 0;
  // The bytes that `ids` add after `previous`, which decides whether a space comes between them. They may end in the
  // middle of a character. An id the tokenizer lacks adds nothing.
  virtual std::string decode(std::span<const TokenId> ids, std::optional<TokenId> previous) const = 0;

  // One more than the largest id.
  virtual std::int64_t size() const = 0;
  // The token that ends a document.
  virtual std::optional<TokenId> end_token() const = 0;
  // The token that stands for text the vocabulary cannot spell; nothing if it can spell all text.
  virtual std::optional<TokenId> unknown_token() const = 0;
  virtual TokenFrame frame() const = 0;
  // Whether `id` is an added token that is marked special.
  virtual bool is_special(TokenId id) const = 0;

  // For tokenizing a long text in pieces: the last offset in `text`, above 0, such that encode(text + anything) is
  // encode(the text before it) followed by encode_continuation(the rest). Nothing if no such place is known.
  // The same holds for a continuation. `text` may end in the middle of a character.
  virtual std::optional<size_t> last_safe_cut(std::string_view text) const = 0;
  // Like `encode`, but does nothing that happens only at the start of a text, such as adding a space.
  virtual std::vector<TokenId> encode_continuation(std::string_view text) const = 0;
};

// Whether the model has a tokenizer's files.
bool has_tokenizer(ModelSource& source);
// A form that is not implemented is refused by name.
std::unique_ptr<Tokenizer> load_tokenizer(ModelSource& source);
// Every file of the tokenizer that the model has, for copying beside an exported model.
std::vector<fs::path> tokenizer_files(ModelSource& source);
// Whether a tokenizer's file may have this name, within its folder.
bool is_tokenizer_file(const fs::path& name);
// Where the copy of such a file goes in the exported folder: its name, under a subfolder if it has one.
fs::path tokenizer_file_name(const fs::path& file);

}  // namespace finetune
