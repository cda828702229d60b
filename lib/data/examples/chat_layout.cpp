#include "data/examples/chat_layout.hpp"

#include "chat/chat_fitting.hpp"
#include "chat/turn_layout.hpp"
#include "core/error.hpp"
#include "data/examples/chat.hpp"

namespace finetune {
namespace {

// Rendering the prompt of every turn takes quadratic time, so it is done only for this many in a row.
constexpr size_t kFewTurns = 16;
constexpr size_t kMaxChatBytes = size_t{256} << 20;

class TextJoiner {
 public:
  TextJoiner(const ChatTemplate& chat_template, const TurnEnding& ending, const FittedChat& chat,
             const Tokenizer& tokenizer, int64_t most_tokens, bool requires_end)
      : template_(chat_template),
        ending_(ending),
        chat_(chat),
        tokenizer_(tokenizer),
        most_tokens_(most_tokens),
        requires_end_(requires_end) {}

  TurnText turn_after(const Messages& before, size_t answer) const {
    const Rendering rendering{template_, chat_.variables_for(answer)};
    TurnText turn = lay_out_turn(rendering, ending_, before, chat_.answer(answer), chat_.cut.contains(answer));
    if (turn.closed || !requires_end_) return turn;
    throw InputError(
        "the chat template ends message {} with no token, so the model would not learn to stop; use a "
        "data.chat_template that writes {{{{ eos_token }}}} after each of the assistant's turns",
        answer + 1);
  }

  TurnText turn(size_t answer) const { return turn_after(messages_before(chat_.messages, answer), answer); }

  std::vector<ChatText> join(std::span<const size_t> answers) {
    if (!answers.empty()) add(turn(answers.front()));
    extend(answers);
    return std::move(texts_);
  }

 private:
  bool goes_on_in(const TurnText& next) const {
    const size_t end = texts_.back().answers.back().end;
    return next.begin >= end && next.text.starts_with(std::string_view(texts_.back().text).substr(0, end));
  }

  void add(TurnText next) {
    if (texts_.empty() || !goes_on_in(next)) {
      texts_.emplace_back();
      if ((bytes_ += next.text.size()) > kMaxChatBytes) {
        throw InputError(
            "the chat template rewrites earlier turns, so each needs a row of its own, and they come to more than {} "
            "MiB; split the chat",
            kMaxChatBytes >> 20);
      }
      out_of_reach_ = texts_.size() % (4 * kFewTurns) == 0 &&
                      std::ssize(tokenizer_.encode(std::string_view(next.text).substr(0, next.begin))) > most_tokens_;
    }
    texts_.back().answers.push_back({next.begin, next.end});
    texts_.back().text = std::move(next.text);
  }

  // Adds all but the first of `answers`, which is there already.
  void extend(std::span<const size_t> answers) {
    if (answers.size() < 2 || out_of_reach_) return;
    if (answers.size() == 2) return add(turn(answers.back()));
    if (answers.size() > kFewTurns && extend_by_excerpts(answers)) return;
    extend(answers.first(answers.size() / 2 + 1));
    extend(answers.subspan(answers.size() / 2));
  }

  // Lays out each turn with only the one before it, and checks that the pieces add up to the text of the last.
  bool extend_by_excerpts(std::span<const size_t> answers) {
    TurnText last = turn(answers.back());
    if (!goes_on_in(last)) return false;
    const Messages opening = opening_of(chat_.messages);
    std::vector<TextSpan> spans;
    size_t done = texts_.back().answers.back().end;
    try {
      for (size_t index = 1; index < answers.size(); ++index) {
        const TurnText earlier = turn_after(opening, answers[index - 1]);
        const TurnText next =
            turn_after(excerpt_of(chat_.messages, answers[index - 1], answers[index]), answers[index]);
        if (next.begin < earlier.end || next.text.compare(0, earlier.end, earlier.text, 0, earlier.end) != 0)
          return false;
        const size_t length = next.end - earlier.end;
        if (last.text.compare(done, length, next.text, earlier.end, length) != 0) return false;
        spans.push_back({done + next.begin - earlier.end, done + length});
        done += length;
      }
    } catch (const InputError&) {
      return false;  // the template may refuse an excerpt of a chat that it accepts
    }
    if (done != last.end) return false;
    texts_.back().answers.insert(texts_.back().answers.end(), spans.begin(), spans.end());
    texts_.back().text = std::move(last.text);
    return true;
  }

  const ChatTemplate& template_;
  const TurnEnding& ending_;
  const FittedChat& chat_;
  const Tokenizer& tokenizer_;
  int64_t most_tokens_;
  bool requires_end_;
  std::vector<ChatText> texts_;
  size_t bytes_ = 0;
  bool out_of_reach_ = false;
};

std::vector<size_t> assistants_turns(const Json& messages) {
  std::vector<size_t> turns;
  for (size_t index = 0; index < messages.size(); ++index) {
    if (is_assistants(messages[index])) turns.push_back(index);
  }
  return turns;
}

std::vector<ChatText> whole_chat(const Rendering& rendering, const FittedChat& chat, TextJoiner& joiner) {
  std::vector<size_t> abridged(chat.abridged.begin(), chat.abridged.end());
  const size_t last = chat.messages.size() - 1;
  if (chat.abridged.contains(last)) abridged.pop_back();
  std::vector<ChatText> texts = joiner.join(abridged);
  texts.push_back({.text = chat.abridged.contains(last) ? joiner.turn(last).text
                                                        : rendering.text(messages_before(chat.messages, last + 1))});
  return texts;
}

}  // namespace

ChatLayout::ChatLayout(ModelTokens& tokens, const std::string& custom_template)
    : tokens_(tokens), template_(tokens.source(), custom_template) {
  const Json none;
  const Rendering rendering{template_, none};
  const Json question = {{"role", "user"}, {"content", "Why?"}};
  const Json reply = {{"role", "assistant"}, {"content", "Because."}};
  // A template may insist on a system prompt, say. Each chat then shows the ending.
  sample_ = rendering.attempt({&question, &reply}).value_or("");
  if (sample_.empty()) return;
  usual_ending_ =
      std::make_shared<TurnEnding>(rendering, Messages{&question}, tokens.tokenizer(), tokens.stop_tokens());
}

std::vector<ChatText> ChatLayout::lay_out(const Chat& chat, const std::string& place, int64_t most_tokens) const {
  try {
    const bool whole = chat.answers.empty();
    const FittedChat fitted =
        fit_chat(template_, chat.messages, chat.variables, whole ? assistants_turns(chat.messages) : chat.answers);
    const Rendering rendering{template_, fitted.variables};
    const Tokenizer& tokenizer = tokens_.tokenizer();
    const TurnEnding ending =
        usual_ending_ && fitted.variables.empty()
            ? *usual_ending_
            : TurnEnding(rendering, opening_of(fitted.messages), tokenizer, tokens_.stop_tokens());
    TextJoiner joiner(template_, ending, fitted, tokenizer, most_tokens, !whole && ending.model_can_stop());
    if (whole) return whole_chat(rendering, fitted, joiner);

    std::vector<ChatText> texts = joiner.join(chat.answers);
    // Messages after the last answer teach nothing, but the row is then the chat as transformers renders it.
    if (chat.answers.back() + 1 < fitted.messages.size()) {
      ChatText& last = texts.back();
      std::string all = rendering.text(messages_before(fitted.messages, fitted.messages.size()));
      if (texts.size() == 1 && all.starts_with(last.text.substr(0, last.answers.back().end)))
        last.text = std::move(all);
    }
    return texts;
  } catch (const InputError& error) {
    throw InputError("{}: {}", place, error.what());
  }
}

}  // namespace finetune
