#include "data/chat_layout.hpp"

#include <algorithm>
#include <charconv>
#include <map>

#include "core/error.hpp"
#include "data/chat.hpp"
#include "data/text_stream.hpp"
#include "text/utf8.hpp"

namespace finetune {
namespace {

// Around a message's number. Unicode reserves these two for a program's internal use.
constexpr std::string_view kMarkOpen = "\uFDD0";
constexpr std::string_view kMarkClose = "\uFDD1";
constexpr size_t kNowhere = std::string_view::npos;

// As Python's strip() has it, since that is what a template trims.
bool is_python_space(char32_t c) {
  return (c >= 0x09 && c <= 0x0d) || (c >= 0x1c && c <= 0x20) || c == 0x85 || c == 0xa0 || c == 0x1680 ||
         (c >= 0x2000 && c <= 0x200a) || c == 0x2028 || c == 0x2029 || c == 0x202f || c == 0x205f || c == 0x3000;
}

size_t end_of_words(std::string_view text) {
  size_t end = text.size();
  for (size_t start = end; end > 0 && is_python_space(previous_character(text, start));) end = start;
  return end;
}

// The mark goes before trailing spaces, which a template may trim. An empty message gets none: templates test for it.
Json with_marks(Json messages, const std::function<bool(const Json&)>& wanted) {
  for (size_t index = 0; index < messages.size(); ++index) {
    const size_t end = end_of_words(content_of(messages[index]));
    if (end == 0 || !wanted(messages[index])) continue;
    messages[index]["content"].get_ref<std::string&>().insert(end, fmt::format("{}{}{}", kMarkOpen, index, kMarkClose));
  }
  return messages;
}

bool any_message(const Json&) { return true; }
bool assistants_message(const Json& message) { return message.at("role") == "assistant"; }

// In whole characters.
size_t shared_start(std::string_view one, std::string_view other) {
  auto length =
      static_cast<size_t>(std::mismatch(one.begin(), one.end(), other.begin(), other.end()).first - one.begin());
  while (length > 0 && length < one.size() && (one[length] & 0xc0) == 0x80) --length;
  return length;
}

}  // namespace

struct ChatLayout::Marked {
  std::string text;               // without the marks
  std::map<size_t, size_t> ends;  // by message: where its mark was
};

class ChatLayout::AnswerFinder {
 public:
  AnswerFinder(const ChatLayout& layout, const Chat& chat, const std::string& text)
      : layout_(layout), chat_(chat), text_(text) {
    // A template that looks at how a message ends is upset by the marks, and gets fewer, or none.
    for (const auto wanted : {any_message, assistants_message}) {
      messages_ = with_marks(chat.messages, wanted);
      Marked marked = layout.render_marked(messages_, false, chat.variables);
      if (marked.text != text) continue;
      ends_ = std::move(marked.ends);
      for (size_t index = 0; index < messages_.size(); ++index) {
        texts_left_out_ += !ends_.contains(index) && messages_[index] != chat.messages[index] ? 1 : 0;
      }
      return;
    }
    messages_ = chat.messages;
  }

  int64_t texts_left_out() const { return texts_left_out_; }

  size_t start_of(size_t answer) {
    if (answer == 0) return start_of_opening_answer();
    const auto before = ends_.find(answer - 1);
    const auto& role_before = messages_[answer - 1].at("role").get_ref<const std::string&>();
    // Rendering the prompt of every turn would take quadratic time, and the same text nearly always leads to each.
    const auto known = leads_.find(role_before);
    if (before != ends_.end() && known != leads_.end() && text_.substr(before->second).starts_with(known->second)) {
      return before->second + known->second.size();
    }
    const Json earlier(messages_.begin(), messages_.begin() + static_cast<std::ptrdiff_t>(answer));
    const Marked prompt = layout_.render_marked(earlier, true, chat_.variables);
    const auto anchor = std::find_if(prompt.ends.rbegin(), prompt.ends.rend(),
                                     [&](const auto& mark) { return ends_.contains(mark.first); });
    const bool anchored = anchor != prompt.ends.rend();
    const std::string_view lead = std::string_view(prompt.text).substr(anchored ? anchor->second : 0);
    const size_t from = anchored ? ends_.at(anchor->first) : 0;
    const size_t shared = shared_start(lead, text_.substr(from));
    // A prompt may go further than a finished turn does, by opening the reasoning. That is all that may differ.
    const bool follows_question = anchored && anchor->first == answer - 1;
    if (shared < lead.size() && !follows_question) throw lost(answer, "starts");
    if (follows_question) leads_[role_before] = lead;
    return from + shared;
  }

  // The end of the answer, and whether a closing token is part of it.
  std::pair<size_t, bool> end_of(size_t answer, size_t start) const {
    const auto own = ends_.find(answer);
    const size_t from = own == ends_.end() ? start : std::max(start, own->second);
    const auto next = ends_.upper_bound(answer);
    const std::string_view rest =
        text_.substr(from, next != ends_.end() && next->second > from ? next->second - from : kNowhere);
    size_t end = kNowhere;
    for (const std::string& closing : layout_.closings_) {
      if (const size_t at = rest.find(closing); at != kNowhere) end = std::min(end, at + closing.size());
    }
    if (end != kNowhere) return {from + end, true};
    const bool silent = end_of_words(content_of(messages_[answer])) == 0;
    if ((own == ends_.end() && !silent) || !field_of(messages_[answer], "tool_calls").empty())
      throw lost(answer, "ends");
    return {from, false};
  }

 private:
  // No template renders a prompt from no messages.
  size_t start_of_opening_answer() const {
    const std::string& header = layout_.header_;
    if (const size_t at = text_.find(header); at != kNowhere && !header.empty()) return at + header.size();
    const size_t at = text_.rfind(without_blanks(content_of(chat_.messages[0])), ends_.contains(0) ? ends_.at(0) : 0);
    if (at == kNowhere) throw lost(0, "starts");
    return at;
  }

  static InputError lost(size_t answer, std::string_view what) {
    return InputError(
        "cannot tell where message {} {} in what the chat template makes of it; set data.train_on to \"all\", or give "
        "another data.chat_template",
        answer + 1, what);
  }

  const ChatLayout& layout_;
  const Chat& chat_;
  std::string_view text_;
  Json messages_;
  std::map<size_t, size_t> ends_;
  int64_t texts_left_out_ = 0;
  std::map<std::string, std::string> leads_;  // by role: the text between such a message and an answer
};

ChatLayout::ChatLayout(ModelTokens& tokens, const std::string& custom_template)
    : template_(tokens.source(), custom_template) {
  const Tokenizer& tokenizer = tokens.tokenizer();
  const auto spelling = [&](std::span<const TokenId> ids) { return tokenizer.decode(ids, std::nullopt); };
  const auto add_closing = [&](std::string_view closing) {
    if (!without_blanks(closing).empty()) closings_.emplace_back(without_blanks(closing));
  };
  for (const TokenId stop : tokens.stop_tokens()) {
    if (tokenizer.is_special(stop)) add_closing(spelling({&stop, 1}));
  }
  try {
    Json sample = Json::array({{{"role", "user"}, {"content", "Why?"}}});
    const std::string prompt = template_.render(sample, true, nullptr);
    header_ = prompt.substr(shared_start(prompt, template_.render(sample, false, nullptr)));
    sample.push_back({{"role", "assistant"}, {"content", "Because."}});
    const Marked marked = render_marked(with_marks(sample, any_message), false, nullptr);
    sample_ = marked.text;
    // An answer is closed by the first special token after it or, failing that, by whatever text follows it.
    const std::string tail = marked.ends.contains(1) ? sample_.substr(marked.ends.at(1)) : "";
    const std::vector<TokenId> ids = tokenizer.encode_continuation(tail);
    const auto special = std::find_if(ids.begin(), ids.end(), [&](TokenId id) { return tokenizer.is_special(id); });
    add_closing(special == ids.end() ? tail : spelling({special, 1}));
  } catch (const InputError& refusal) {
    // A template may insist on a system prompt, say. The user's chats can still end at the model's stop tokens.
    sample_ = refusal.what();
  }
}

ChatLayout::Marked ChatLayout::render_marked(const Json& messages, bool add_generation_prompt,
                                             const Json& variables) const {
  const std::string rendered = template_.render(messages, add_generation_prompt, variables);
  Marked marked;
  std::string_view rest = rendered;
  for (size_t open = 0; (open = rest.find(kMarkOpen)) != kNowhere;) {
    marked.text += rest.substr(0, open);
    rest.remove_prefix(open + kMarkOpen.size());
    size_t message = 0;
    rest.remove_prefix(std::from_chars(rest.data(), rest.data() + rest.size(), message).ptr - rest.data());
    if (rest.starts_with(kMarkClose)) rest.remove_prefix(kMarkClose.size());
    marked.ends[message] = marked.text.size();
  }
  marked.text += rest;
  return marked;
}

int64_t ChatLayout::calls_left_out(const Chat& chat, const std::string& text) const {
  const int64_t callers = std::count_if(chat.messages.begin(), chat.messages.end(),
                                        [](const Json& message) { return !field_of(message, "tool_calls").empty(); });
  if (callers == 0) return 0;
  Json without_calls = chat.messages;
  for (Json& message : without_calls) message.erase("tool_calls");
  try {
    return template_.render(without_calls, false, chat.variables) == text ? callers : 0;
  } catch (const InputError&) {
    return 0;  // it needs them, so it reads them
  }
}

std::vector<ChatText> ChatLayout::lay_out(const Chat& chat, const std::string& place) const {
  try {
    ChatText laid_out{.text = template_.render(chat.messages, false, chat.variables)};
    AnswerFinder finder(*this, chat, laid_out.text);
    laid_out.left_out = finder.texts_left_out() + calls_left_out(chat, laid_out.text);
    for (const size_t answer : chat.answers) {
      const size_t start = finder.start_of(answer);
      const auto [end, closed] = finder.end_of(answer, start);
      laid_out.answers.push_back({start, end});
      laid_out.endless_answers += closed ? 0 : 1;
    }
    return {laid_out};
  } catch (const InputError& error) {
    throw InputError("{}: {}", place, error.what());
  }
}

}  // namespace finetune
