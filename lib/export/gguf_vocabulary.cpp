#include "export/gguf_vocabulary.hpp"

#include <algorithm>
#include <set>

#include "core/error.hpp"
#include "core/log.hpp"
#include "core/wording.hpp"
#include "export/gguf_splits.hpp"
#include "tokenizer/bpe/merges_file.hpp"
#include "tokenizer/metaspace.hpp"
#include "tokenizer/tokenizer_class.hpp"
#include "tokenizer/tokenizer_json.hpp"
#include "tokenizer/vocabulary.hpp"

namespace finetune {
namespace {

using Merge = std::pair<std::string, std::string>;

constexpr const char* kGemma4 = "gemma4";

std::optional<JsonNode> read_if_present(ModelSource& source, const std::string& file) {
  const std::optional<fs::path> path = source.find(file);
  return path ? std::optional(JsonNode::read(*path)) : std::nullopt;
}

// The tokenizer has loaded, so each merge is known to be a pair.
std::vector<Merge> read_merges(ModelSource& source, const std::optional<JsonNode>& json) {
  std::vector<Merge> merges;
  const auto add_line = [&](std::string_view line, int64_t /*number*/) {
    merges.emplace_back(split_merge(line).value());
  };
  if (!json) {
    for_each_merge_line(source.require("merges.txt"), add_line);
    return merges;
  }
  for (const JsonNode& merge : json->at("model").at("merges").items()) {
    if (merge.is_text()) {
      add_line(merge.text(), 0);
    } else {
      const std::vector<JsonNode> pair = merge.items();
      merges.emplace_back(pair.at(0).text(), pair.at(1).text());
    }
  }
  return merges;
}

std::vector<AddedToken> read_added(ModelSource& source, const std::optional<JsonNode>& json) {
  std::vector<AddedToken> added;
  if (const auto list = json ? json->find("added_tokens") : std::nullopt) {
    for (const JsonNode& token : list->items()) added.push_back(AddedToken::read(token, false));
  }
  if (const auto decoder = read_optional_json(source, "tokenizer_config.json").find("added_tokens_decoder")) {
    decoder->for_each_member(
        [&](const std::string& /*id*/, const JsonNode& token) { added.push_back(AddedToken::read(token, false)); });
  }
  return added;
}

void warn_of_difference(std::string_view how) {
  log::warning("llama.cpp {}, unlike this tokenizer, so it will give some texts other tokens", how);
}

}  // namespace

struct GgufVocabulary::Files {
  explicit Files(ModelSource& source)
      : name(source.name()),
        json(read_if_present(source, "tokenizer.json")),
        vocabulary(json ? json->at("model").at("vocab") : JsonNode::read(source.require("vocab.json"))),
        merges(read_merges(source, json)),
        added(read_added(source, json)),
        byte_level(!json || read_bpe_form(*json).byte_level),
        chosen(choose_tokenizer_class(
            {read_optional_json(source, "config.json"), read_optional_json(source, "tokenizer_config.json"), json},
            byte_level)) {}

  std::string name;
  std::optional<JsonNode> json;
  Vocabulary vocabulary;
  std::vector<Merge> merges;
  std::vector<AddedToken> added;
  bool byte_level;
  TokenizerClass chosen;  // if it has a form, that replaces the steps in tokenizer.json
};

GgufVocabulary::GgufVocabulary(ChosenModel& model, const Tokenizer& tokenizer) {
  const Files files(model.tokenizer_source());
  list_tokens(files, tokenizer, model.spec.vocab_size);
  if (files.byte_level) {
    prepare_byte_level(files, tokenizer);
  } else {
    prepare_sentencepiece(files, tokenizer);
  }
  compare_stripping(files);
}

// llama.cpp reads no flags of added tokens, but it has Phi-3's built in, for a model whose name says so.
void GgufVocabulary::compare_stripping(const Files& files) {
  const std::set<std::string_view> exempt = {"<unk>", "<s>", "<|endoftext|>"};
  const auto is_plain = [](const AddedToken& token) { return !token.lstrip && !token.rstrip && !token.single_word; };
  const auto is_phi3s = [&](const AddedToken& token) {
    return !token.lstrip && token.rstrip != exempt.contains(token.content) && !token.single_word;
  };
  if (std::ranges::all_of(files.added, is_plain)) return;
  const auto has = [&](std::string_view token) { return find(token).has_value(); };
  strips_like_phi3_ = std::ranges::all_of(files.added, is_phi3s) && std::ranges::all_of(exempt, has) && has("</s>");
  if (!strips_like_phi3_) warn_of_difference("ignores lstrip, rstrip and single_word on added tokens");
}

void GgufVocabulary::list_merges(const Files& files) {
  for (const auto& [left, right] : files.merges) merges_.push_back(fmt::format("{} {}", left, right));
}

void GgufVocabulary::list_tokens(const Files& files, const Tokenizer& tokenizer, int64_t rows) {
  if (files.vocabulary.size() > rows) {
    throw InputError("{}: the tokenizer has {} tokens and the model only {}; use the tokenizer it was trained with",
                     files.name, format_count(tokenizer.size()), format_count(rows));
  }
  if (tokenizer.size() > rows) {
    log::warning("the model has no embedding for {}, which the file leaves out",
                 format_count(tokenizer.size() - rows, "added token"));
  }
  std::set<std::string_view> added;
  for (const AddedToken& token : files.added) added.insert(token.content);
  for (TokenId id = 0; id < rows; ++id) {
    const std::string* listed = files.vocabulary.token(id);
    std::string text = listed != nullptr ? *listed : tokenizer.decode({&id, 1}, /*previous=*/id);
    Kind kind = listed == nullptr || added.contains(text) ? kUserDefined : kNormal;
    // Gemma 2 and 3 list their runs of spaces as added tokens, which llama.cpp would print as they are spelled.
    if (listed != nullptr && !files.byte_level && text.starts_with(kSpaceSign)) kind = kNormal;
    if (tokenizer.is_special(id)) kind = kControl;
    if (text.empty()) {
      // llama.cpp wants a token, unlike any other, for every row of the embedding.
      kind = kUnused;
      text = fmt::format("[PAD{}]", id);
      while (files.vocabulary.find(text) || added.contains(text)) text += '_';
    }
    tokens_.push_back(std::move(text));
    kinds_.push_back(kind);
  }
}

void GgufVocabulary::prepare_byte_level(const Files& files, const Tokenizer& tokenizer) {
  if (!files.json && !files.vocabulary.find("\u0120")) {
    throw InputError("{}: llama.cpp has only byte-level and SentencePiece BPE, and this is neither; use --format hf",
                     files.name);
  }
  model_name_ = "gpt2";
  split_name_ =
      files.json && !files.chosen.form ? byte_level_split_name(*files.json) : class_split_name(files.chosen.name);
  if (tokenizer.encode("e\u0301") == tokenizer.encode("\u00e9")) {
    log::info("llama.cpp does not normalise text to NFC, so an accent typed apart from its letter gets other tokens");
  }
  list_merges(files);
  if (tokenizer.decode(tokenizer.encode("a"), std::nullopt).starts_with(' ')) {
    warn_of_difference("adds no space before a text");
  }
}

void GgufVocabulary::prepare_sentencepiece(const Files& files, const Tokenizer& tokenizer) {
  if (!files.chosen.form) check_sentencepiece_steps(*files.json);
  mark_bytes(files);
  if (const auto unknown = files.json->at("model").find("unk_token")) {
    if (const auto id = files.vocabulary.find(unknown->text())) kinds_[*id] = kUnknown;
  }
  // The tokenizer's class and its config have a say in these, so they are observed.
  const auto spaces_in = [&](const std::string& text) {
    std::string spelled;
    for (const TokenId id : tokenizer.encode(text)) spelled += contains(id) ? tokens_[id] : "";
    int spaces = 0;
    for (size_t at = 0; (at = spelled.find(kSpaceSign, at)) != std::string::npos; ++at) ++spaces;
    return spaces;
  };
  adds_space_ = spaces_in("a") == 1;
  const std::optional<TokenId> turn = files.vocabulary.find("<|turn>");
  if (!adds_space_ && turn && tokenizer.is_special(*turn)) return prepare_gemma4(files);
  model_name_ = "llama";
  score_tokens(files);
  if (!adds_space_) return;
  if (spaces_in(" a") == 1) warn_of_difference("adds a space even before a text that starts with one");
  const auto control = std::find(kinds_.begin(), kinds_.end(), kControl);
  if (control != kinds_.end() && spaces_in(tokens_[control - kinds_.begin()] + "a") == 0) {
    warn_of_difference("adds a space after each special token");
  }
}

// llama.cpp applies Gemma 4's merges as they are, a line at a time.
void GgufVocabulary::prepare_gemma4(const Files& files) {
  model_name_ = split_name_ = kGemma4;
  list_merges(files);
  const auto crosses_lines = [](const Merge& merge) {
    return merge.first.ends_with('\n') != merge.second.starts_with('\n');
  };
  if (std::ranges::any_of(files.merges, crosses_lines)) warn_of_difference("joins no new line to other text");
  // Its server finds the reasoning and the calls by these, and it does not print a control token.
  for (const char* token :
       {"<|channel>", "<channel|>", "<|tool_call>", "<tool_call|>", "<|tool_response>", "<tool_response|>", "<|\"|>"}) {
    if (const auto id = files.vocabulary.find(token); id && kinds_[*id] == kControl) kinds_[*id] = kUserDefined;
  }
}

bool GgufVocabulary::forces_start() const { return model_name_ == kGemma4; }

void GgufVocabulary::mark_bytes(const Files& files) {
  for (int byte = 0; byte < 256; ++byte) {
    const std::string name = fmt::format("<0x{:02X}>", byte);
    if (const auto id = files.vocabulary.find(name)) {
      kinds_[*id] = kByte;
    } else if (!files.vocabulary.find(std::string(1, static_cast<char>(byte)))) {
      throw InputError("{}: llama.cpp needs a token for every byte, and there is no {}; use --format hf", files.name,
                       name);
    }
  }
}

// llama.cpp joins the two neighbours that spell the token of highest score, so an earlier merge scores higher.
void GgufVocabulary::score_tokens(const Files& files) {
  const float lowest = -static_cast<float>(files.merges.size());
  scores_.assign(tokens_.size(), lowest);
  std::vector<int> merges_into(tokens_.size());
  for (size_t rank = 0; rank < files.merges.size(); ++rank) {
    const TokenId id = files.vocabulary.find(files.merges[rank].first + files.merges[rank].second).value();
    if (merges_into[id]++ == 0) scores_[id] = -static_cast<float>(rank);
  }
  for (size_t id = 0; id < tokens_.size(); ++id) {
    const std::string_view token = tokens_[id];
    int cuts = 0;
    for (size_t at = 1; kinds_[id] == kNormal && at < token.size(); ++at) {
      cuts += files.vocabulary.find(token.substr(0, at)) && files.vocabulary.find(token.substr(at)) ? 1 : 0;
    }
    if (cuts > merges_into[id]) return warn_of_difference("joins any two pieces that spell a token");
  }
}

std::optional<TokenId> GgufVocabulary::find(std::string_view spelling) const {
  const auto found = std::find(tokens_.begin(), tokens_.end(), spelling);
  return found == tokens_.end() ? std::nullopt : std::optional(narrow<TokenId>(found - tokens_.begin()));
}

void GgufVocabulary::describe(GgufMetadata& metadata) const {
  if (strips_like_phi3_) metadata.add_text("general.name", "Phi3");
  metadata.add_text("tokenizer.ggml.model", model_name_);
  metadata.add_text("tokenizer.ggml.pre", split_name_);
  metadata.add_list("tokenizer.ggml.tokens", tokens_);
  metadata.add_list("tokenizer.ggml.token_type", kinds_);
  if (scores_.empty()) {
    metadata.add_list("tokenizer.ggml.merges", merges_);
  } else {
    metadata.add_list("tokenizer.ggml.scores", scores_);
  }
  metadata.add_flag("tokenizer.ggml.add_space_prefix", adds_space_);
  if (const auto unknown = std::find(kinds_.begin(), kinds_.end(), kUnknown); unknown != kinds_.end()) {
    metadata.add_count("tokenizer.ggml.unknown_token_id", unknown - kinds_.begin());
  }
}

}  // namespace finetune
