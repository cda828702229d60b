# Makes the static library finetune_<name> from the sources under this folder. The rest goes to target_link_libraries.
function(finetune_layer name)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
  # MPI and Arrow are modules of their own.
  list(FILTER sources EXCLUDE REGEX "/(devices/mpi|readers/arrow)/[^/]+$")
  add_library(finetune_${name} STATIC ${sources})
  set_target_properties(finetune_${name} PROPERTIES UNITY_BUILD ${FINETUNE_UNITY} UNITY_BUILD_BATCH_SIZE 0)
  target_include_directories(finetune_${name} PUBLIC ${PROJECT_SOURCE_DIR}/lib ${PROJECT_SOURCE_DIR}/kernels)
  target_link_libraries(finetune_${name} ${ARGN})
endfunction()
