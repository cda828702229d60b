// Rotary position embeddings, as data.
#pragma once

#include <cstdint>
#include <vector>

namespace finetune {

// How the frequencies were changed, mostly to reach past the context that the model was first trained with.
enum class RopeKind { plain, linear, llama3, proportional, yarn, longrope };

struct RopeSpec {
  double theta = 0;
  int64_t size = 0;  // how many of a head's first elements rotate
  RopeKind kind = RopeKind::plain;
  double factor = 1;
  int64_t original_context = 0;
  // What each pair's plain frequency is multiplied by, unless this is empty.
  std::vector<double> paces = {};
  // LongRoPE takes these instead, for the whole of a text that is longer than the original context.
  std::vector<double> long_paces = {};
  double amplitude = 1;     // of the cosines and sines
  double query_growth = 0;  // queries are multiplied by 1 + this * log(1 + floor(position / original_context))
  bool usual_ramp = true;   // YaRN blends its frequencies over the default range

  bool operator==(const RopeSpec&) const = default;

  // The angle, in radians for each position, of each of the size / 2 pairs.
  std::vector<double> frequencies(bool long_text = false) const;
  bool is_long(int64_t text_length) const { return !long_paces.empty() && text_length > original_context; }
  // In RoPE's table, the rows for a long text follow those for a short one.
  int64_t first_row(int64_t text_length) const { return is_long(text_length) ? original_context : 0; }
};

// base^(-2j / size) for each pair j of `size` elements.
std::vector<double> inverse_frequencies(double base, int64_t size);

}  // namespace finetune
