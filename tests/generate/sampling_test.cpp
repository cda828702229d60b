// The parts of generation that need no model.
#include <array>
#include <cmath>

#include "generate/sampler.hpp"
#include "generate/stop_filter.hpp"
#include "support/catch.hpp"

namespace finetune {
namespace {

TEST_CASE("sampling draws in proportion to what temperature, top-k and top-p leave") {
  struct Case {
    SamplingOptions options;
    std::array<double, 4> weights;
  };
  const Case given = GENERATE(
      Case{{.temperature = 1}, {1, 4, 2, 3}}, Case{{.temperature = 0.5}, {1, 16, 4, 9}},
      Case{{.temperature = 1, .top_k = 2}, {0, 4, 0, 3}}, Case{{.temperature = 1, .top_p = 0.75}, {0, 4, 2, 3}},
      Case{{.temperature = 1, .banned = 1}, {1, 0, 2, 3}}, Case{{.temperature = 0}, {0, 1, 0, 0}});
  constexpr int kDraws = 10000;
  Sampler sampler(given.options);
  std::array<double, 4> shares{};
  for (int draw = 0; draw < kDraws; ++draw)
    shares.at(sampler.choose({0, std::log(4.0F), std::log(2.0F), std::log(3.0F)}, sampler.penalties({}, 4))) +=
        1.0 / kDraws;
  const double total = given.weights[0] + given.weights[1] + given.weights[2] + given.weights[3];
  for (size_t id = 0; id < shares.size(); ++id) {
    // Four standard deviations at most, and none for a token that was ruled out.
    CHECK(shares[id] == Approx(given.weights[id] / total).margin(given.weights[id] == 0 ? 0 : 0.02));
  }
}

TEST_CASE("a stop string is found however the text is cut") {
  const std::string text = "one ## two #### three";
  for (size_t piece = 1; piece <= text.size(); ++piece) {
    StopFilter filter({"three", "###"});
    std::string out;
    for (size_t at = 0; at < text.size(); at += piece) out += filter.push(text.substr(at, piece));
    CHECK(out + filter.finish() == "one ## two ");
    CHECK(filter.stopped());
  }
}

}  // namespace
}  // namespace finetune
