// Lays out one turn as the model will have to produce it: the generation prompt, then all of the turn.
//
// That is nearly always the start of what the template renders with the turn as its last message. Where it is not,
// the prompt has opened or closed the reasoning, or shows the earlier messages differently, and the turn is taken
// from after its heading and joined to the prompt.
#pragma once

#include "chat/turn_ending.hpp"

namespace finetune {

struct TurnText {
  std::string text;  // may go on after the turn, as the template does
  size_t begin = 0;
  size_t end = 0;
  bool closed = false;  // by a token or a text at which generation can stop
};

// `is_cut` says that the template cuts the turn's content, which is then put back.
TurnText lay_out_turn(const Rendering& rendering, const TurnEnding& ending, const Messages& before, const Json& turn,
                      bool is_cut);

}  // namespace finetune
