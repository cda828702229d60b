#include "unicode/regex.hpp"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <array>
#include <new>
#include <string>

#include "core/error.hpp"
#include "formats/model_file.hpp"
#include "unicode/unicode.hpp"

namespace finetune {
namespace {

std::string describe(int error) {
  std::array<PCRE2_UCHAR, 256> message{};
  pcre2_get_error_message(error, message.data(), message.size());
  return reinterpret_cast<const char*>(message.data());
}

// Null if that gives a `fault`.
pcre2_code* compile(std::string_view pattern, std::optional<std::string>& fault) {
  int error = 0;
  PCRE2_SIZE offset = 0;
  pcre2_code* code = pcre2_compile(reinterpret_cast<PCRE2_SPTR>(pattern.data()), pattern.size(), PCRE2_UTF | PCRE2_UCP,
                                   &error, &offset, nullptr);
  if (code == nullptr) fault = fmt::format("is not valid at offset {}: {}", offset, describe(error));
  return code;
}

pcre2_code* compile(std::string_view pattern) {
  std::optional<std::string> fault;
  pcre2_code* code = compile(pattern, fault);
  if (fault) throw InputError("the tokenizer's pattern {} {}; {}", printable(pattern), *fault, kFetchAgain);
  return code;
}

auto new_match() {
  std::unique_ptr<pcre2_match_data, decltype(&pcre2_match_data_free)> match(pcre2_match_data_create(1, nullptr),
                                                                            pcre2_match_data_free);
  if (!match) throw std::bad_alloc();
  return match;
}

}  // namespace

Regex::Regex(std::string_view pattern)
    : code_(compile(pattern), pcre2_code_free),
      compiled_to_machine_code_(pcre2_jit_compile(code_.get(), PCRE2_JIT_COMPLETE) == 0) {}

std::optional<std::string> Regex::fault_of(std::string_view pattern) {
  std::optional<std::string> fault;
  pcre2_code_free(compile(pattern, fault));
  return fault;
}

// The machine code's stack is too small for some patterns that people write.
bool Regex::is_found_in(std::string_view text) const {
  const int result = pcre2_match(code_.get(), reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(), 0, PCRE2_NO_JIT,
                                 new_match().get(), nullptr);
  if (result < 0 && result != PCRE2_ERROR_NOMATCH) throw RunError("{}", describe(result));
  return result >= 0;
}

void Regex::for_each_match(std::string_view text, const std::function<void(std::string_view)>& visit) const {
  const std::optional<std::string> changed = with_stand_ins(text);
  const auto* subject = reinterpret_cast<PCRE2_SPTR>(changed ? changed->data() : text.data());
  const auto match = new_match();
  const PCRE2_SIZE* bounds = pcre2_get_ovector_pointer(match.get());
  const auto search = compiled_to_machine_code_ ? pcre2_jit_match : pcre2_match;
  for (size_t offset = 0; offset < text.size(); offset = bounds[1]) {
    // Checking the UTF-8 again at every match would take quadratic time.
    const int result =
        search(code_.get(), subject, text.size(), offset, PCRE2_NO_UTF_CHECK | PCRE2_NOTEMPTY, match.get(), nullptr);
    if (result == PCRE2_ERROR_NOMATCH) return;
    if (result < 0) {
      throw InputError("the tokenizer cannot split the text at \"{}\": {}; break that line into shorter ones",
                       printable(text.substr(offset)), describe(result));
    }
    visit(text.substr(bounds[0], bounds[1] - bounds[0]));
  }
}

}  // namespace finetune
