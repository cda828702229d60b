# The default has to be chosen before the language is enabled, or CMake caches one of its own.
if(NOT CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  execute_process(COMMAND ${CMAKE_CUDA_COMPILER} --version OUTPUT_VARIABLE nvcc_banner)
  if(nvcc_banner MATCHES "release 12\\.")
    set(CMAKE_CUDA_ARCHITECTURES 60 70 75 80 90)
  else()
    set(CMAKE_CUDA_ARCHITECTURES 75 80 90)
  endif()
endif()
enable_language(CUDA)
find_package(CUDAToolkit REQUIRED)
if(CUDAToolkit_VERSION VERSION_LESS 12)
  message(FATAL_ERROR "CUDA ${CUDAToolkit_VERSION} is too old; run scripts/build.sh --cuda 12, or set FINETUNE_CUDA=OFF")
endif()
# CMake learned in 3.25.2 that nvcc has C++20.
if(NOT CMAKE_CUDA20_STANDARD_COMPILE_OPTION)
  set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
endif()

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp *.cu)
# NCCL is not part of the toolkit. conda keeps it one folder further up, and scripts/build.sh sets NCCL_ROOT if it had to
# fetch one.
set(nccl_hints ${NCCL_ROOT} ${CUDAToolkit_BIN_DIR}/..)
find_path(NCCL_INCLUDE_DIR nccl.h HINTS ${nccl_hints} ${CUDAToolkit_INCLUDE_DIRS} PATH_SUFFIXES include)
add_library(finetune_cuda MODULE ${sources})
if(NCCL_INCLUDE_DIR)
  set_source_files_properties(runtime/nccl_communicator.cpp PROPERTIES COMPILE_OPTIONS -idirafter${NCCL_INCLUDE_DIR})
else()
  message(WARNING "There is no nccl.h, so this build will use only one GPU; set NCCL_ROOT, or use scripts/build.sh")
endif()
target_include_directories(finetune_cuda PRIVATE ${PROJECT_SOURCE_DIR}/kernels)
target_link_libraries(finetune_cuda PRIVATE finetune_core CUDA::cudart ${CMAKE_DL_LIBS})
target_link_options(finetune_cuda PRIVATE
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map LINKER:--no-undefined LINKER:--as-needed)

# Spills and local memory are warnings, so that no architecture gets a slow kernel unnoticed.
set(nvcc_options -no-compress -Wno-deprecated-gpu-targets -Xcompiler=-Wall,-Wextra,-Wno-missing-field-initializers
  -Xptxas=--warn-on-spills,--warn-on-local-memory-usage)
if(FINETUNE_WERROR)
  list(APPEND nvcc_options --Werror=all-warnings)
endif()
target_compile_options(finetune_cuda PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:${nvcc_options}>")

# cuBLAS and NCCL are opened at run time, through this module's run path.
set(library_folders ${CUDAToolkit_LIBRARY_DIR})
find_library(NCCL_LIBRARY NAMES libnccl.so.2 HINTS ${CUDAToolkit_LIBRARY_DIR} ${nccl_hints} PATH_SUFFIXES lib)
if(NCCL_LIBRARY)
  get_filename_component(nccl_folder ${NCCL_LIBRARY} DIRECTORY)
  list(APPEND library_folders ${nccl_folder})
endif()

set_target_properties(finetune_cuda PROPERTIES
  OUTPUT_NAME finetune-cuda
  CUDA_STANDARD 20
  CUDA_EXTENSIONS OFF
  CUDA_RUNTIME_LIBRARY Shared
  LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map
  BUILD_WITH_INSTALL_RPATH ON
  INSTALL_RPATH "$ORIGIN;${library_folders}")
install(TARGETS finetune_cuda LIBRARY DESTINATION lib/finetune)
