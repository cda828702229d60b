// What the test cases loop over. Each choice is reported with a failure.
#pragma once

#include "kernels/bench.hpp"
#include "support/catch.hpp"

#if __has_include(<catch2/generators/catch_generators_range.hpp>)
#include <catch2/generators/catch_generators_range.hpp>
#endif

#define CHOOSE(name, ...)                  \
  const auto name = GENERATE(__VA_ARGS__); \
  CAPTURE(name)

#define CHOOSE_FLOAT_DTYPE(name) CHOOSE(name, DType::f32, DType::f16, DType::bf16)
#define CHOOSE_AWKWARD_SHAPE(name) CHOOSE(name, from_range(finetune::test::awkward_shapes()))

namespace finetune::test {

// What `faults` returns when all is well.
constexpr const char* kNone = "";

using Outputs = std::vector<Tensor>;

}  // namespace finetune::test
