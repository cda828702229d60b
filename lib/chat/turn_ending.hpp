// How a template ends an assistant's turn, and so where generation has to stop.
#pragma once

#include "chat/rendering.hpp"
#include "tokenizer/tokenizer.hpp"

namespace finetune {

class TurnEnding {
 public:
  // Learns it from a reply to `opening`. `stops` are the end tokens of the model's config.
  TurnEnding(const Rendering& rendering, const Messages& opening, const Tokenizer& tokenizer,
             std::vector<TokenId> stops);

  // The text that ends a reply, and its token if it is one. Empty if nothing does.
  const std::string& closing() const { return closing_; }
  std::optional<TokenId> token() const { return token_; }
  bool model_can_stop() const { return !stops_.empty(); }

  struct End {
    size_t length;  // of the turn, without what the template writes after it
    bool closed;
  };
  // `turn` is all that the template writes from the start of a chat's last turn.
  End find(std::string_view turn, bool has_calls) const;
  // The last token of `text`, if it is special or one of the model's stop tokens.
  std::optional<TokenId> last_special(std::string_view text) const;
  // GLM's turns end with the heading of the next, at which its config stops. Returns that heading, or nothing.
  std::string next_heading(const Rendering& rendering, const Messages& through_turn, std::string_view turn) const;

 private:
  bool is_stop(TokenId id) const;
  bool is_special(TokenId id) const;
  std::string spelling(TokenId id) const;
  std::optional<TokenId> closing_token(std::string_view tail, size_t searched) const;

  const Tokenizer* tokenizer_;
  std::vector<TokenId> stops_;
  std::string closing_;
  std::optional<TokenId> token_;
  std::string after_;  // what follows the closing at the end of a chat
};

}  // namespace finetune
