// A tokenizer's files, and a text to encode, cut and decode with them.
#include "tokenizer/tokenizer.hpp"

#include <array>

#include "chat/chat_template.hpp"
#include "core/error.hpp"
#include "harness.hpp"

namespace finetune::fuzz {
namespace {

// The parts after the text. An empty one is left out.
constexpr std::array kFiles = {"tokenizer.json", "tokenizer_config.json",   "vocab.json",
                               "merges.txt",     "special_tokens_map.json", "added_tokens.json"};

}  // namespace

std::vector<std::string> seeds() {
  const std::string text = "It's 1984,\n\n  nai\u0308ve 東京 🙂 <s><|im_end|><|endoftext|> the end ";
  std::vector<std::string> inputs;
  for (const char* folder : {"byte-level", "ctrl", "tokenizers/llama2", "tokenizers/llama3", "tokenizers/qwen2"}) {
    std::vector<std::string> parts = {text};
    for (const char* name : kFiles) {
      const fs::path path = fixture("formats") / folder / name;
      parts.push_back(fs::exists(path) ? read_file(path) : "");
    }
    inputs.push_back(join_parts(parts));
    if (parts[3].empty()) continue;
    parts[1].clear();
    parts[5] = R"({"eos_token": {"content": "<end>", "lstrip": true}, "additional_special_tokens": ["<a>"]})";
    inputs.push_back(join_parts(parts));
  }
  // In a small file most mutations hit the settings and not the vocabulary.
  inputs.push_back(join_parts({text, R"({"added_tokens": [{"id": 5, "content": "<s>", "special": true}],
"normalizer": {"type": "NFC"}, "decoder": {"type": "ByteLevel"},
"pre_tokenizer": {"type": "Sequence", "pretokenizers": [{"type": "Digits", "individual_digits": true},
{"type": "Split", "pattern": {"Regex": "\\s+|\\p{L}+"}, "behavior": "Isolated", "invert": false},
{"type": "ByteLevel", "add_prefix_space": false, "use_regex": true}]},
"model": {"type": "BPE", "vocab": {"t": 0, "h": 1, "e": 2, "th": 3, "the": 4}, "merges": ["t h", ["th", "e"]]}})"}));
  return inputs;
}

void read(std::string_view input) {
  const std::vector<std::string_view> parts = split_parts(input);
  for (size_t part = 1; part < parts.size() && part <= kFiles.size(); ++part) {
    if (!parts[part].empty()) put(kFiles[part - 1], parts[part]);
  }
  ModelSource source(scratch());
  const std::unique_ptr<Tokenizer> tokenizer = load_tokenizer(source);
  const std::string_view text = parts[0];
  const std::vector<TokenId> ids = tokenizer->encode(text);
  for (const TokenId id : ids) expect(id >= 0 && id < tokenizer->size(), "ids lie in the vocabulary");
  tokenizer->decode(ids, std::nullopt);
  if (const auto cut = tokenizer->last_safe_cut(text.substr(0, text.size() / 2))) {
    std::vector<TokenId> pieces = tokenizer->encode(text.substr(0, *cut));
    for (const TokenId id : tokenizer->encode_continuation(text.substr(*cut))) pieces.push_back(id);
    expect(pieces == ids, "a safe cut changes no id");
  }
  const ChatTemplate from_the_same_files(source);
}

}  // namespace finetune::fuzz
