// The tokenizers of each family, and the cutting of long texts for every form.
#include <random>
#include <utility>

#include "support/catch.hpp"
#include "tokenizer/tokenizer_support.hpp"

namespace finetune::test {
namespace {

using nlohmann::json;

const json& expected() {
  static const json all = json::parse(fixture("tokenizers/expected.json"));
  return all;
}

Files patched(const std::string& family, const json& patches) {
  Files files;
  for (const char* name : {"tokenizer.json", "tokenizer_config.json"}) {
    files[name] = fixture("tokenizers/" + family + "/" + name);
  }
  for (const auto& [name, patch] : patches.items()) {
    json file = json::parse(files.contains(name) ? files[name] : "{}");
    file.merge_patch(patch);
    files[name] = file.dump();
  }
  return files;
}

std::unique_ptr<Tokenizer> load_form(const std::string& name) {
  const json& form = expected()["forms"].at(name);
  return load(patched(form["family"], form["patches"]));
}

Ids joined(Ids ids, const Ids& more) {
  ids.insert(ids.end(), more.begin(), more.end());
  return ids;
}

std::string decode_one_by_one(const Tokenizer& tokenizer, const Ids& ids) {
  std::string bytes;
  std::optional<TokenId> previous;
  for (const TokenId& id : ids) bytes += tokenizer.decode({&id, 1}, std::exchange(previous, id));
  return bytes;
}

TEST_CASE("each family's ids, frame and decoded text equal those of transformers") {
  const std::vector<std::string> texts = expected()["texts"];
  for (const auto& [name, form] : expected()["forms"].items()) {
    INFO(name);
    const auto tokenizer = load_form(name);
    CHECK(tokenizer->size() == form["size"].get<int>());
    CHECK(tokenizer->end_token() == form["end"].get<TokenId>());
    Ids special;
    for (TokenId id = 0; id < tokenizer->size(); ++id) {
      if (tokenizer->is_special(id)) special.push_back(id);
    }
    CHECK(special == form["special"].get<Ids>());
    const TokenFrame frame = tokenizer->frame();
    CHECK(joined(joined(frame.before, tokenizer->encode(texts.back())), frame.after) == form["framed"].get<Ids>());
    for (size_t index = 0; index < texts.size(); ++index) {
      INFO(texts[index]);
      const json& listed = form["ids"][index];
      const Ids ids = listed.is_string() ? expected()["forms"][listed.get<std::string>()]["ids"][index] : listed;
      const std::string decoded =
          form["decoded"][index].is_null() ? texts[index] : form["decoded"][index].get<std::string>();
      CHECK(tokenizer->encode(texts[index]) == ids);
      CHECK(tokenizer->decode(ids, {}) == decoded);
      CHECK(decode_one_by_one(*tokenizer, ids) == decoded);
    }
  }
}

TEST_CASE("the unknown token is named only where some text needs it") {
  CHECK_FALSE(load_form("Mistral, first")->unknown_token());
  CHECK_FALSE(load_form("Gemma 2")->unknown_token());
  CHECK(load_form("Mistral, some bytes missing")->unknown_token() == 0);
}

// Pieces that give a cut trouble: white space, contractions, digits, marks, jamo, and whole and partial added tokens.
std::string random_text(std::mt19937& random, size_t most_pieces) {
  static const std::vector<std::string> pieces = [] {
    std::vector<std::string> all;
    std::string_view rest =
        " ~ ~ ~  ~\n~\n~\r\n~\t~\u00a0~\u3000~▁~'~'s~'r~'l~l~e~e ~a~the~ the~light~houses~Hello~  "
        "there~A~IT~1~23~456~½~"
        "!~.~/"
        "~=~_~é~\u0301~\u0323~\u0338~\u212b~\u00c5~\u1112~\u1161~\u11ab~\uac00~東~京~ע~\U0001f600~\u1c89~\U00011de0~"
        "<~>~<s>~</s>~s>~<unk>~[INST]~[/INST]~INST]~keep~ke~ep~<|~|>~<|endoftext|>~<|eot_id|>~<think>~<left>~<right>~"
        "<pad>~x~xy~<|end|>~<|im_end|>~<table>~";
    for (; !rest.empty(); rest.remove_prefix(all.back().size() + 1)) all.emplace_back(rest.substr(0, rest.find('~')));
    return all;
  }();
  std::string text;
  for (size_t count = random() % (most_pieces + 1); count > 0; --count) text += pieces[random() % pieces.size()];
  return text;
}

// Offers each text up to a random byte, so that what follows is whatever it happens to be.
void check_cuts(const Tokenizer& tokenizer) {
  std::mt19937 random(7);
  constexpr int kTrials = 3000;
  int cuts = 0;
  for (int trial = 0; trial < kTrials; ++trial) {
    const std::string text = random_text(random, 24);
    const size_t offered = random() % (text.size() + 1);
    const std::optional<size_t> cut = tokenizer.last_safe_cut(std::string_view(text).substr(0, offered));
    if (!cut) continue;
    ++cuts;
    const std::string left = text.substr(0, *cut);
    const Ids right = tokenizer.encode_continuation(text.substr(*cut));
    if (*cut == 0 || *cut > offered || tokenizer.encode(text) != joined(tokenizer.encode(left), right) ||
        tokenizer.encode_continuation(text) != joined(tokenizer.encode_continuation(left), right)) {
      FAIL("cut between \"" << left << "\" and \"" << text.substr(*cut) << '"');
    }
  }
  CHECK(cuts > kTrials / 3);
}

TEST_CASE("a text cut at a safe place has the ids of the whole, in every form") {
  for (const auto& form : expected()["forms"].items()) {
    INFO(form.key());
    check_cuts(*load_form(form.key()));
  }
  const json older = json::parse(fixture("tokenizer_cases.json"));
  for (const json& one : older["cases"]) {
    INFO(one["name"].get<std::string>());
    check_cuts(*load(files_of_case(one)));
  }
  CHECK_THAT(refusal_of([] { load_form("Llama 3")->last_safe_cut("a b\xff c d e"); }), mentions("not UTF-8 at byte 3"));
}

TEST_CASE("prose, numbers and scripts without spaces can be cut in each family") {
  const auto tokenizer = load_form(GENERATE("Llama 2 and TinyLlama", "Mistral, Prepend", "Llama 3", "SmolLM2", "Qwen2",
                                            "Qwen3.5", "Gemma 2", "Gemma 3", "Phi-3", "Phi-4-mini"));
  for (const std::string line : {"The mother gathers feathers.\n", "17,4\n", "東京、東京。"}) {
    INFO(line);
    CHECK(tokenizer->last_safe_cut(fmt::format("{0}{0}{0}", line)).value_or(0) >= line.size());
  }
}

TEST_CASE("a text is not divided where a merge crosses a space or joins bytes") {
  const auto tokenizer = load({{"tokenizer.json", R"({
      "pre_tokenizer": {"type": "Metaspace", "replacement": "▁", "add_prefix_space": false, "split": false},
      "decoder": {"type": "Metaspace", "replacement": "▁"},
      "model": {"vocab": {"a": 0, "▁": 1, "a▁": 2, "<0x0A>": 3, "<0x0A>▁": 4}, "merges": ["a ▁", "<0x0A> ▁"],
                "byte_fallback": true}})"}});
  CHECK(tokenizer->encode("a a\n  a") == Ids{2, 0, 4, 1, 0});
  CHECK(tokenizer->last_safe_cut("aa \n a") == 1);
}

// Quadratic time would take hours here.
TEST_CASE("a megabyte of one kind of character is tokenized in each family") {
  const auto tokenizer =
      load_form(GENERATE("Llama 2 and TinyLlama", "Llama 3", "Qwen2", "Mistral NeMo", "Gemma 3", "Phi-4-mini"));
  for (const std::string piece : {"aaaa", "thebananas", "AAAA", "    ", " \n", "1234", "\u0315\u0316"}) {
    INFO(piece);
    std::string text = "x";
    while (text.size() < 1'000'000) text += piece;
    CHECK(tokenizer->decode(tokenizer->encode(text), {}).size() == text.size());
  }
}

TEST_CASE("a variant of these steps that is not implemented is refused by name") {
  const auto refusal = [](const std::string& family, const std::string& patches) {
    return refusal_of([&] { load(patched(family, json::parse(patches))); });
  };
  const std::string metaspace = R"({"type": "Metaspace", "replacement": "▁"})";
  const std::vector<std::pair<std::string, std::string>> cases = {
      {R"("normalizer": {"type": "NFKC"})", "NFKC is not implemented"},
      {R"("normalizer": {"type": "Prepend", "prepend": "_"})", "Prepend other than"},
      {R"("normalizer": {"type": "Replace", "pattern": {"Regex": " +"}, "content": "▁"})", "Replace other than"},
      {R"("pre_tokenizer": {"type": "Metaspace", "replacement": "_"})", "a replacement other than"},
      {R"("pre_tokenizer": {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "odd"})", "prepend_scheme odd"},
      {R"("pre_tokenizer": {"type": "Sequence", "pretokenizers": [{"type": "Digits"}, )" + metaspace + "]}",
       "pretokenizers[1]: Metaspace after another step"},
      {R"("pre_tokenizer": {"type": "Sequence", "pretokenizers": [{"type": "ByteLevel"}, {"type": "Digits"}]})",
       "ByteLevel before another step"},
      {R"("pre_tokenizer": {"type": "Split", "behavior": "Isolated", "pattern": {"Regex": "a+"}})", "this pattern"},
      {R"("pre_tokenizer": {"type": "Split", "behavior": "MergedWithNext"})", "MergedWithNext"},
      {R"("decoder": {"decoders": [{"type": "Fuse"}]})", "decoders[0]: this use of Fuse"},
      {R"("decoder": null)", "without a ByteLevel pre_tokenizer or a decoder"},
      {R"("model": {"ignore_merges": true})", "ignore_merges without ByteLevel"},
      {R"("post_processor": {"type": "BertProcessing"})", "BertProcessing is not implemented"},
      {R"("post_processor": {"single": []})", "does not hold the text once"},
      {R"("post_processor": {"special_tokens": {"<s>": {"ids": [9999]}}})", "ids[0] is not the id of a token"}};
  for (const auto& [patch, message] : cases) {
    CHECK_THAT(refusal("llama2", R"({"tokenizer.json": {)" + patch + "}}"), mentions(message));
  }
  CHECK_THAT(refusal("llama2", R"({"config.json": {"model_type": "qwen2"}})"), mentions("load it as Qwen2Tokenizer"));
  CHECK_THAT(refusal("llama3", R"({"tokenizer_config.json": {"tokenizer_class": "GemmaTokenizer"}})"),
             mentions("is byte-level, yet"));
  CHECK_THAT(refusal("gemma", R"({"tokenizer.json": {"normalizer": null}})"), mentions("MergedWithPrevious"));
  CHECK_THAT(refusal("llama3", R"({"config.json": {"model_type": "mistral"},
                                   "tokenizer_config.json": {"fix_mistral_regex": true}})"),
             mentions("fix_mistral_regex: is not implemented"));
}

}  // namespace
}  // namespace finetune::test
