// A data file of any form. The first four bytes choose the file's name, the tokenizer and the settings.
#include <zlib.h>

#include <array>

#include "core/error.hpp"
#include "data/store/tokenize_files.hpp"
#include "harness.hpp"

namespace finetune::fuzz {
namespace {

constexpr size_t kChoices = 4;
constexpr std::array kNames = {"a.txt", "a.jsonl", "a.json", "a.csv", "a.tsv", "a.dialog"};
constexpr std::array kTokenizers = {"tokenizers/llama3", "tokenizers/llama2", "tokenizers/qwen2", "ctrl"};
constexpr std::array kEncodings = {"", "windows-1252", "UTF-16LE", "SHIFT_JIS"};
constexpr std::array kForms = {RowForm::examples, RowForm::pairs, RowForm::prompts};
constexpr int64_t kVocabulary = 2000;

struct Model {
  explicit Model(const char* folder) : source(fixture("formats") / folder), tokens(source, kVocabulary, {}) {}

  ModelSource source;
  ModelTokens tokens;
};

std::string gzipped(std::string_view text) {
  const fs::path path = scratch() / "seed.gz";
  gzFile file = gzopen(path.c_str(), "wb");
  expect(file != nullptr && gzfwrite(text.data(), 1, text.size(), file) > 0 && gzclose(file) == Z_OK, "gzip works");
  return read_file(path);
}

void check(Row row, const ReadOptions& options) {
  for (const Row& text : row.texts()) {
    expect(text.size() <= options.sequence_length && text.labels.size() == text.ids.size(),
           "a text fits, with its labels");
    expect(options.form != RowForm::pairs || (row.second > 0 && text.targets() > 0), "a pair has two answers");
  }
  expect(options.form != RowForm::prompts || (row.size() > 0 && row.size() < options.sequence_length),
         "a prompt leaves room");
  for (const TokenId id : row.ids) expect(id >= 0 && id < kVocabulary, "ids lie in the vocabulary");
  for (const TokenId label : row.labels) {
    expect(label == kIgnoredLabel || (label >= 0 && label < kVocabulary), "labels lie in the vocabulary");
  }
}

}  // namespace

std::vector<std::string> seeds() {
  using namespace std::string_literals;
  const std::vector<std::pair<char, std::string>> files = {
      {0, "\xef\xbb\xbfThe lamp,\r\n\r\nnaïve 東京 🙂 <s>"},
      {0, "\xff\xfeh\0i\0\r\0\n\0=\xd8\x42\xde"s},
      {1, R"({"text": "one"})" + "\n\n"s + R"({"input_ids": [1, 2], "labels": [-100, 2], "attention_mask": [1, 0]})"},
      {1, gzipped(R"({"prompt": "Why ", "completion": "not?"})")},
      {1, R"({"messages": [{"role": "system", "content": "Be brief."}, {"role": "user", "content": [{"text": "Hi "}]},)"
          R"({"role": "assistant", "content": "Yes.", "weight": 1}, {"role": "tool", "content": ""},)"
          R"({"role": "assistant", "content": null, "tool_calls": [{"function": {}}]}], "tools": "[]"})"},
      {1, R"({"prompt": [{"role": "user", "content": "A"}], "completion": [{"role": "assistant", "content": "B"}]})"},
      {2, R"([{"instruction": "Add", "input": "1 2", "output": "3", "system": "", "history": []},)"
          R"({"conversations": [{"from": "gpt", "value": "Hi"}, {"from": "human", "value": "\u00e9"}]}])"},
      {2, "{\n \"text\": \"a\\\"}\"\n}\n{\n \"text\": \"b\"\n}"},
      {3, "Title\nPrompt; Completion;\n\"a\n\"\"b\"; c\n;;\nprompt;completion\n"},
      {4, "input_ids\tlabels\r[1, 2]\t\r"},
      {1, R"({"input_ids": [1, 2, 3, 0], "completion_mask": [0, 1, 1, 0], "seq_lengths": [2, 2], "id": 7})"},
      {1, R"({"conversations": [{"from": "human", "value": "A"}, {"from": "function_call", "value": "{\"name\": \"f\",)"
          R"( \"arguments\": '{}'}"}, {"from": "observation", "value": "B"}, {"from": "gpt", "loss": false, "value":)"
          R"( [{"type": "thinking", "thinking": "C"}]}], "functions": [{"name": "f"}], "label": true})"},
      {1, R"({"instruction": "A", "context": "B", "response": "C", "history": [["D", "E"]]})"},
      {4, "prompt\tcompletion\n[{'role': 'user', 'content': 'it\\'s \\xa0\\U0001f642', 'name': None}\t\"a\nb\tc\"\n"},
      {4,
       "messages\n[{'role': 'assistant', 'tool_calls': array([{'name': 'f', 'args': {'a': (1., True)}}], "
       "dtype=object)}]"},
      {3, "Question,Answer\nWhy?,42\n"},
      {1, R"({"problem": "A", "solution": 1})" + "\n"s + R"({"query": "B", "reply": "C"})"},
      {5, "Hi\nYes?\nSo\nNo\n===\nOne\nTwo\n"},
      {0, "text,id\none,1\ntwo,2\n"},
  };
  const std::vector<std::pair<char, std::string>> pairs = {
      {1,
       R"({"prompt": "Sky is", "chosen": " blue", "rejected": 4})" + "\n"s + R"({"chosen": "a é", "rejected": "a è"})"},
      {1, R"({"chosen": [{"role": "user", "content": "A"}, {"role": "assistant", "content": "B"}], "messages": [],)"
          R"("rejected": [{"role": "user", "content": "A"}, {"role": "assistant", "content": "C"}]})"},
      {1, R"({"conversations": [{"from": "human", "value": "A"}], "chosen": {"from": "gpt", "value": "B"},)"
          R"("rejected": "{'from': 'gpt', 'value': 'C'}", "tools": "[]"})"},
      {3, "system,question,chosen,rejected,history\nS,A,B,C,\"[['D', 'E']]\"\n"},
  };
  std::vector<std::string> inputs;
  inputs.reserve(pairs.size() + files.size() * (kTokenizers.size() + 1));
  for (const auto& [name, contents] : pairs)
    inputs.push_back(std::string{name, 2 + kTokenizers.size(), 127, 0} + contents);
  for (const auto& [name, contents] : files) {
    for (char tokenizer = 0; tokenizer < char{kTokenizers.size()}; ++tokenizer) {
      inputs.push_back(std::string{name, tokenizer, 127, 0} + contents);
    }
    inputs.push_back(std::string{name, 2 + 2 * kTokenizers.size(), 127, 0} + contents);
  }
  return inputs;
}

void read(std::string_view input) {
  if (input.size() < kChoices) return;
  const auto choice = [&](size_t index) -> size_t { return static_cast<unsigned char>(input[index]); };
  static std::array<std::optional<Model>, kTokenizers.size()> models;
  std::optional<Model>& model = models[choice(1) % models.size()];
  if (!model) model.emplace(kTokenizers[choice(1) % models.size()]);
  const RowForm form = kForms[choice(1) / models.size() % kForms.size()];
  const ReadOptions options{.sequence_length = static_cast<int64_t>(2 + choice(2)),
                            .encoding = kEncodings[choice(3) % kEncodings.size()],
                            .overlong = static_cast<Overlong>(choice(3) / kEncodings.size() % 3),
                            .train_on_all = choice(3) >= 128 && form == RowForm::examples,
                            .threads = 1,
                            .form = form};
  const fs::path path = put(kNames[choice(0) % kNames.size()], input.substr(kChoices));
  tokenize_files({DataSource{.paths = {path}}}, options, model->tokens,
                 [&](Row row, RowOrigin) { check(row, options); });
}

}  // namespace finetune::fuzz
