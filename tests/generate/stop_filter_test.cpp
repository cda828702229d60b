// Stop strings in streamed text.
#include "generate/stop_filter.hpp"
#include "support/catch.hpp"

namespace finetune {
namespace {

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
