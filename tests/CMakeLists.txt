add_subdirectory(fuzz)

find_package(Catch2 REQUIRED)

# Catch2 v2 is a header whose main() is compiled once here; v3 brings its own library.
add_library(finetune_test_support STATIC support/main.cpp)
target_include_directories(finetune_test_support PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(finetune_test_support PUBLIC Catch2::Catch2 finetune_core)
# Tests spend their time in the product's libraries, so they compile unoptimised, which is several times quicker.
add_compile_options(-O0)
set_source_files_properties(support/main.cpp PROPERTIES COMPILE_OPTIONS -O0)

# Makes the program <name>_tests from the C++ sources in `folders`, linked with the remaining arguments.
function(finetune_tests name folders)
  list(TRANSFORM folders APPEND /*.cpp)
  file(GLOB sources CONFIGURE_DEPENDS ${folders})
  add_executable(${name}_tests ${sources})
  set_target_properties(${name}_tests PROPERTIES UNITY_BUILD ${FINETUNE_UNITY} UNITY_BUILD_BATCH_SIZE 0)
  target_link_libraries(${name}_tests PRIVATE finetune_test_support ${ARGN})
  target_compile_definitions(${name}_tests PRIVATE FINETUNE_FIXTURES="${PROJECT_SOURCE_DIR}/tests/fixtures")
  add_test(NAME ${name} COMMAND ${name}_tests)
endfunction()

finetune_tests(formats "formats;tokenizer;chat" finetune_model Threads::Threads)
finetune_tests(unit "core;backend;data;generate;report;train" finetune_run finetune_cpu)
add_subdirectory(kernels)
