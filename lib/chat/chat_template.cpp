#include "chat/chat_template.hpp"

#include <algorithm>
#include <mutex>
#include <nlohmann/json.hpp>

#include "chat/chat_template_files.hpp"
#include "chat/jinja/json_values.hpp"
#include "chat/jinja/template.hpp"
#include "core/error.hpp"
#include "core/log.hpp"
#include "tokenizer/tokenizer.hpp"

namespace finetune {
namespace {

std::optional<jinja::Moment> template_time;

using jinja::Entry;
using jinja::Heap;
using jinja::Value;

// How messages are put to a template.
struct MessageForm {
  bool keeps_nulls = false;  // transformers drops them
  bool in_parts = false;     // a text becomes [{"type": "text", "text": ...}]
};

Value as_parts(Heap& heap, const Value& text) {
  const std::array part = {Entry{Value::text("type"), Value::text("text")}, Entry{Value::text("text"), text}};
  return heap.sequence(jinja::Kind::list, std::array{jinja::make_dict(heap, part)});
}

// transformers offers a message's reasoning under both of the names that templates read.
Value to_message(Heap& heap, const Json& json, MessageForm form) {
  const Value message = jinja::view_of_json(heap, json);
  if (!json.is_object()) throw InputError("has {} where a message should be", message.description());
  const std::span<Entry> entries = heap.allocate<Entry>(json.size() + 2);
  auto end = entries.begin() + 1;
  for (const auto& [key, value] : message.entries()) {
    if (value.is(jinja::Kind::none) && !form.keeps_nulls) continue;
    const bool wrapped = form.in_parts && key.as_text() == "content" && value.is(jinja::Kind::text);
    *end++ = {key, wrapped ? as_parts(heap, value) : value};
  }
  const jinja::Entries fields(entries.begin() + 1, end);
  for (const char* name : {"reasoning_content", "thinking", "reasoning"}) {
    if (const Value* reasoning = jinja::find_entry(heap, fields, Value::text(name))) {
      entries.front() = {Value::text("thinking"), *reasoning};
      *end = {Value::text("reasoning_content"), *reasoning};
      return jinja::make_dict(heap, {entries.begin(), end + 1});
    }
  }
  return Value::dict(fields);
}

Value to_messages(Heap& heap, std::span<const Json* const> given, MessageForm form) {
  const std::span<Value> messages = heap.allocate<Value>(given.size());
  for (size_t index = 0; index < messages.size(); ++index) messages[index] = to_message(heap, *given[index], form);
  return Value::sequence(jinja::Kind::list, messages);
}

}  // namespace

void set_template_time(std::int64_t unix_seconds) { template_time = jinja::Moment(std::chrono::seconds(unix_seconds)); }

struct ChatTemplate::State {
  jinja::Moment now = template_time.value_or(std::chrono::system_clock::now());
  TokenVariables tokens;
  std::string text;
  bool is_models_own = false;
  bool in_parts = false;
  std::optional<jinja::Template> usual;

  // Parsed on first use, so that what it lacks does not stop chats without tools.
  std::optional<TemplateText> tool_text;
  std::optional<jinja::Template> with_tools;
  std::mutex tool_mutex;

  // Given on first use, since a template may be made only to be saved.
  std::string warning;
  std::once_flag warned;

  TemplateText choose_own(ModelSource& source) {
    const std::map<std::string, TemplateText> own = read_chat_templates(source);
    if (own.empty()) return make_built_in(source, BuiltInTemplate::plain);
    if (!own.contains("default")) {
      throw InputError("{}: none of the chat templates is named \"default\"; put the one to use in data.chat_template",
                       source.name());
    }
    if (own.contains("tool_use")) tool_text = own.at("tool_use");
    is_models_own = true;
    return own.at("default");
  }

  TemplateText make_built_in(ModelSource& source, BuiltInTemplate which) {
    const std::unique_ptr<Tokenizer> tokenizer = load_tokenizer(source);
    std::vector<TokenId> end;
    if (const std::optional<TokenId> token = tokenizer->end_token()) {
      end.push_back(*token);
    } else if (which == BuiltInTemplate::plain) {
      warning = fmt::format(
          "{} has no end token, so only the next heading ends a reply in the default chat template; generate with "
          "--stop User:",
          source.name());
    }
    return built_in_template(which, tokenizer->decode(tokenizer->frame().before, std::nullopt),
                             tokenizer->decode(end, std::nullopt), tokens);
  }

  const jinja::Template& template_for(const Json& variables) {
    if (!tool_text || !variables.contains("tools") || variables["tools"].is_null()) return *usual;
    const std::lock_guard lock(tool_mutex);
    if (!with_tools) with_tools.emplace(tool_text->origin, tool_text->text, now);
    return *with_tools;
  }

  std::string render(std::span<const Json* const> messages, MessageForm form, bool add_generation_prompt,
                     const Json& variables) {
    expect(variables.is_object() || variables.is_null(), "a template's variables are an object or null");
    Heap heap;
    std::vector<Entry> all = {{Value::text("tools"), Value::none()}, {Value::text("documents"), Value::none()}};
    for (const auto& [role, spelling] : tokens) all.push_back({Value::text(role), Value::text(spelling)});
    try {
      if (variables.is_object())
        std::ranges::copy(jinja::view_of_json(heap, variables).entries(), std::back_inserter(all));
      all.push_back({Value::text("messages"), to_messages(heap, messages, form)});
    } catch (const InputError& error) {
      throw InputError("the conversation {}", error.what());
    }
    all.push_back({Value::text("add_generation_prompt"), Value::boolean(add_generation_prompt)});
    return template_for(variables).render(heap, all);
  }

  std::string render_for_user(std::span<const Json* const> messages, bool keeps_nulls, bool add_generation_prompt,
                              const Json& variables) {
    if (!warning.empty()) std::call_once(warned, [&] { log::warning("{}", warning); });
    return render(messages, {keeps_nulls, in_parts}, add_generation_prompt, variables);
  }

  // The templates of some models that also see pictures print a text only if it is in a list of parts.
  bool needs_parts() {
    const Json question = {{"role", "user"}, {"content", "a-question-to-find"}};
    const auto prints = [&](bool parts) {
      try {
        return render(std::array{&question}, {.in_parts = parts}, false, nullptr).find("a-question-to-find") !=
               std::string::npos;
      } catch (const InputError&) {
        return false;
      }
    };
    return text.find("text") != std::string::npos && !prints(false) && prints(true);
  }
};

ChatTemplate::ChatTemplate(ModelSource& source, const std::string& custom) : state_(std::make_unique<State>()) {
  state_->tokens = read_token_variables(source);
  TemplateText chosen = custom.empty()              ? state_->choose_own(source)
                        : custom == kAlpacaTemplate ? state_->make_built_in(source, BuiltInTemplate::alpaca)
                                                    : read_custom_template(custom);
  state_->usual.emplace(chosen.origin, chosen.text, state_->now);
  state_->text = std::move(chosen.text);
  state_->in_parts = state_->needs_parts();
}

ChatTemplate::ChatTemplate(ChatTemplate&&) noexcept = default;
ChatTemplate::~ChatTemplate() = default;

std::string ChatTemplate::render(const Json& messages, bool add_generation_prompt, const Json& variables) const {
  if (!messages.is_array()) throw InputError("the conversation is not a list of messages");
  std::vector<const Json*> each;
  for (const Json& message : messages) each.push_back(&message);
  return state_->render_for_user(each, /*keeps_nulls=*/false, add_generation_prompt, variables);
}

std::string ChatTemplate::render_exactly(std::span<const Json* const> messages, bool add_generation_prompt,
                                         const Json& variables) const {
  return state_->render_for_user(messages, /*keeps_nulls=*/true, add_generation_prompt, variables);
}

bool ChatTemplate::is_alpaca() const { return is_alpaca_layout(state_->text); }
const std::string& ChatTemplate::text() const { return state_->text; }
bool ChatTemplate::is_models_own() const { return state_->is_models_own; }

}  // namespace finetune
