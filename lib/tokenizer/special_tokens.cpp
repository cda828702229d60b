#include "tokenizer/special_tokens.hpp"

#include <algorithm>
#include <array>
#include <charconv>

namespace finetune {
namespace {

// In the order in which transformers gives ids to the ones that are new.
constexpr std::array kStandardRoles = {"bos_token", "eos_token", "unk_token", "sep_token",
                                       "pad_token", "cls_token", "mask_token"};

using TokensById = std::map<TokenId, AddedToken>;

struct NamedToken {
  std::string role;  // empty for one that has none
  AddedToken token;
};

// `configs` go from the one that prevails to the last resort.
std::vector<NamedToken> read_named_tokens(const std::vector<JsonNode>& configs, const DefaultRoles& defaults) {
  std::vector<NamedToken> named;
  const auto first_with = [&](const char* key) {
    return std::find_if(configs.begin(), configs.end(), [&](const JsonNode& config) { return config.has(key); });
  };
  for (const char* role : kStandardRoles) {
    if (const auto config = first_with(role); config != configs.end()) {
      if (const auto token = config->find(role)) named.push_back({role, AddedToken::read(*token, true)});
    } else if (defaults.contains(role)) {
      named.push_back({role, {.content = defaults.at(role)}});
    }
  }
  const auto add_other = [&](const JsonNode& token) { named.push_back({"", AddedToken::read(token, true)}); };
  for (const JsonNode& config : configs) {
    config.for_each_member([&](const std::string& key, const JsonNode& value) {
      const bool standard = std::find(kStandardRoles.begin(), kStandardRoles.end(), key) != kStandardRoles.end();
      if (!standard && key.ends_with("_token") && value.is_text()) add_other(value);
    });
  }
  for (const char* key : {"extra_special_tokens", "additional_special_tokens"}) {
    const auto config = first_with(key);
    const std::optional<JsonNode> others = config == configs.end() ? std::nullopt : config->find(key);
    if (others && others->is_object()) {
      others->for_each_member([&](const std::string& /*role*/, const JsonNode& token) { add_other(token); });
    } else if (others) {
      for (const JsonNode& token : others->items()) add_other(token);
    }
  }
  return named;
}

void read_added_tokens_json(const JsonNode& file, const std::vector<NamedToken>& named, TokensById& tokens) {
  file.for_each_member([&](const std::string& content, const JsonNode& id) {
    const bool special =
        std::any_of(named.begin(), named.end(), [&](const NamedToken& one) { return one.token.content == content; });
    tokens[read_token_id(id)] = {.content = content, .special = special, .normalized = !special};
  });
}

void read_added_tokens_decoder(const JsonNode& decoder, TokensById& tokens) {
  decoder.for_each_member([&](const std::string& key, const JsonNode& token) {
    TokenId id = 0;
    const auto [end, error] = std::from_chars(key.data(), key.data() + key.size(), id);
    if (error != std::errc() || end != key.data() + key.size()) token.fail("has a key that is not an id");
    tokens[id] = AddedToken::read(token, false);
  });
}

std::optional<TokenId> end_token_in_config(const JsonNode& config, std::int64_t vocabulary_size) {
  std::optional<JsonNode> id = find_text_setting(config, "eos_token_id");
  if (id && id->is_list()) id = id->items().empty() ? std::nullopt : std::optional(id->items().front());
  if (!id || !id->is_integer() || id->number() < 0 || id->count() >= vocabulary_size) return std::nullopt;
  return read_token_id(*id);
}

}  // namespace

JsonNode read_optional_json(ModelSource& source, const std::string& file) {
  const std::optional<fs::path> path = source.find(file);
  return path ? JsonNode::read(*path) : JsonNode::parse("{}", file);
}

std::optional<JsonNode> find_text_setting(const JsonNode& model_config, const std::string& key) {
  if (auto own = model_config.find(key)) return own;
  const std::optional<JsonNode> text = model_config.find("text_config");
  return text ? text->find(key) : std::nullopt;
}

void add_declared_tokens(Pipeline& pipeline, ModelSource& source, const TokenizerFiles& files,
                         const DefaultRoles& defaults) {
  // "added_tokens_decoder" replaced two older files, which count only in its absence.
  const std::optional<JsonNode> decoder = files.tokenizer_config.find("added_tokens_decoder");
  std::vector<JsonNode> configs = {files.tokenizer_config};
  if (!decoder) configs.insert(configs.begin(), read_optional_json(source, "special_tokens_map.json"));
  const std::vector<NamedToken> named = read_named_tokens(configs, defaults);

  TokensById listed;
  if (!decoder) read_added_tokens_json(read_optional_json(source, "added_tokens.json"), named, listed);
  if (const auto list = files.tokenizer_json ? files.tokenizer_json->find("added_tokens") : std::nullopt) {
    for (const JsonNode& token : list->items()) listed[read_token_id(token.at("id"))] = AddedToken::read(token, false);
  }
  if (decoder) read_added_tokens_decoder(*decoder, listed);

  const bool split_special = files.tokenizer_config.flag_or("split_special_tokens", false);
  IdsByText ids;
  const auto add = [&](AddedToken token) {
    if (token.content.empty() || ids.contains(token.content)) return;
    token.special = token.special || std::any_of(named.begin(), named.end(), [&](const NamedToken& one) {
                      return !one.role.empty() && one.token.content == token.content;
                    });
    ids[token.content] = pipeline.add_token(token, /*sought_in_text=*/!(token.special && split_special));
  };
  for (const auto& [id, token] : listed) add(token);
  for (const NamedToken& one : named) add(one.token);

  const auto id_of = [&](std::string_view role) -> std::optional<TokenId> {
    const auto found = std::find_if(named.begin(), named.end(), [&](const auto& one) { return one.role == role; });
    if (found == named.end() || found->token.content.empty()) return std::nullopt;
    return ids.at(found->token.content);
  };
  const std::optional<TokenId> begin = id_of("bos_token");
  const std::optional<TokenId> end = id_of("eos_token");
  // The config counts only for a tokenizer of no known class: CTRL has no end token, whatever its config inherited.
  pipeline.set_end_token(end || !defaults.empty() ? end : end_token_in_config(files.model_config, pipeline.size()));

  // Where there is a tokenizer.json, transformers 5 goes by its post-processor and ignores these two settings.
  if (files.tokenizer_json) return;
  TokenFrame frame;
  if (begin && files.tokenizer_config.flag_or("add_bos_token", false)) frame.before = {*begin};
  if (end && files.tokenizer_config.flag_or("add_eos_token", false)) frame.after = {*end};
  pipeline.set_frame(frame);
}

}  // namespace finetune
