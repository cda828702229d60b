// A chat template, rendered on a conversation that has tools, calls and reasoning.
#include <nlohmann/json.hpp>

#include "chat/chat_template.hpp"
#include "harness.hpp"

namespace finetune::fuzz {
namespace {

const Json& recorded() {
  static const Json cases = read_json(fixture("formats/chat_templates.json"));
  return cases;
}

}  // namespace

std::vector<std::string> seeds() {
  std::vector<std::string> templates;
  for (const Json& one : recorded().at("cases")) templates.push_back(one.at("template").get<std::string>());
  return templates;
}

void read(std::string_view input) {
  put("chat_template.jinja", input);
  ModelSource source(scratch());
  ChatTemplate(source).render(recorded().at("messages"), true, recorded().at("variables"));
}

}  // namespace finetune::fuzz
