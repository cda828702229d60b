# Only scripts/fuzz.sh builds these, with clang. Every build declares them, so that the linter has their commands.
add_library(fuzz_harness OBJECT EXCLUDE_FROM_ALL harness.cpp)
target_link_libraries(fuzz_harness PUBLIC finetune_core)
target_link_options(fuzz_harness INTERFACE -fsanitize=fuzzer)
target_compile_definitions(fuzz_harness PUBLIC FINETUNE_FIXTURES="${PROJECT_SOURCE_DIR}/tests/fixtures")

# Makes the program fuzz_<name> from <name>.cpp, linked with the remaining arguments. scripts/fuzz.sh reads these lines.
function(finetune_fuzzer name)
  add_executable(fuzz_${name} EXCLUDE_FROM_ALL ${name}.cpp)
  target_link_libraries(fuzz_${name} PRIVATE fuzz_harness ${ARGN})
endfunction()

finetune_fuzzer(safetensors finetune_model)
finetune_fuzzer(pytorch finetune_model)
finetune_fuzzer(hub finetune_hub)
finetune_fuzzer(tokenizer finetune_tokenizer)
finetune_fuzzer(template finetune_chat)
finetune_fuzzer(data finetune_data ZLIB::ZLIB)
finetune_fuzzer(unpacking finetune_data)
finetune_fuzzer(checkpoint finetune_run)
finetune_fuzzer(objectives finetune_run)

if(TARGET finetune_arrow)
  add_dependencies(fuzz_unpacking finetune_arrow)
endif()
