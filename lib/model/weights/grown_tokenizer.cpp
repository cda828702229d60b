#include "model/weights/grown_tokenizer.hpp"

#include <cstdlib>
#include <nlohmann/json.hpp>

#include "core/error.hpp"
#include "core/json.hpp"
#include "core/pipes.hpp"
#include "formats/model_file.hpp"

namespace finetune {
namespace {

constexpr const char* kSteps = "tokenizer.json";
constexpr const char* kSettings = "tokenizer_config.json";

bool is_ordinary_token(const Json& steps, const std::string& spelling) {
  const Json& added = steps.contains("added_tokens") ? steps["added_tokens"] : Json::array();
  const auto is_spelled = [&](const Json& token) { return token.value("content", "") == spelling; };
  return std::any_of(added.begin(), added.end(), is_spelled) || steps["model"]["vocab"].contains(spelling);
}

fs::path make_temporary_folder() {
  std::string name = temporary_folder() / "finetune-tokenizer-XXXXXX";
  if (mkdtemp(name.data()) == nullptr)
    throw RunError("{}: cannot create a folder here; set TMPDIR to a place with room", temporary_folder().string());
  return name;
}

}  // namespace

GrownTokenizer::GrownTokenizer(ModelSource& original, const std::vector<std::string>& spellings)
    : source_(original.name(), [this, &original](const std::string& file) {
        return !folder_.empty() && fs::is_regular_file(folder_ / file) ? folder_ / file : original.find(file);
      }) {
  const std::optional<fs::path> steps_path = original.find(kSteps);
  if (!steps_path)
    throw InputError("add_tokens: {} has no tokenizer.json; save its tokenizer with transformers first",
                     original.name());
  const std::unique_ptr<Tokenizer> tokenizer = load_tokenizer(original);
  Json steps = read_json(*steps_path);
  const std::optional<fs::path> settings_path = original.find(kSettings);
  Json settings = settings_path ? read_json(*settings_path) : Json::object();
  for (const std::string& spelling : spellings) {
    const std::vector<TokenId> ids = tokenizer->encode_continuation(spelling);
    if (ids.size() == 1 && tokenizer->is_special(ids.front())) continue;
    if (is_ordinary_token(steps, spelling)) {
      throw InputError("add_tokens: {} is a token already, or is listed twice; remove it or spell it differently",
                       dump_json(spelling));
    }
    const auto id = new_ids_.emplace_back(narrow<TokenId>(tokenizer->size() + std::ssize(new_ids_)));
    Json token{{"content", spelling}, {"single_word", false}, {"lstrip", false},
               {"rstrip", false},     {"normalized", false},  {"special", true}};
    if (settings.contains("added_tokens_decoder")) settings["added_tokens_decoder"][std::to_string(id)] = token;
    token["id"] = id;
    steps["added_tokens"].push_back(token);
  }
  if (new_ids_.empty()) return;
  folder_ = make_temporary_folder();
  write_file_atomically(folder_ / kSteps, dump_json(steps));
  if (settings_path) write_file_atomically(folder_ / kSettings, dump_json(settings, 2) + "\n");
}

GrownTokenizer::~GrownTokenizer() {
  std::error_code ignored;
  if (!folder_.empty()) fs::remove_all(folder_, ignored);
}

}  // namespace finetune
