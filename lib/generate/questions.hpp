// The prompts in some files, each with the answer that its row gives, if any.
#pragma once

#include "data/store/reader.hpp"
#include "generate/conversation.hpp"

namespace finetune {

class Questions {
 public:
  // Each line of a .txt file is a prompt, or a message in `chat` if there is one. Any other file is read as data.
  // `tokens` must outlive this.
  Questions(const std::vector<std::string>& patterns, ReadOptions read, ModelTokens& tokens,
            std::optional<Conversation> chat);

  int64_t size() const { return rows_.size() + std::ssize(lines_); }
  std::vector<TokenId> prompt(int64_t index) const;
  // Without space at its ends, or the tokens that end it.
  std::string answer(int64_t index, const std::vector<TokenId>& end_tokens) const;

  int64_t longest_prompt() const { return longest_prompt_; }
  int64_t longest_answer() const { return longest_answer_; }
  // The chat whose template wrote the prompts, which tells what ends an answer.
  const std::optional<Conversation>& chat() const { return chat_; }

 private:
  void add_lines(const fs::path& path, const ReadOptions& read);

  ModelTokens& tokens_;
  Rows rows_;
  std::vector<std::vector<TokenId>> lines_;
  std::optional<Conversation> chat_;
  int64_t longest_prompt_ = 0;
  int64_t longest_answer_ = 0;
};

}  // namespace finetune
