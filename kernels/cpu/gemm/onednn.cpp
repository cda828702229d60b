#include "cpu/gemm/onednn.hpp"

#include <array>
#include <oneapi/dnnl/dnnl.hpp>
#include <string_view>

#include "core/error.hpp"

namespace finetune::cpu {
namespace {

// Each new number of tokens compiles new code, which the default cache of 1,024 would pile up.
constexpr int kCachedPrimitives = 128;

const dnnl::engine& engine() {
  static const dnnl::engine cpu = [] {
    dnnl::set_primitive_cache_capacity(kCachedPrimitives);
    return dnnl::engine(dnnl::engine::kind::cpu, 0);
  }();
  return cpu;
}

dnnl::memory view_of(Tensor matrix, bool transposed = false) {
  using Dims = dnnl::memory::dims;
  const auto type = matrix.dtype == DType::f32 ? dnnl::memory::data_type::f32 : dnnl::memory::data_type::bf16;
  const int64_t stride = matrix.rows == 1 ? matrix.cols : matrix.stride;
  const dnnl::memory::desc layout = transposed ? dnnl::memory::desc({matrix.cols, matrix.rows}, type, Dims{1, stride})
                                               : dnnl::memory::desc({matrix.rows, matrix.cols}, type, Dims{stride, 1});
  return {layout, engine(), matrix.data};
}

using Operands = std::unordered_map<int, dnnl::memory>;

// Empty if there is no implementation. The two major versions differ in how they are asked, and in where the scale
// goes.
dnnl::matmul::primitive_desc describe(Operands& operands, GemmArgs& args) {
  const auto layout = [&](int role) {
    return operands.contains(role) ? operands.at(role).get_desc() : dnnl::memory::desc();
  };
  const auto [a, b, bias, out] =
      std::array{layout(DNNL_ARG_SRC), layout(DNNL_ARG_WEIGHTS), layout(DNNL_ARG_BIAS), layout(DNNL_ARG_DST)};
  dnnl::post_ops after;
  if (args.write == Write::add) after.append_sum();
  dnnl::primitive_attr attributes;
  attributes.set_post_ops(after);
#if DNNL_VERSION_MAJOR < 3
  if (args.scale != 1) attributes.set_output_scales(0, {args.scale});
  return {dnnl::matmul::desc(a, b, bias, out), attributes, engine(), /*allow_empty=*/true};
#else
  if (args.scale != 1) {
    attributes.set_scales_mask(DNNL_ARG_WEIGHTS, 0);
    operands.emplace(
        DNNL_ARG_ATTR_SCALES | DNNL_ARG_WEIGHTS,
        dnnl::memory({{1}, dnnl::memory::data_type::f32, dnnl::memory::format_tag::x}, engine(), &args.scale));
  }
  return {engine(), a, b, bias, out, attributes, /*allow_empty=*/true};
#endif
}

// The value of an instruction set has the bits of all that it includes.
bool may_use(dnnl_cpu_isa_t isa) {
  const auto wanted = static_cast<unsigned>(isa);
  return (static_cast<unsigned>(dnnl_get_effective_cpu_isa()) & wanted) == wanted;
}

}  // namespace

bool has_bf16_instructions() { return may_use(dnnl_cpu_isa_avx512_core_bf16); }

bool onednn_may_use_amx() { return may_use(dnnl_cpu_isa_avx512_core_amx); }

bool try_onednn_matmul(Tensor out, Tensor a, Tensor b, GemmArgs args) try {
  // Version 2 would scale the bias too.
  if (args.bias && args.scale != 1) return false;
  Operands operands{{DNNL_ARG_DST, view_of(out)},
                    {DNNL_ARG_SRC, view_of(a, args.transpose_a)},
                    {DNNL_ARG_WEIGHTS, view_of(b, args.transpose_b)}};
  if (args.bias) operands.emplace(DNNL_ARG_BIAS, view_of(args.bias));
  const auto description = describe(operands, args);
  if (!description || std::string_view(description.impl_info_str()).starts_with("ref")) return false;
  dnnl::stream stream(engine());
  dnnl::matmul(description).execute(stream, operands);
  stream.wait();
  return true;
} catch (const dnnl::error& error) {
  if (error.status == dnnl_out_of_memory)
    throw DoesNotFit("oneDNN ran out of memory; close other programs and run again");
  throw RunError("oneDNN failed: {}; set precision to \"fp32\"", error.what());
}

}  // namespace finetune::cpu
