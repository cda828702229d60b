#include <thread>

#include "chat/chat_template.hpp"
#include "chat/jinja/template.hpp"
#include "support/catch.hpp"
#include "tokenizer/tokenizer_support.hpp"

namespace finetune::test {
namespace {

ChatTemplate template_of(const Files& files, const std::string& custom = "") {
  const ScratchFolder folder;
  for (const auto& [name, contents] : files) folder.write(name, contents);
  ModelSource source(folder.path());
  return ChatTemplate(source, custom);
}

Json parsed(const std::string& text) { return parse_json(text, "the test"); }

Json greeting() { return parsed(R"([{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}])"); }

std::string rendered(const Files& files, const std::string& custom = "") {
  return template_of(files, custom).render(greeting(), false, {});
}

std::string refusal(const Files& files, const std::string& custom = "") {
  return refusal_of([&] { rendered(files, custom); });
}

std::string repeated(const std::string& text, int count) {
  std::string all;
  while (count-- > 0) all += text;
  return all;
}

// One of the small tokenizers, less its chat template.
Files base_model(const std::string& family) {
  Json config = parsed(fixture("tokenizers/" + family + "/tokenizer_config.json"));
  config.erase("chat_template");
  return {{"tokenizer.json", fixture("tokenizers/" + family + "/tokenizer.json")},
          {"tokenizer_config.json", dump_json(config)}};
}

TEST_CASE("templates render, or fail on the same line, as in transformers", "[templates]") {
  const Json expected = parsed(fixture("chat_templates.json"));
  Files files = {{"tokenizer_config.json", fixture("tokenizers/llama2/tokenizer_config.json")}};
  for (const Json& one : expected["cases"]) {
    INFO((files["chat_template.jinja"] = one["template"].get<std::string>()));
    std::string output;
    const std::string error =
        refusal_of([&] { output = template_of(files).render(expected["messages"], true, expected["variables"]); });
    if (one.contains("output")) {
      CHECK(error == "(accepted)");
      CHECK(output == one["output"].get<std::string>());
    } else {
      CHECK_THAT(error, mentions(fmt::format("chat_template.jinja, line {}: ", one["line"].get<int>())));
      CHECK_THAT(error, mentions(one["error"].get<std::string>()));
    }
  }
}

TEST_CASE("a template cut short anywhere renders or is refused", "[templates]") {
  const Json expected = parsed(fixture("chat_templates.json"));
  for (const Json& one : expected["cases"]) {
    const std::string whole = one["template"].get<std::string>().substr(0, 150);
    for (size_t size = 0; size < whole.size(); ++size) {
      jinja::Heap heap;
      REQUIRE_NOTHROW(refusal_of([&] { jinja::Template("cut", whole.substr(0, size)).render(heap, {}); }));
    }
  }
}

TEST_CASE("a template that would not end is stopped at a named limit", "[templates]") {
  const std::string nested =
      "{% set ns = namespace(a=[], b=[]) %}{% for i in range(COUNT) %}"
      "{% set ns.a = [ns.a, ns.a] %}{% set ns.b = [ns.b, ns.b] %}{% endfor %}";
  const std::string depth = "200 levels of nesting";
  const std::pair<std::string, std::string> cases[] = {
      {"{{ " + repeated("(", 10000) + "1" + repeated(")", 10000) + " }}", depth},
      {"{{ " + repeated("not ", 10000) + "1 }}", depth},
      {"{{ " + repeated("- ", 10000) + "1 }}", depth},
      {"{{ 1" + repeated(" | trim", 10000) + " }}", depth},
      {repeated("{% if true %}", 10000), depth},
      {"{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", depth},
      {replaced(nested, "COUNT", "10000") + "{{ ns.a | tojson }}", depth},
      {replaced(nested, "COUNT", "60") + "{{ ns.a == ns.b }}", "50,000,000 steps"},
      {"{% set s = 'a' * 1000000 %}{% for i in range(10000) %}{{ 'b' in s }}{% endfor %}", "50,000,000 steps"},
      {"{% set r = range(10000) %}{% for i in r %}{% for j in r %}{% endfor %}{% endfor %}",
       "1,000,000 loop iterations"},
      {"{% set s = 'a' * 1000000 %}{% for i in range(100) %}{{ s }}{% endfor %}", "64 MiB of text"},
      {"{{ 'ab' * 9223372036854775807 }}", "64 MiB of text"},
      {"{{ [1, 2] * 9223372036854775807 }}", "512 MiB of working memory"}};
  for (const auto& [text, limit] : cases) {
    INFO(text.substr(0, 200));
    CHECK_THAT(refusal({}, text), mentions(limit));
  }
}

TEST_CASE("a conversation that cannot be rendered is refused", "[templates]") {
  const ChatTemplate chat = template_of({}, "{{ messages }}");
  const auto refusal_for = [&](const std::string& text) {
    return refusal_of([&] { chat.render(parsed(text), false, {}); });
  };
  CHECK_THAT(refusal_for("{}"), mentions("is not a list of messages"));
  CHECK_THAT(refusal_for(R"(["Hi"])"), mentions("has a string where a message should be"));
  CHECK_THAT(refusal_for(R"([{"id": 18446744073709551615}])"), mentions("too large"));
  Json deep = greeting();
  for (int level = 0; level < 300; ++level) deep = Json::array({std::move(deep)});
  CHECK_THAT(refusal_of([&] { chat.render(deep, false, {}); }), mentions("200 levels"));
}

TEST_CASE("the template is looked for in transformers' order", "[templates]") {
  Files files = {{"chat_template.json", R"({"chat_template": "processor's"})"}};
  CHECK(rendered(files) == "processor's");
  files["processor_config.json"] = R"({"chat_template": "processor's config's"})";
  CHECK(rendered(files) == "processor's config's");
  files["tokenizer_config.json"] = R"({"chat_template": "tokenizer's"})";
  CHECK(rendered(files) == "tokenizer's");
  files["chat_template.jinja"] = "file's\n";
  CHECK(rendered(files) == "file's");
  CHECK(template_of(files).text() == "file's\n");
  CHECK(template_of(files).is_models_own());

  const ScratchFolder folder;
  CHECK(rendered(files, "{{ 'given' }}") == "given");
  CHECK(rendered(files, folder.write("mine.jinja", "{{ 'read' }}")) == "read");
  CHECK_FALSE(template_of(files, "{{ 1 }}").is_models_own());
  CHECK_THAT(refusal(files, "chatml"), mentions("there is no file chatml"));
  CHECK_THAT(refusal(files, folder.write("notes.txt", "Hi")), mentions("not a chat template"));
  CHECK_THAT(refusal(files, "{{ 1 }}\n\xff"), mentions("line 2: is not valid UTF-8"));
  CHECK_THAT(refusal({{"tokenizer_config.json", R"({"chat_template": 1})"}}), mentions("chat_template"));
}

TEST_CASE("a template sees the roles of the tokenizer's class, and the model's own", "[templates]") {
  const Files files = {{"config.json", R"({"model_type": "gemma3"})"},
                       {"tokenizer_config.json", R"({"boi_token": "[", "extra_special_tokens": {"eoi_token": "]"}})"}};
  CHECK(rendered(files, "{{ bos_token + boi_token + eoi_token }}") == "<bos>[]");
}

TEST_CASE("of named templates, tool_use serves conversations that have tools", "[templates]") {
  const std::string listed = R"({"chat_template": [{"name": "tool_use", "template": "tools"},
                                                   {"name": "default", "template": "plain"}]})";
  const Files in_files = {{"chat_template.jinja", "plain"}, {"additional_chat_templates/tool_use.jinja", "tools"}};
  for (const Files& files : {Files{{"tokenizer_config.json", listed}}, in_files}) {
    const ChatTemplate chat = template_of(files);
    CHECK(chat.render(greeting(), false, parsed(R"({"tools": null})")) == "plain");
    CHECK(chat.render(greeting(), false, parsed(R"({"tools": []})")) == "tools");
  }
  CHECK(rendered({{"tokenizer_config.json", replaced(listed, "\"tools\"", "\"{% include 'a' %}\"")}}) == "plain");
  CHECK_THAT(refusal({{"tokenizer_config.json", replaced(listed, "default", "rag")}}), mentions("named \"default\""));
}

TEST_CASE("special tokens are variables", "[templates]") {
  const std::string text = "{{ bos_token }},{{ eos_token }},{{ unk_token is defined }}";
  CHECK(rendered({{"config.json", R"({"model_type": "gpt2"})"}}, text) == "<|endoftext|>,<|endoftext|>,True");
  Files files = {{"tokenizer_config.json",
                  R"({"tokenizer_class": "LlamaTokenizer", "eos_token": {"content": "<a>"}, "unk_token": null})"}};
  CHECK(rendered(files, text) == "<s>,<a>,False");
  files["special_tokens_map.json"] = R"({"eos_token": "<b>"})";
  CHECK(rendered(files, text) == "<s>,<b>,False");
  files["tokenizer_config.json"] = R"({"eos_token": "<a>", "added_tokens_decoder": {}})";
  CHECK(rendered(files, text) == ",<a>,False");
}

TEST_CASE("the default template uses only the tokens that the model has", "[templates]") {
  CHECK(rendered(base_model("llama2")) == "<s>User:\nHi\n\nAssistant:\nHello</s>\n\n");
  CHECK_FALSE(template_of(base_model("llama2")).is_models_own());
  for (const auto& [folder, end] : {std::pair<std::string, std::string>{"byte-level", "<|endoftext|>"}, {"ctrl", ""}}) {
    const Files files = {{"vocab.json", fixture(folder + "/vocab.json")},
                         {"merges.txt", fixture(folder + "/merges.txt")}};
    CHECK(rendered(files) == "User:\nHi\n\nAssistant:\nHello" + end + "\n\n");
  }
}

TEST_CASE("each rendering of the default template is a prefix of the next", "[templates]") {
  const ChatTemplate chat = template_of(base_model("llama2"));
  const Json tools = parsed(R"({"tools": [{"name": "add"}]})");
  Json messages = Json::array();
  std::string text;
  for (const Json& message : parsed(R"([{"role": "system", "content": "Add."}, {"role": "user", "content": " 1+1\n"},
      {"role": "assistant", "content": null, "tool_calls": [{"function": {"name": "add", "arguments": [1, 1]}}]},
      {"role": "tool", "content": "2"}, {"role": "assistant", "content": "Two"}])")) {
    const std::string prompt = chat.render(messages, message["role"] == "assistant", tools);
    CHECK(prompt.starts_with(text));
    messages.push_back(message);
    text = chat.render(messages, false, tools);
    CHECK(text.starts_with(prompt));
  }
  CHECK(text ==
        "<s>Tools:\n{\"name\": \"add\"}\n\nSystem:\nAdd.\n\nUser:\n 1+1\n\n\n"
        "Assistant:\n{\"name\": \"add\", \"arguments\": [1, 1]}</s>\n\nTool:\n2\n\nAssistant:\nTwo</s>\n\n");
  messages[0]["content"] = 1;
  CHECK_THAT(refusal_of([&] { chat.render(messages, false, {}); }), mentions("must be a string"));
}

TEST_CASE("from_json reads a text, though transformers has no such filter", "[templates]") {
  CHECK(rendered({}, R"({{ ('{"a": [1, null, "b"]}' | from_json).a }})") == "[1, None, 'b']");
  CHECK_THAT(refusal({}, "{{ '{' | from_json }}"), mentions("from_json"));
}

TEST_CASE("strftime_now tells the time that the template was given", "[templates]") {
  // Noon on 15 July 2024 is in that month in every time zone.
  const jinja::Moment moment(std::chrono::microseconds(1'721'044'800'000'042));
  jinja::Heap heap;
  CHECK(jinja::Template("date", "{{ strftime_now('%b %Y %f') }}", moment).render(heap, {}) == "Jul 2024 000042");
}

TEST_CASE("threads render at once", "[templates]") {
  const ChatTemplate chat = template_of(
      {}, "{% set ns = namespace(n=0) %}{% for i in range(100) %}{% set ns.n = ns.n + step %}{% endfor %}{{ ns.n }}");
  std::array<int, 4> right{};
  std::vector<std::jthread> threads;
  threads.reserve(right.size());
  for (size_t step = 0; step < right.size(); ++step) {
    threads.emplace_back([&, step] {
      for (int round = 0; round < 200; ++round) {
        right[step] += chat.render(greeting(), false, {{"step", step}}) == std::to_string(100 * step);
      }
    });
  }
  threads.clear();
  CHECK(right == std::array{200, 200, 200, 200});
}

}  // namespace
}  // namespace finetune::test
