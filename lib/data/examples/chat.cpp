#include "data/examples/chat.hpp"

#include "chat/chat_template.hpp"
#include "core/error.hpp"
#include "data/examples/message.hpp"
#include "data/examples/tool_calls.hpp"
#include "data/readers/literal.hpp"

namespace finetune {
namespace {

bool text_spells_messages(const Json& value) {
  return value.is_string() && spells_messages(value.get_ref<const std::string&>());
}

bool reads_function_of_call(std::string_view chat_template) {
  const auto has = [&](std::string_view code) { return chat_template.find(code) != chat_template.npos; };
  return has(".function") || has("'function'") || has("[\"function\"]");
}

class ChatReader {
 public:
  ChatReader(Fields& row, const ChatTemplate& chat_template)
      : row_(row), template_(chat_template), flat_calls_(!reads_function_of_call(chat_template.text())) {}

  Chat read(RowKind kind) {
    read_variables(kind);
    const std::string system = take_system_prompt(row_);
    if (!system.empty()) chat_.messages.push_back({{"role", "system"}, {"content", system}});
    if (kind == RowKind::instruction) {
      add_instruction();
    } else if (kind == RowKind::completion) {
      add_completion();
    } else {
      add_conversation(kind == RowKind::messages ? "messages" : "conversations");
    }
    return std::move(chat_);
  }

 private:
  void read_variables(RowKind kind) {
    Json& variables = chat_.variables;
    if (Json settings = row_.take_structure("chat_template_kwargs"); settings.is_object()) {
      variables = std::move(settings);
    } else if (!settings.is_null()) {
      throw InputError("{}: \"chat_template_kwargs\" is not a JSON object; fix or remove it", row_.where());
    }
    if (const auto thinks = truth_of(row_.peek("enable_thinking"))) {
      variables["enable_thinking"] = *thinks;
      row_.take("enable_thinking");
    }
    if (Json documents = row_.take_structure("documents"); !documents.is_null()) variables["documents"] = documents;
    const std::string_view name = row_.spelling({"tools", "functions"});
    if (Json tools = row_.take_structure(name); !tools.is_null()) {
      // ShareGPT's "tools" are bare functions. Beside "messages" they are what transformers would be given.
      const bool bare = name == "functions" || kind == RowKind::conversations || kind == RowKind::instruction;
      variables["tools"] = bare ? functions_as_tools(std::move(tools)) : std::move(tools);
    }
  }

  void add_conversation(std::string_view field) {
    Json list = take_list(field);
    if (const Json mask = row_.take_structure("loss_mask"); !mask.is_null()) {
      if (!mask.is_array() || mask.size() != list.size()) {
        throw InputError("{}: \"loss_mask\" does not have a 1 or 0 for each message; fix or remove it", row_.where());
      }
      for (size_t index = 0; index < list.size(); ++index) {
        if (list[index].is_object() && truth_of(mask[index]) != true) list[index]["loss_mask"] = mask[index];
      }
    }
    for (const Json& message : list) add(message, /*learned=*/true);
    if (chat_.messages.back()["role"] == "assistant") return;
    if (!row_.peek("chosen").is_null() && !row_.peek("rejected").is_null())
      throw InputError(R"({}: the row has "chosen" and "rejected"; {})", row_.where(), kPairRemedy);
    // Earlier turns would be learned in place of the answer that the row is about.
    for (const char* name : {"chosen", "completion", "response", "output", "answer"}) {
      if (is_vacant(row_.peek(name))) continue;
      throw InputError(R"({}: "{}" ends with a question whose answer is in "{}"; make that its last message)",
                       row_.where(), field, name);
    }
  }

  void add_completion() {
    for (const bool answer : {false, true}) {
      const std::string_view field = answer ? "completion" : "prompt";
      const Json& given = row_.peek(field);
      if (given.is_string() && !text_spells_messages(given)) {
        add_turn(answer ? "assistant" : "user", row_.take(field), answer);
      } else {
        for (const Json& message : take_list(field)) add(message, answer);
      }
    }
  }

  void add_instruction() {
    const Json history = row_.take_structure("history");
    if (!history.is_null() && !history.is_array()) throw bad_history();
    for (const Json& earlier : history) {
      if (earlier.is_object()) {
        add(earlier, /*learned=*/true);
        continue;
      }
      if (!earlier.is_array() || earlier.size() != 2) throw bad_history();
      add_turn("user", earlier[0], /*learned=*/false);
      add_turn("assistant", earlier[1], /*learned=*/true);
    }
    std::string question = row_.take_text("instruction");
    std::string_view heading = template_.is_alpaca() ? "### Input:\n" : "";
    for (const char* field : {"context", "input"}) {
      const std::string more = row_.take_optional_text(field);
      if (more.empty()) continue;
      if (!question.empty() || !heading.empty()) question += "\n\n";
      (question += std::exchange(heading, "")) += more;
    }
    add_turn("user", question, /*learned=*/false);
    add_turn("assistant", row_.take_text(row_.spelling({"output", "response"})), /*learned=*/true);
  }

  InputError bad_history() const {
    return InputError("{}: \"history\" is not a list of [question, answer] pairs; fix or remove it", row_.where());
  }

  Json take_list(std::string_view field) {
    Json list = row_.take_structure(field);
    if (list.is_array()) return list;
    throw InputError("{}: \"{}\" is not a list of one message or more; fix or remove the row", row_.where(), field);
  }

  void add_turn(std::string_view role, const Json& content, bool learned) {
    add({{"role", role}, {"content", content}}, learned);
  }

  void add(const Json& given, bool learned) {
    ReadMessage read = read_message(given, flat_calls_, fmt::format("{}: message {}", row_.where(), ++count_));
    chat_.unread.insert(chat_.unread.end(), read.unread.begin(), read.unread.end());
    Json& messages = chat_.messages;
    // Some data sets give the system prompt in both places.
    if (count_ == 1 && messages.size() == 1 && read.message == messages.front()) return;
    std::vector<size_t>* turns = read.muted ? &chat_.muted : learned ? &chat_.answers : &context_;
    if (read.only_calls && !turns->empty() && turns->back() + 1 == messages.size()) {
      for (const Json& call : read.message["tool_calls"]) messages.back()["tool_calls"].push_back(call);
      return;
    }
    if (read.message["role"] == "assistant") turns->push_back(messages.size());
    messages.push_back(std::move(read.message));
  }

  Fields& row_;
  const ChatTemplate& template_;
  bool flat_calls_;
  Chat chat_;
  std::vector<size_t> context_;  // the assistant's turns in a prompt
  int64_t count_ = 0;            // of the messages as given
};

}  // namespace

// One text that spells messages may be just that, such as a transcript to be judged.
bool is_conversational(const Fields& row) {
  const Json& prompt = row.peek("prompt");
  const Json& completion = row.peek("completion");
  return prompt.is_array() || completion.is_array() ||
         (text_spells_messages(prompt) && text_spells_messages(completion));
}

Chat read_chat(Fields& row, RowKind kind, const ChatTemplate& chat_template) {
  return ChatReader(row, chat_template).read(kind);
}

std::string take_system_prompt(Fields& row) {
  return row.take_optional_text(row.spelling({"system", "system_prompt", "system_message"}));
}

}  // namespace finetune
