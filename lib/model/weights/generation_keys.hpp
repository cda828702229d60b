// The keys of transformers' generation settings that bear on the text, and what `generate` does with each.
#pragma once

#include <array>
#include <string_view>

namespace finetune {

struct GenerationKey {
  enum class Use {
    token,     // names a token
    ending,    // honoured: says when the text ends
    choosing,  // honoured: says how a token is chosen
    missing,   // not implemented
    missing_when_sampling
  };

  const char* name;
  Use use;
  std::string_view off = "null";  // as JSON: the value at which a missing one does nothing
};

constexpr auto kGenerationKeys = [] {
  using enum GenerationKey::Use;
  return std::to_array<GenerationKey>({{"bos_token_id", token},
                                       {"eos_token_id", token},
                                       {"pad_token_id", token},
                                       {"max_length", ending},
                                       {"max_new_tokens", ending},
                                       {"min_length", ending},
                                       {"min_new_tokens", ending},
                                       {"stop_strings", ending},
                                       {"do_sample", choosing},
                                       {"temperature", choosing},
                                       {"top_k", choosing},
                                       {"top_p", choosing},
                                       {"min_p", choosing},
                                       {"repetition_penalty", choosing},
                                       {"no_repeat_ngram_size", choosing},
                                       {"bad_words_ids", choosing},
                                       {"suppress_tokens", choosing},
                                       {"begin_suppress_tokens", choosing},
                                       {"typical_p", missing_when_sampling, "1"},
                                       {"epsilon_cutoff", missing_when_sampling, "0"},
                                       {"eta_cutoff", missing_when_sampling, "0"},
                                       {"top_h", missing_when_sampling},
                                       {"num_beams", missing, "1"},
                                       {"num_return_sequences", missing, "1"},
                                       {"penalty_alpha", missing, "0"},
                                       {"guidance_scale", missing, "1"},
                                       {"encoder_repetition_penalty", missing, "1"},
                                       {"encoder_no_repeat_ngram_size", missing, "0"},
                                       {"token_healing", missing, "false"},
                                       {"constraints", missing},
                                       {"dola_layers", missing},
                                       {"exponential_decay_length_penalty", missing},
                                       {"force_words_ids", missing},
                                       {"forced_bos_token_id", missing},
                                       {"forced_eos_token_id", missing},
                                       {"max_time", missing},
                                       {"sequence_bias", missing},
                                       {"watermarking_config", missing}});
}();

}  // namespace finetune
