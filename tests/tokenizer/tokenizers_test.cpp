#include <algorithm>
#include <random>
#include <thread>

#include "support/catch.hpp"
#include "tokenizer/bpe/byte_level.hpp"
#include "tokenizer/bpe/merge_table.hpp"
#include "tokenizer/tokenizer.hpp"
#include "tokenizer/tokenizer_support.hpp"
#include "unicode/utf8.hpp"

namespace finetune::test {
namespace {

using nlohmann::json;

Files vocabulary_and_merges(const std::string& folder) {
  return {{"vocab.json", fixture(folder + "/vocab.json")}, {"merges.txt", fixture(folder + "/merges.txt")}};
}

Files with(Files files, const std::string& name, const std::string& contents) {
  files[name] = contents;
  return files;
}

Files patched_tokenizer_json(const std::string& patch) {
  json file = json::parse(fixture("byte-level/tokenizer.json"));
  file.merge_patch(json::parse(patch));
  return {{"tokenizer.json", file.dump()}};
}

std::vector<std::string> awkward_texts() { return json::parse(fixture("tokenizer_cases.json"))["texts"]; }

TEST_CASE("ids equal those of transformers") {
  const json expected = json::parse(fixture("tokenizer_cases.json"));
  const std::vector<std::string> texts = awkward_texts();
  for (const json& one : expected["cases"]) {
    const auto tokenizer = load(files_of_case(one));
    INFO(one["name"].get<std::string>());
    CHECK(tokenizer->size() == one["size"].get<int>());
    CHECK(tokenizer->end_token().value_or(-1) == (one["end"].is_null() ? -1 : one["end"].get<int>()));
    for (size_t index = 0; index < texts.size(); ++index) {
      INFO(texts[index]);
      CHECK(tokenizer->encode(texts[index]) == one["ids"][index].get<Ids>());
    }
  }
}

TEST_CASE("byte-level ids decode to the exact text") {
  const auto tokenizer = load(with(vocabulary_and_merges("byte-level"), "added_tokens.json", R"({"Naïve": 400})"));
  for (const std::string& text : awkward_texts()) CHECK(tokenizer->decode(tokenizer->encode(text), {}) == text);
  CHECK(tokenizer->decode(Ids{-1, 0, 99999}, {}) == "<|endoftext|>");
  CHECK_FALSE(tokenizer->unknown_token());
  CHECK_THAT(refusal_of([&] { tokenizer->encode("ab\xff"); }), mentions("not UTF-8 at byte 2"));
}

TEST_CASE("without a tokenizer.json, add_bos_token and add_eos_token give the frame") {
  const Files pair = vocabulary_and_merges("byte-level");
  CHECK(load(pair)->frame().before.empty());
  const TokenFrame begun = load(with(pair, "tokenizer_config.json", R"({"add_bos_token": true})"))->frame();
  CHECK((begun.before == Ids{0} && begun.after.empty()));
  const TokenFrame ended = load(with(pair, "tokenizer_config.json", R"({"add_eos_token": true})"))->frame();
  CHECK((ended.before.empty() && ended.after == Ids{0}));
}

TEST_CASE("characters are classed as in Unicode 16") {
  const auto words = [](const std::string& text) {
    std::string joined;
    byte_level_pre_tokenizer(false, true).split(text, Start::text, [&](std::string_view word) {
      joined.append(word).append("|");
    });
    return joined;
  };
  CHECK(words("a\u1c89\U0002ebf0!") == "a\u1c89\U0002ebf0|!|");
  CHECK(words("1\U00010d40!") == "1\U00010d40|!|");
  CHECK(words("!\u180e!\u2003!") == "!\u180e!|\u2003|!|");
}

TEST_CASE("CTRL's tokenizer is known by its files alone, and decodes with spaces between words") {
  const auto tokenizer = load(vocabulary_and_merges("ctrl"));
  const Ids ids = tokenizer->encode("The  keeper counted.\n\n Bananas \n z <unk>");
  const std::string text = "The keeper counted.\n\nBananas\n<unk> <unk>";
  CHECK(tokenizer->decode(ids, {}) == text);
  std::string streamed = tokenizer->decode(std::span(ids).first(1), {});
  for (size_t at = 1; at < ids.size(); ++at) streamed += tokenizer->decode(std::span(ids).subspan(at, 1), ids[at - 1]);
  CHECK(streamed == text);
  CHECK(tokenizer->unknown_token() == ids.back());
  CHECK_FALSE(tokenizer->end_token());
}

TEST_CASE("merges.txt may have any line ends, a byte-order mark or no header") {
  const std::string folder = GENERATE("byte-level", "ctrl");
  const Files files = vocabulary_and_merges(folder);
  const std::string& merges = files.at("merges.txt");
  const auto ended_by = [&](const std::string& line_end) {
    std::string changed;
    for (const char byte : merges) changed += byte == '\n' ? line_end : std::string(1, byte);
    return changed;
  };
  const std::string text = "The other mother gathers feathers together.";
  const Ids expected = load(files)->encode(text);
  for (const std::string& variant :
       {"\xef\xbb\xbf" + ended_by("\r\n"), ended_by("\r"), ended_by(" \n \n"), merges.substr(merges.find('\n') + 1)}) {
    CHECK(load(with(files, "merges.txt", variant))->encode(text) == expected);
  }
}

TEST_CASE("the options of a BPE model are honoured") {
  const auto encode = [](const std::string& options, const std::string& text) {
    return load({{"tokenizer.json",
                  R"({"pre_tokenizer": {"type": "Sequence", "pretokenizers": [
                        {"type": "ByteLevel", "add_prefix_space": false, "use_regex": false}]},
                      "model": {"vocab": {"a": 0, "!": 1, "a!": 2, "aa": 3, "?": 4}, "merges": ["a !"])" +
                      options + "}}"}})
        ->encode(text);
  };
  CHECK(encode("", "aa!") == Ids{0, 2});
  CHECK(encode(R"(, "ignore_merges": true)", "aa") == Ids{3});
  CHECK(encode("", "axy!") == Ids{2});
  CHECK(encode(R"(, "unk_token": "?")", "axy!") == Ids{0, 4, 4, 1});
  CHECK(encode(R"(, "unk_token": "?", "fuse_unk": true)", "axy!") == Ids{0, 4, 1});
}

TEST_CASE("a form that is not implemented, or a broken file, is refused by name") {
  const Files pair = vocabulary_and_merges("byte-level");
  const std::vector<std::pair<Files, std::string>> cases = {
      {patched_tokenizer_json(R"({"model": {"type": "Unigram"}})"), "model: Unigram is not implemented"},
      {patched_tokenizer_json(R"({"model": {"byte_fallback": true}})"), "byte_fallback is not implemented"},
      {patched_tokenizer_json(R"({"model": {"dropout": 0.1}})"), "dropout is not implemented"},
      {patched_tokenizer_json(R"({"model": {"end_of_word_suffix": "</w>"}})"), "end_of_word_suffix is not"},
      {patched_tokenizer_json(R"({"normalizer": {"type": "Sequence", "normalizers": [{"type": "Nmt"}]}})"),
       "normalizer.normalizers[0]: Nmt is not implemented"},
      {patched_tokenizer_json(R"({"pre_tokenizer": {"type": "Whitespace"}})"), "Whitespace is not implemented"},
      {patched_tokenizer_json(R"({"pre_tokenizer": null})"), "without a ByteLevel"},
      {patched_tokenizer_json(R"({"decoder": {"type": "CTC"}})"), "CTC is not implemented"},
      {patched_tokenizer_json(R"({"model": {"merges": ["h e", "q q"]}})"), "model.merges[1] uses or makes a token"},
      {patched_tokenizer_json(R"({"model": {"vocab": {"a": 2000000000}}})"), "model.vocab.a is 2000000000"},
      {{{"tokenizer.json", fixture("byte-level/tokenizer.json").substr(0, 900)}}, "truncated"},
      {{{"tokenizer.model", "x"}}, "SentencePiece"},
      {{{"tokenizer.model", "x"}}, "save_pretrained"},
      {{{"config.json", "{}"}}, "has no tokenizer"},
      {{{"vocab.json", pair.at("vocab.json")}}, "has no merges.txt"},
      {with(pair, "merges.txt", "#version: 0.2\nh e\nt h e\n"), "merges.txt:3: is not a pair"},
      {with(pair, "merges.txt", "q q\n"), "merges.txt:1: uses or makes a token"},
      {with(pair, "merges.txt", "h e\n\xe9 a\n"), "merges.txt:2: is not UTF-8"},
      {with(pair, "tokenizer_config.json", R"({"tokenizer_class": "XLMTokenizer"})"), "XLMTokenizer"},
      {with(pair, "tokenizer_config.json", R"({"add_prefix_space": "no"})"), "add_prefix_space is neither"}};
  for (const auto& one : cases) CHECK_THAT(refusal_of([&] { load(one.first); }), mentions(one.second));
}

TEST_CASE("only the tokenizer's own files are listed for export") {
  const ScratchFolder folder;
  ModelSource source(folder.path());
  folder.write("config.json", "{}");
  CHECK_FALSE(has_tokenizer(source));
  for (const char* name : {"vocab.json", "merges.txt", "chat_template.jinja"}) folder.write(name, "x");
  CHECK(has_tokenizer(source));
  CHECK(tokenizer_files(source) == std::vector<fs::path>{source.require("vocab.json"), source.require("merges.txt"),
                                                         source.require("chat_template.jinja")});
  fs::create_directory(folder.path() / "additional_chat_templates");
  for (const char* name : {"tokenizer.model", "additional_chat_templates/rag.jinja"}) folder.write(name, "x");
  std::vector<fs::path> names;
  for (const fs::path& path : tokenizer_files(source)) names.push_back(tokenizer_file_name(path));
  CHECK(names == std::vector<fs::path>{"vocab.json", "merges.txt", "tokenizer.model", "chat_template.jinja",
                                       "additional_chat_templates/rag.jinja"});
}

TEST_CASE("threads that share a tokenizer get the same ids") {
  const auto tokenizer = load(vocabulary_and_merges("byte-level"));
  std::string text;
  for (int number = 0; number < 30000; ++number) text += fmt::format(" the {}", number * 7919);
  std::vector<Ids> results(4);
  {
    std::vector<std::jthread> threads;
    threads.reserve(results.size());
    for (Ids& result : results) threads.emplace_back([&] { result = tokenizer->encode(text); });
  }
  CHECK(std::count(results.begin(), results.end(), tokenizer->encode(text)) == 4);
  CHECK((tokenizer->decode(results[0], {}) == text));
}

struct Rule {
  int left;
  int right;
  int merged;
};

// The definition, in quadratic time.
std::vector<int> merge_slowly(std::vector<int> word, const std::vector<Rule>& rules, MergeTable::Order order) {
  for (size_t rank = 0; rank < rules.size();) {
    const size_t before = word.size();
    for (size_t at = 0; at + 1 < word.size(); ++at) {
      if (word[at] != rules[rank].left || word[at + 1] != rules[rank].right) continue;
      word[at] = rules[rank].merged;
      word.erase(word.begin() + static_cast<std::ptrdiff_t>(at) + 1);
      if (order == MergeTable::Order::pair_by_pair) break;
    }
    rank = word.size() < before ? 0 : rank + 1;
  }
  return word;
}

TEST_CASE("merging follows its definition, in short words and long, with rules in any order") {
  const auto order = GENERATE(MergeTable::Order::pair_by_pair, MergeTable::Order::round_by_round);
  std::mt19937 random(1);
  std::vector<Rule> rules = {{0, 0, 3}, {0, 1, 4}, {3, 0, 5}, {4, 0, 6}, {1, 3, 7}, {4, 4, 8}, {2, 4, 9}, {9, 0, 10}};
  for (int trial = 0; trial < 200; ++trial) {
    std::shuffle(rules.begin(), rules.end(), random);
    MergeTable table(order);
    for (const Rule& rule : rules) table.add(rule.left, rule.right, rule.merged);
    std::vector<int> word(trial < 3 ? 4200 : trial / 4);
    std::vector<Symbol> symbols(word.size());
    for (size_t at = 0; at < word.size(); ++at) symbols[at].id = word[at] = static_cast<int>(random() % 5 % 3);
    table.apply(symbols);
    std::vector<int> merged;
    for (size_t at = 0; at < symbols.size(); at = symbols[at].next) merged.push_back(symbols[at].id);
    REQUIRE(merged == merge_slowly(word, rules, order));
  }
}

// Quadratic time would take hours here.
TEST_CASE("megabytes without a space are tokenized") {
  const std::string folder = GENERATE("byte-level", "ctrl");
  const auto tokenizer = load(vocabulary_and_merges(folder));
  for (const std::string piece : {"aaaaaaaaaa", "thebananas", "\n\n\n\n\n\n\n\n\n\n"}) {
    std::string text;
    while (text.size() < 2'000'000) text += piece;
    CHECK((tokenizer->decode(tokenizer->encode(text), {}) == text));
  }
}

TEST_CASE("invalid UTF-8 is found, and replaced as Python replaces it") {
  CHECK_FALSE(find_invalid_utf8("plain ASCII text, \u00e9\ud7ff\ue000\U0010ffff"));
  const std::string mark = "\ufffd";
  const std::vector<std::pair<std::string, std::string>> cases = {{"\x80", mark},
                                                                  {"\xc0\xaf", mark + mark},
                                                                  {"\xe0\x80\x80", mark + mark + mark},
                                                                  {"\xed\xa0\x80", mark + mark + mark},
                                                                  {"\xf4\x90\x80", mark + mark + mark},
                                                                  {"\xf0\x9f\x98z", mark + "z"},
                                                                  {"\xe2\x82\xe2\x82\xac", mark + "\u20ac"},
                                                                  {"\xf0\x9f", mark}};
  for (const auto& [bytes, text] : cases) {
    CHECK(find_invalid_utf8("nine long" + bytes).value_or(0) == 9);
    Utf8Stream stream;
    std::string streamed;
    for (const char byte : bytes) streamed += stream.push({&byte, 1});
    CHECK(streamed + stream.finish() == text);
  }
  Utf8Stream stream;
  CHECK(stream.push("a\xe2\x82") == "a");
  CHECK(stream.push("\xac") == "\u20ac");
  CHECK(stream.finish().empty());
}

}  // namespace
}  // namespace finetune::test
