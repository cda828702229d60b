cmake_minimum_required(VERSION 3.22)
project(finetune VERSION 0.1.0 LANGUAGES C CXX)

set(FINETUNE_CUDA AUTO CACHE STRING "Build the CUDA back end: AUTO (when nvcc is found), ON or OFF")
option(FINETUNE_TESTS "Build the tests" ON)
option(FINETUNE_UNITY "Compile each layer as one unit, which is several times quicker from scratch" ON)
option(FINETUNE_WERROR "Treat compiler warnings as errors" OFF)

include(cmake/Compiler.cmake)
include(cmake/Dependencies.cmake)
include(cmake/Install.cmake)
include(cmake/Layer.cmake)

# In the order that includes point, from the bottom up.
add_subdirectory(lib/core)
add_subdirectory(lib/backend)
add_subdirectory(kernels/cpu)
if(CMAKE_CUDA_COMPILER AND NOT FINETUNE_CUDA STREQUAL "OFF")
  add_subdirectory(kernels/cuda)
endif()
foreach(layer devices formats hub unicode tokenizer chat data model generate report train plan checkpoint run export)
  add_subdirectory(lib/${layer})
endforeach()
add_subdirectory(apps/finetune)

if(FINETUNE_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
