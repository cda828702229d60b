#include <fmt/ranges.h>

#include "commands.hpp"
#include "data/readers/text_file.hpp"

namespace finetune {

int tokenize_command(const TokenizeOptions& options) {
  ModelSource source(options.model);
  const std::string text = read_file(options.file);
  require_utf8(text, options.file, "save the file as UTF-8");
  print(fmt::format("[{}]\n", fmt::join(load_tokenizer(source)->encode(text), ",")));
  return 0;
}

}  // namespace finetune
