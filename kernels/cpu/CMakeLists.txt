finetune_layer(cpu PUBLIC finetune_backend PRIVATE oneDNN PkgConfig::Highway OpenMP::OpenMP_CXX Threads::Threads)
# Neither flag changes a result; they let loops with square roots and selections vectorise.
target_compile_options(finetune_cpu PRIVATE $<$<CONFIG:Release>:-O3> -fno-math-errno -fno-trapping-math)
# Each instruction set is one more compilation of the vector code. These add nothing for fp32.
target_compile_definitions(finetune_cpu PRIVATE "HWY_DISABLED_TARGETS=(HWY_SSSE3|(HWY_AVX3-1))")
# Highway includes each of these again by its name, so they cannot share a unit.
file(GLOB simd_sources CONFIGURE_DEPENDS simd/*.cpp)
set_source_files_properties(${simd_sources} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
