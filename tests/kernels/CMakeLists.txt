finetune_tests(operations . finetune_cpu finetune_backend)
# These two hold the loops over every element.
set_source_files_properties(bench.cpp estimate.cpp PROPERTIES COMPILE_OPTIONS -O1)
if(TARGET finetune_cuda)
  add_dependencies(operations_tests finetune_cuda)
endif()

# benchmarks/kernel_counts.py builds and runs these.
add_executable(run_operation EXCLUDE_FROM_ALL counted/run_operation.cpp)
target_link_libraries(run_operation PRIVATE finetune_backend)
add_executable(run_blocks EXCLUDE_FROM_ALL counted/run_blocks.cpp)
target_link_libraries(run_blocks PRIVATE finetune_train)
