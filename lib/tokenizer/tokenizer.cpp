#include "tokenizer/tokenizer.hpp"

#include <algorithm>
#include <array>

#include "core/error.hpp"
#include "formats/model_file.hpp"
#include "tokenizer/bpe/ctrl_bpe.hpp"
#include "tokenizer/bpe/merges_file.hpp"
#include "tokenizer/tokenizer_class.hpp"
#include "tokenizer/tokenizer_json.hpp"

namespace finetune {
namespace {

constexpr std::array kTokenizerFiles = {
    "tokenizer.json", "vocab.json", "merges.txt", "tokenizer.model", "tokenizer.model.v1", "tokenizer.model.v3",
    "tokenizer.model.v7", "tekken.json", "tokenizer_config.json", "added_tokens.json", "chat_template.jinja",
    "chat_template.json", "special_tokens_map.json",
    // A multimodal model's processor needs these beside the tokenizer.
    "processor_config.json", "preprocessor_config.json", "video_preprocessor_config.json"};
constexpr const char* kMoreTemplates = "additional_chat_templates";

// A folder may hold vocab.json and merges.txt alone, and a model of either type may have been given the other's.
// Byte-level BPE never joins a letter to "@@", and spells the space as "Ġ", which CTRL's vocabulary may also hold.
bool is_ctrl_vocabulary(const Vocabulary& vocabulary, const TokenizerClass& declared) {
  for (char letter = 'a'; letter <= 'z'; ++letter) {
    if (vocabulary.find(std::string{letter, '@', '@'})) return true;
  }
  return declared.name == "CTRLTokenizer" && !vocabulary.find("Ġ");
}

std::unique_ptr<Tokenizer> assemble(Stages stages, ModelSource& source, const TokenizerFiles& files,
                                    const DefaultRoles& defaults) {
  auto pipeline = std::make_unique<Pipeline>(std::move(stages));
  add_declared_tokens(*pipeline, source, files, defaults);
  if (files.tokenizer_json) pipeline->set_frame(read_frame(*files.tokenizer_json, pipeline->size()));
  return pipeline;
}

Stages ctrl_stages(Vocabulary vocabulary, ModelSource& source, const TokenizerFiles& files) {
  const auto declared = files.tokenizer_config.find("unk_token");
  const std::string spelling = declared ? AddedToken::read(*declared, true).content : "<unk>";
  const std::optional<TokenId> unknown = vocabulary.find(spelling);
  if (!unknown) {
    fail_damaged(source.require("vocab.json").string(),
                 fmt::format("has no {}, which CTRL's tokenizer needs", printable(spelling)));
  }
  return {.pre_tokenizers = {ctrl_pre_tokenizer()},
          .model = std::make_unique<CtrlBpe>(std::move(vocabulary), *unknown, source.require("merges.txt")),
          .decoder = decode_ctrl};
}

void add_merges_from(const fs::path& merges, Bpe& bpe) {
  for_each_merge_line(merges, [&](std::string_view merge, std::int64_t line) {
    const auto pair = split_merge(merge);
    if (pair && bpe.add_merge(pair->first, pair->second)) return;
    fail_damaged(fmt::format("{}:{}", merges.string(), line),
                 pair ? "uses or makes a token that is not in vocab.json" : "is not a pair of symbols");
  });
}

[[noreturn]] void refuse_without_tokenizer_json(const ModelSource& source, const std::string& what) {
  throw InputError(
      "{}: has no tokenizer.json, and reading {} without one is not implemented; write one with transformers' "
      "AutoTokenizer.from_pretrained(FOLDER).save_pretrained(FOLDER)",
      source.name(), what);
}

std::unique_ptr<Tokenizer> load_tokenizer_json(ModelSource& source, const TokenizerFiles& files) {
  BpeForm form = read_bpe_form(*files.tokenizer_json);
  const TokenizerClass chosen = choose_tokenizer_class(files, form.byte_level);
  return assemble(read_stages(*files.tokenizer_json, chosen.form.value_or(form)), source, files, chosen.roles);
}

std::unique_ptr<Tokenizer> load_vocabulary_and_merges(ModelSource& source, const TokenizerFiles& files) {
  TokenizerClass chosen = choose_tokenizer_class(files, /*byte_level=*/true);
  if (!chosen.form && !chosen.name.empty() && chosen.name != "CTRLTokenizer") {
    refuse_without_tokenizer_json(source, "a " + printable(chosen.name));
  }
  Vocabulary vocabulary(JsonNode::read(source.require("vocab.json")));
  if (is_ctrl_vocabulary(vocabulary, chosen)) {
    return assemble(ctrl_stages(std::move(vocabulary), source, files), source, files, {{"unk_token", "<unk>"}});
  }
  if (!chosen.form) chosen = gpt2_tokenizer_class(files);
  const auto add_merges = [&](Bpe& bpe) { add_merges_from(source.require("merges.txt"), bpe); };
  return assemble(build_stages(*chosen.form, std::move(vocabulary), add_merges), source, files, chosen.roles);
}

// Those beside the main one. The hub cannot be asked what a folder holds, so only the name that transformers itself
// looks for is fetched.
std::vector<fs::path> more_templates(ModelSource& source) {
  std::vector<fs::path> paths;
  const std::optional<fs::path> main = source.find("chat_template.jinja");
  if (!main) return paths;
  source.find(std::string(kMoreTemplates) + "/tool_use.jinja");
  std::error_code absent;
  for (const auto& entry : fs::directory_iterator(main->parent_path() / kMoreTemplates, absent)) {
    if (entry.path().extension() == ".jinja") paths.push_back(entry.path());
  }
  std::sort(paths.begin(), paths.end());
  return paths;
}

}  // namespace

bool has_tokenizer(ModelSource& source) {
  return source.find_first({"tokenizer.json", "vocab.json", "tokenizer.model"}).has_value();
}

std::unique_ptr<Tokenizer> load_tokenizer(ModelSource& source) {
  if (!has_tokenizer(source)) source.fail_missing("tokenizer (tokenizer.json, or vocab.json with merges.txt)");
  TokenizerFiles files{read_optional_json(source, "config.json"), read_optional_json(source, "tokenizer_config.json")};
  if (const auto path = source.find("tokenizer.json")) {
    files.tokenizer_json = JsonNode::read(*path);
    return load_tokenizer_json(source, files);
  }
  if (!source.find("vocab.json")) refuse_without_tokenizer_json(source, "SentencePiece's tokenizer.model");
  return load_vocabulary_and_merges(source, files);
}

std::vector<fs::path> tokenizer_files(ModelSource& source) {
  std::vector<fs::path> paths;
  for (const char* file : kTokenizerFiles) {
    if (const auto path = source.find(file)) paths.push_back(*path);
  }
  for (const fs::path& path : more_templates(source)) paths.push_back(path);
  return paths;
}

bool is_tokenizer_file(const fs::path& name) {
  if (name.parent_path() == kMoreTemplates) return name.extension() == ".jinja";
  return std::ranges::count(kTokenizerFiles, name) > 0;
}

fs::path tokenizer_file_name(const fs::path& file) {
  return file.parent_path().filename() == kMoreTemplates ? kMoreTemplates / file.filename() : file.filename();
}

}  // namespace finetune
