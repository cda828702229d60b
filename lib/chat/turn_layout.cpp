#include "chat/turn_layout.hpp"

#include <algorithm>

#include "chat/chat_fitting.hpp"
#include "core/error.hpp"

namespace finetune {
namespace {

// The most that a template writes between a turn's heading and its content, and as the heading itself.
constexpr size_t kLongestLeadIn = 64;
constexpr size_t kLongestHeading = 256;

// The tag, such as <think>, with which a prompt leaves the model inside its reasoning. Empty if there is none.
std::string_view open_reasoning(std::string_view prompt) {
  prompt = trim_end(prompt);
  if (!prompt.ends_with('>')) return {};
  const std::string_view tag = prompt.substr(std::min(prompt.rfind('<'), prompt.size()));
  const bool reasons = tag.find("think") != std::string_view::npos || tag.find("reason") != std::string_view::npos;
  return reasons && tag.find_first_of("/| \n") == std::string_view::npos ? tag : std::string_view();
}

bool skip_tag(std::string_view& text, std::string_view tag) {
  if (!trim_start(text).starts_with(tag)) return false;
  text = trim_start(text).substr(tag.size());
  return true;
}

class TurnJoiner {
 public:
  TurnJoiner(const Rendering& rendering, const Messages& before, const Json& turn, bool is_cut)
      : rendering_(rendering), before_(before), turn_(turn), reasons_(is_cut || has_reasoning(turn)) {
    const std::string_view words = trim_start(trim_end(content_of(turn)));
    whole_ = is_cut ? render_around("content", words) : rendering.text(followed_by(before, turn));
    // Most templates render no prompt from no messages.
    if (before.empty()) {
      prompt_ = rendering.attempt(before, true).value_or("");
      if (prompt_.empty()) prompt_ = whole_.substr(0, shared_start(whole_, up_to_a_reply()));
    } else {
      prompt_ = rendering.prompt(before);
    }
    const bool continues = whole_.starts_with(prompt_);
    body_ = continues ? whole_.substr(prompt_.size()) : find_body();
    continue_reasoning(/*must_close=*/!continues);
  }

  const std::string& prompt() const { return prompt_; }
  const std::string& body() const { return body_; }

 private:
  // The places in the prompt and in the finished text up to which they say the same.
  struct Alignment {
    size_t in_prompt;
    size_t in_text;
  };

  // Renders the turn with `words` in `field`, whatever the template would have done to them.
  std::string render_around(const char* field, std::string_view words) const {
    const std::string mark = numbered_mark(0);
    Json marked = turn_;
    std::string given = marked.contains(field) && marked[field].is_string() ? marked[field].get<std::string>() : "";
    marked[field] = words.empty() ? mark : given.replace(given.find(words), words.size(), mark);
    std::string text = rendering_.attempt(followed_by(before_, marked)).value_or("");
    const size_t at = text.rfind(mark);
    return at == std::string::npos ? "" : text.replace(at, mark.size(), words);
  }

  // What comes before the content of a plain reply in the turn's place.
  std::string up_to_a_reply() const {
    const Json reply = {{"role", "assistant"}, {"content", numbered_mark(0)}};
    const std::string text = rendering_.text(followed_by(before_, reply));
    return text.substr(0, text.rfind(numbered_mark(0)));
  }

  Alignment align(std::string_view lead, size_t heading_start) const {
    const size_t agreed = shared_start(prompt_, lead);
    if (agreed == prompt_.size()) return {agreed, agreed};
    // Earlier messages may be shown differently, so look for as much as possible of the heading near the content.
    const std::string_view heading = std::string_view(prompt_).substr(heading_start, kLongestHeading);
    Alignment best{agreed, agreed};
    const size_t reach = std::min(lead.size(), heading.size() + kLongestLeadIn);
    for (size_t at = lead.size() - reach; at < lead.size(); ++at) {
      const size_t length = shared_start(heading, lead.substr(at));
      const bool counts = at + length > agreed && heading_start + length > agreed;
      if (counts && heading_start + length >= best.in_prompt && !trim_end(heading.substr(0, length)).empty()) {
        best = {heading_start + length, at + length};
      }
    }
    if (best.in_prompt >= heading_start && heading.size() < kLongestHeading) return best;
    // With no heading, as in Mistral's, the turn starts where the text last looks most like the end of the prompt.
    best = {prompt_.size(), shared_start(whole_, lead)};
    std::ptrdiff_t longest = 1;
    for (size_t end = lead.size() - std::min(lead.size(), kLongestLeadIn); end <= lead.size(); ++end) {
      const std::string_view start = lead.substr(0, end);
      const auto differs = std::mismatch(start.rbegin(), start.rend(), prompt_.rbegin(), prompt_.rend()).first;
      const std::ptrdiff_t length = std::min<std::ptrdiff_t>(differs - start.rbegin(), 8);
      if (length < longest || end < agreed) continue;
      longest = length;
      best.in_text = end;
    }
    return best;
  }

  // Takes from the prompt whatever rules the turn out.
  std::string find_body() {
    const std::string lead = up_to_a_reply();
    const size_t heading_start = shared_start(prompt_, rendering_.attempt(before_).value_or(""));
    const auto [in_prompt, in_text] = align(lead, heading_start);
    if (const size_t same = shared_start(whole_, lead); same < in_text) {
      // A call, or reasoning, has another heading than a plain reply.
      if (heading_start + (in_text - same) <= in_prompt) {
        prompt_.resize(in_prompt - (in_text - same));
      } else if (in_text - same > kLongestLeadIn) {
        throw InputError(
            "cannot tell where message {} starts in what the chat template makes of it; set data.train_on to \"all\", "
            "or give another data.chat_template",
            before_.size() + 1);
      }
      return whole_.substr(same);
    }
    const std::string_view prefill = std::string_view(prompt_).substr(in_prompt);
    if (!trim_end(prefill).empty() && !reasons_) {
      // If the prompt opens the reasoning, the template may know how to close it.
      const std::string pondered = render_around("reasoning_content", "");
      if (pondered.size() > in_text && std::string_view(pondered).substr(in_text).starts_with(prefill)) {
        return pondered.substr(in_text + prefill.size());
      }
    } else if (!trim_end(prefill).empty() && open_reasoning(prompt_).empty()) {
      prompt_.resize(in_prompt);
    }
    return whole_.substr(in_text);
  }

  // After a prompt that opens the reasoning, the turn does not open it again, and has to close it.
  void continue_reasoning(bool must_close) {
    const std::string_view open = open_reasoning(prompt_);
    if (open.empty()) return;
    const std::string close = "</" + std::string(open.substr(1));
    std::string_view rest = body_;
    bool reopens = skip_tag(rest, open);
    // The template may have written an empty reasoning before the one in the content.
    if (std::string_view later = rest; skip_tag(later, close) && later.find(close) != std::string_view::npos) {
      rest = later;
      reopens = skip_tag(rest, open);
    }
    const std::string_view spaces = std::string_view(prompt_).substr(trim_end(prompt_).size());
    if (reopens && rest.starts_with(spaces)) rest.remove_prefix(spaces.size());
    const bool closes = !must_close || reopens || rest.find(close) != std::string_view::npos;
    body_ = (closes ? "" : spaces.empty() ? close : "\n" + close + "\n\n") + std::string(rest);
  }

  const Rendering& rendering_;
  const Messages& before_;
  const Json& turn_;
  bool reasons_;
  std::string whole_;  // the rendering with the turn as its last message
  std::string prompt_;
  std::string body_;
};

}  // namespace

TurnText lay_out_turn(const Rendering& rendering, const TurnEnding& ending, const Messages& before, const Json& turn,
                      bool is_cut) {
  const TurnJoiner joiner(rendering, before, turn, is_cut);
  const auto [length, closed] = ending.find(joiner.body(), calls_tools(turn));
  const size_t begin = joiner.prompt().size();
  if (!closed) {
    const std::string words = joiner.body().substr(0, length);
    const std::string ended = words + ending.next_heading(rendering, followed_by(before, turn), words);
    if (ended != words) return {joiner.prompt() + ended, begin, begin + ended.size(), true};
  }
  return {joiner.prompt() + joiner.body(), begin, begin + length, closed};
}

}  // namespace finetune
