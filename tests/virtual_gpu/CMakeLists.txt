# The virtual GPU (docs/virtual-gpu.md). A project of its own, which build.sh configures on demand.
cmake_minimum_required(VERSION 3.22)
project(virtual_gpu CXX)

set(VIRTUAL_GPU_TOOLKITS "" CACHE STRING "The nvcc of each CUDA toolkit to stand in for")
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/lib)
find_package(Threads REQUIRED)
find_program(CCACHE ccache)
if(CCACHE)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CCACHE})
endif()
add_compile_options(-Wall -Wextra -Werror -O1)
include_directories(${PROJECT_SOURCE_DIR})

# One toolkit for each major version: the first that is listed.
set(cuda_majors "")
foreach(nvcc IN LISTS VIRTUAL_GPU_TOOLKITS)
  execute_process(COMMAND ${nvcc} --version OUTPUT_VARIABLE banner)
  string(REGEX REPLACE ".*release ([0-9]+)\\..*" "\\1" major "${banner}")
  cmake_path(GET nvcc PARENT_PATH bin)
  unset(headers)
  find_path(headers cublas_v2.h NO_CACHE NO_DEFAULT_PATH
            PATHS ${bin}/../targets/${CMAKE_SYSTEM_PROCESSOR}-linux/include ${bin}/../include)
  if(headers AND major MATCHES "^1[23]$" AND NOT major IN_LIST cuda_majors)
    list(APPEND cuda_majors ${major})
    set(nvcc_${major} ${nvcc})
    file(REAL_PATH ${headers} headers_${major})
  endif()
endforeach()
if(NOT cuda_majors)
  message(FATAL_ERROR "Found no CUDA 12 or 13 toolkit with cuBLAS; scripts/build.sh --cuda 12 installs one")
endif()
list(GET cuda_majors 0 first_major)
set(headers_2 ${headers_${first_major}})  # for libnccl.so.2
# scripts/build.sh installs NCCL in the cache folder for a toolkit that has none.
find_path(nccl_headers nccl.h REQUIRED HINTS ${headers_2} ${headers_2}/../../../include
          PATHS ${FINETUNE_CACHE}/nccl-cuda${first_major}/nvidia/nccl/include)
add_compile_options(-idirafter${nccl_headers})

# The loops over lanes, elements and characters. The rest is built at -O1, which halves the build.
set(hot_sources
    device/footprint.cpp device/host_gemm.cpp
    ptx/block_memory.cpp ptx/counters.cpp ptx/float_steps.cpp ptx/ops/bits.cpp ptx/ops/compare.cpp ptx/ops/convert.cpp
    ptx/ops/float.cpp ptx/ops/integer.cpp ptx/ops/matrix.cpp ptx/ops/memory.cpp ptx/ops/warp.cpp ptx/shared_races.cpp
    ptx/syntax.cpp ptx/warp.cpp)
set_source_files_properties(${hot_sources} PROPERTIES COMPILE_OPTIONS -O3)
add_library(virtual_gpu SHARED ${hot_sources}
    api/cublas.cpp api/cublas_lt.cpp api/gemm.cpp api/host_ram.cpp api/nccl.cpp
    api/runtime_copies.cpp api/runtime_device.cpp api/runtime_launch.cpp
    api/runtime_memory.cpp api/runtime_streams.cpp
    common/cards.cpp common/fault.cpp common/settings.cpp
    device/fat_binary.cpp device/host_transfers.cpp device/machine.cpp device/memory.cpp device/modules.cpp
    device/collective.cpp device/peer_group.cpp device/report.cpp device/timeline.cpp
    ptx/block.cpp ptx/decoder.cpp ptx/decoder_operands.cpp ptx/launch.cpp ptx/register_allocation.cpp ptx/system_calls.cpp)
target_include_directories(virtual_gpu SYSTEM PRIVATE ${headers_${first_major}})
# Registers are read as several types and wrap on overflow, and only an fma may fuse.
target_compile_options(virtual_gpu PRIVATE -fno-strict-aliasing -fwrapv -ffp-contract=off -fno-math-errno
                       -fno-trapping-math -fno-semantic-interposition -march=native)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  target_compile_options(virtual_gpu PRIVATE -mprefer-vector-width=512)
endif()
# It is preloaded into programs that bring another C++ library.
target_link_options(virtual_gpu PRIVATE -static-libstdc++ -static-libgcc LINKER:-Bsymbolic,-z,defs
                    LINKER:--version-script=${PROJECT_SOURCE_DIR}/api/exports.map)
target_link_libraries(virtual_gpu PRIVATE Threads::Threads ${CMAKE_DL_LIBS} rt)

# A library with NVIDIA's soname and symbol version, so that the loader looks no further for the real one.
set(preload "")
function(add_stand_in name major source)
  set(target ${name}_${major})
  set(soname lib${name}.so.${major})
  file(CONFIGURE OUTPUT ${target}.map CONTENT "${soname} { global: *; };\n")
  add_library(${target} SHARED ${source})
  set_target_properties(${target} PROPERTIES OUTPUT_NAME ${name} SUFFIX .so.${major} LINKER_LANGUAGE CXX)
  target_include_directories(${target} SYSTEM PRIVATE ${headers_${major}})
  target_link_options(${target} PRIVATE -static-libstdc++ -static-libgcc LINKER:--no-as-needed
                      LINKER:--version-script=${CMAKE_BINARY_DIR}/${target}.map)
  target_link_libraries(${target} PRIVATE virtual_gpu)
  set(preload "${preload}$<TARGET_FILE:${target}>:" PARENT_SCOPE)
endfunction()

foreach(major IN LISTS cuda_majors)
  add_stand_in(cudart ${major} api/versioned_runtime.cpp)
  add_stand_in(cublas ${major} api/versioned_cublas.cpp)
  add_stand_in(cublasLt ${major} api/versioned_cublas_lt.cpp)
endforeach()
add_stand_in(nccl 2 api/versioned_nccl.cpp)
file(GENERATE OUTPUT preload.txt CONTENT "${preload}$<TARGET_FILE:virtual_gpu>\n")

enable_testing()
add_subdirectory(tests)
