#include "tokenizer/tokenizer_json.hpp"

#include <algorithm>

#include "core/error.hpp"
#include "formats/model_file.hpp"
#include "tokenizer/bpe/byte_level.hpp"
#include "tokenizer/bpe/merges_file.hpp"
#include "tokenizer/metaspace.hpp"
#include "tokenizer/nfc.hpp"
#include "tokenizer/word_splitting.hpp"

namespace finetune {
namespace {

[[noreturn]] void refuse(const JsonNode& node, std::string_view what) {
  throw InputError("{}: {} is not implemented; use a model with one of the tokenizers listed in docs/models.md",
                   node.where(), printable(what));
}

[[noreturn]] void refuse_type(const JsonNode& step) { refuse(step, step.at("type").text()); }

// The steps of a stage, with any Sequence unrolled. A Sequence keeps its steps under `list_key`.
std::vector<JsonNode> steps_of(const JsonNode& file, const std::string& key, const std::string& list_key) {
  std::vector<JsonNode> steps;
  std::vector<JsonNode> waiting;
  if (const auto stage = file.find(key)) waiting.push_back(*stage);
  while (!waiting.empty()) {
    const JsonNode step = waiting.back();
    waiting.pop_back();
    if (step.at("type").text() == "Sequence") {
      const std::vector<JsonNode> inner = step.at(list_key).items();
      waiting.insert(waiting.end(), inner.rbegin(), inner.rend());
    } else {
      steps.push_back(step);
    }
  }
  return steps;
}

bool has_type(const JsonNode& step, std::string_view type) { return step.at("type").text() == type; }

bool replaces(const JsonNode& step, std::string_view old_part, std::string_view new_part) {
  return has_type(step, "Replace") && step.at("pattern").text_or("String", "") == old_part &&
         step.at("content").text() == new_part;
}

bool splits_at_spaces(const JsonNode& step) {
  return has_type(step, "Split") && step.at("behavior").text() == "MergedWithPrevious" &&
         step.at("pattern").text_or("String", "") == " " && !step.flag_or("invert", false);
}

Normalizer read_normalizer(const JsonNode& step) {
  if (has_type(step, "NFC")) return nfc_normalizer();
  if (replaces(step, " ", kSpaceSign)) return space_to_sign_normalizer();
  if (has_type(step, "Replace")) refuse(step, "Replace other than of a space by U+2581");
  if (!has_type(step, "Prepend")) refuse_type(step);
  if (step.at("prepend").text() != kSpaceSign) refuse(step, "Prepend other than of U+2581");
  return prepend_sign_normalizer();
}

PrependScheme read_metaspace(const JsonNode& step) {
  if (step.at("replacement").text() != kSpaceSign) refuse(step, "a replacement other than U+2581");
  // Older files have only the flag.
  const std::string scheme =
      step.flag_or("add_prefix_space", true) ? step.text_or("prepend_scheme", "always") : "never";
  if (scheme == "always") return PrependScheme::always;
  if (scheme == "first") return PrependScheme::first;
  if (scheme != "never") refuse(step, "prepend_scheme " + scheme);
  return PrependScheme::never;
}

PreTokenizer read_split(const JsonNode& step) {
  const std::string behavior = step.at("behavior").text();
  // Removing all but the matches keeps the same words, since nothing lies between them.
  if (behavior != "Isolated" && !(behavior == "Removed" && step.flag_or("invert", false))) {
    refuse(step, "Split with the behavior " + behavior);
  }
  const std::string pattern = step.at("pattern").text_or("Regex", "");
  if (!is_known_pattern(pattern)) refuse(step, "Split with this pattern");
  return pattern_pre_tokenizer(pattern);
}

PreTokenizer read_pre_tokenizer(const JsonNode& step, bool is_first, bool is_last) {
  if (has_type(step, "Split")) return read_split(step);
  if (has_type(step, "Digits")) return digits_pre_tokenizer(step.flag_or("individual_digits", false));
  if (has_type(step, "Metaspace")) {
    if (!is_first) refuse(step, "Metaspace after another step");
    return metaspace_pre_tokenizer(read_metaspace(step), step.flag_or("split", true));
  }
  if (!has_type(step, "ByteLevel")) refuse_type(step);
  if (!is_last) refuse(step, "ByteLevel before another step");
  return byte_level_pre_tokenizer(step.flag_or("add_prefix_space", true), step.flag_or("use_regex", true));
}

Decoder read_byte_level_decoder(const std::vector<JsonNode>& steps) {
  for (const JsonNode& step : steps) {
    if (!has_type(step, "ByteLevel")) refuse_type(step);
  }
  return decode_byte_level;
}

// Metaspace alone, or Llama 2's sequence: Replace, ByteFallback, Fuse, Strip, of which the last three may be missing.
Decoder read_character_decoder(const JsonNode& file, const std::vector<JsonNode>& steps) {
  if (steps.empty() || has_type(steps[0], "ByteLevel")) {
    refuse(file, "BPE without a ByteLevel pre_tokenizer or a decoder of U+2581");
  }
  if (steps.size() == 1 && has_type(steps[0], "Metaspace")) {
    const bool prepends = read_metaspace(steps[0]) != PrependScheme::never;
    return metaspace_decoder(prepends ? FirstToken::loses_its_signs : FirstToken::loses_nothing, false);
  }
  size_t next = replaces(steps[0], kSpaceSign, " ") ? 1 : 0;
  const auto take = [&](std::string_view type) {
    const bool is_next = next > 0 && next < steps.size() && has_type(steps[next], type);
    if (is_next) ++next;
    return is_next;
  };
  const bool byte_fallback = take("ByteFallback");
  const bool strips = take("Fuse") && take("Strip");
  if (next < steps.size()) refuse(steps[next], "this use of " + steps[next].at("type").text());
  const JsonNode& last = steps.back();
  if (strips && (last.at("content").text() != " " || last.at("start").count() != 1 || last.at("stop").count() != 0)) {
    refuse(last, "Strip other than of one leading space");
  }
  return metaspace_decoder(strips ? FirstToken::loses_one_space : FirstToken::loses_nothing, byte_fallback);
}

void check_model(const JsonNode& model) {
  // Early files give no type.
  const std::string type = model.text_or("type", model.has("merges") ? "BPE" : "a model other than BPE");
  if (type != "BPE") refuse(model, type);
  if (const auto dropout = model.find("dropout"); dropout && dropout->number() != 0) refuse(model, "dropout");
  for (const char* affix : {"continuing_subword_prefix", "end_of_word_suffix"}) {
    if (!model.text_or(affix, "").empty()) refuse(model, affix);
  }
}

// Older files write a merge as "left right", newer ones as a list.
std::pair<std::string_view, std::string_view> read_merge(const JsonNode& merge) {
  if (merge.is_text()) {
    if (const auto pair = split_merge(merge.text())) return *pair;
  } else if (const std::vector<JsonNode> pair = merge.items(); pair.size() == 2) {
    return {pair[0].text(), pair[1].text()};
  }
  merge.fail("is not a pair of symbols");
}

BpeOptions read_options(const JsonNode& model, bool byte_level) {
  BpeOptions options{.fuse_unknown = model.flag_or("fuse_unk", false),
                     .byte_fallback = model.flag_or("byte_fallback", false),
                     .ignore_merges = model.flag_or("ignore_merges", false)};
  if (const auto unknown = model.find("unk_token")) options.unknown = unknown->text();
  if (byte_level && options.byte_fallback) refuse(model, "ByteLevel with byte_fallback");
  if (!byte_level && options.ignore_merges) refuse(model, "ignore_merges without ByteLevel");
  return options;
}

TokenFrame read_frame_template(const JsonNode& step, std::int64_t size) {
  TokenFrame frame;
  int texts = 0;
  for (const JsonNode& piece : step.at("single").items()) {
    if (piece.has("Sequence")) {
      ++texts;
      continue;
    }
    const std::string name = piece.at("SpecialToken").at("id").text();
    for (const JsonNode& id : step.at("special_tokens").at(name).at("ids").items()) {
      if (id.count() >= size) id.fail("is not the id of a token");
      (texts == 0 ? frame.before : frame.after).push_back(read_token_id(id));
    }
  }
  if (texts != 1) refuse(step, "a template that does not hold the text once");
  return frame;
}

}  // namespace

std::vector<JsonNode> normalizer_steps(const JsonNode& file) { return steps_of(file, "normalizer", "normalizers"); }

std::vector<JsonNode> pre_tokenizer_steps(const JsonNode& file) {
  std::vector<JsonNode> steps = steps_of(file, "pre_tokenizer", "pretokenizers");
  const auto removes_spaces = [](const JsonNode& step) { return replaces(step, " ", kSpaceSign); };
  if (!steps.empty() && splits_at_spaces(steps.front()) &&
      std::ranges::any_of(normalizer_steps(file), removes_spaces)) {
    steps.erase(steps.begin());
  }
  return steps;
}

BpeForm read_bpe_form(const JsonNode& file) {
  check_model(file.at("model"));
  BpeForm form;
  for (const JsonNode& step : normalizer_steps(file)) {
    form.normalizers.push_back(read_normalizer(step));
  }
  const std::vector<JsonNode> steps = pre_tokenizer_steps(file);
  // Each step calls the next, so their number is a depth of the stack.
  constexpr size_t kMaxSteps = 16;
  if (steps.size() > kMaxSteps) refuse(file, fmt::format("a pre_tokenizer of more than {} steps", kMaxSteps));
  for (const JsonNode& step : steps) {
    form.pre_tokenizers.push_back(read_pre_tokenizer(step, &step == &steps.front(), &step == &steps.back()));
  }
  form.byte_level = !steps.empty() && has_type(steps.back(), "ByteLevel");
  form.options = read_options(file.at("model"), form.byte_level);
  const std::vector<JsonNode> decoders = steps_of(file, "decoder", "decoders");
  form.decoder = form.byte_level ? read_byte_level_decoder(decoders) : read_character_decoder(file, decoders);
  // Padding and truncation are settings for batches, which transformers turns off unless it is asked for them.
  return form;
}

Stages read_stages(const JsonNode& file, BpeForm form) {
  const JsonNode model = file.at("model");
  return build_stages(std::move(form), Vocabulary(model.at("vocab")), [&](Bpe& bpe) {
    for (const JsonNode& merge : model.at("merges").items()) {
      const auto [left, right] = read_merge(merge);
      if (!bpe.add_merge(left, right)) merge.fail("uses or makes a token that is not in the vocabulary");
    }
  });
}

TokenFrame read_frame(const JsonNode& file, std::int64_t size) {
  std::optional<TokenFrame> frame;
  for (const JsonNode& step : steps_of(file, "post_processor", "processors")) {
    if (has_type(step, "ByteLevel")) continue;  // it changes only offsets
    if (!has_type(step, "TemplateProcessing")) refuse_type(step);
    if (frame) refuse(step, "a second TemplateProcessing step");
    frame = read_frame_template(step, size);
  }
  return frame.value_or(TokenFrame{});
}

}  // namespace finetune
