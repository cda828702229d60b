#include "backend/arena.hpp"

#include "cpu/open.hpp"
#include "support/catch.hpp"

namespace finetune {
namespace {

TEST_CASE("the arena reuses what a scope gives back, and remembers its peak") {
  const auto device = cpu::open(1);
  Arena arena(*device, Place::device, 2048);
  arena.take(Use::weights, DType::f32, 1, 1);
  for (const int64_t floats : {400, 100}) {
    const Arena::Scope scope(arena);
    arena.take(Use::activations, DType::f32, 1, floats);
  }
  CHECK(arena.peak()[Use::weights] == 256);
  CHECK(arena.peak()[Use::activations] == 1792);
  CHECK_THROWS_WITH(arena.take(Use::activations, DType::u8, 1, 1793), mentions("memory plan"));
}

}  // namespace
}  // namespace finetune
