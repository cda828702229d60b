// A model's Jinja chat template, rendered as transformers renders it.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "core/json.hpp"
#include "hub/model_source.hpp"

namespace finetune {

// The name that asks for Alpaca's layout in place of a template's text or path.
inline constexpr std::string_view kAlpacaTemplate = "alpaca";

// Makes strftime_now tell this time in every template loaded afterwards. Without it, each tells when it was loaded.
void set_template_time(std::int64_t unix_seconds);

// Several threads may render at once.
class ChatTemplate {
 public:
  // `custom`, if not empty, is a template's text, the path of a file that holds one or kAlpacaTemplate, and replaces
  // the model's own. A model with neither gets the default. What is not implemented is an InputError that names it.
  explicit ChatTemplate(ModelSource& source, const std::string& custom = "");
  ChatTemplate(ChatTemplate&&) noexcept;
  ~ChatTemplate();

  // `messages` is a list of {"role", "content", ...}, and `variables` an object such as {"tools": [...]}, or null.
  // A template that raises an exception, or passes a limit, is an InputError.
  std::string render(const Json& messages, bool add_generation_prompt, const Json& variables) const;
  // The same for messages picked from elsewhere, whose null fields are kept.
  std::string render_exactly(std::span<const Json* const> messages, bool add_generation_prompt,
                             const Json& variables) const;

  const std::string& text() const;
  // True for a saved copy of Alpaca's layout too.
  bool is_alpaca() const;
  // False for a custom or the default template, which then has to be saved with the model.
  bool is_models_own() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace finetune
