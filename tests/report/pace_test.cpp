#include "run/output/pace.hpp"

#include "support/catch.hpp"

namespace finetune {

TEST_CASE("the time left drops the first step's warm-up, and counts what comes between steps", "[pace]") {
  Pace pace;
  pace.add_step(30, 1000);
  CHECK(pace.seconds_for(10) == 300);
  pace.add_step(2, 1002);
  CHECK(pace.seconds_for(10) == 20);
  // With an evaluation of four seconds.
  pace.add_step(2, 1008);
  CHECK(pace.seconds_for(10) == 40);
}

}  // namespace finetune
