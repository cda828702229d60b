# Apache Arrow is large, and Debian has no package of it. So it is linked into a module of its own, which the program
# loads on meeting a Parquet or Arrow file. scripts/build.sh puts Arrow in the cache folder.
if(NOT "$ENV{FINETUNE_CACHE}" STREQUAL "")
  set(own_arrow $ENV{FINETUNE_CACHE}/arrow)
elseif(NOT "$ENV{XDG_CACHE_HOME}" STREQUAL "")
  set(own_arrow $ENV{XDG_CACHE_HOME}/finetune/arrow)
else()
  set(own_arrow $ENV{HOME}/.cache/finetune/arrow)
endif()
set(roots ${ARROW_ROOT} ${own_arrow})
find_path(arrow_headers parquet/arrow/reader.h HINTS ${roots} PATH_SUFFIXES include NO_CACHE NO_CMAKE_PATH)
find_library(arrow_library arrow HINTS ${roots} PATH_SUFFIXES lib NO_CACHE NO_CMAKE_PATH)
find_library(parquet_library parquet HINTS ${roots} PATH_SUFFIXES lib NO_CACHE NO_CMAKE_PATH)
if(NOT arrow_headers OR NOT arrow_library OR NOT parquet_library)
  message(WARNING "Apache Arrow was not found, so this build reads no Parquet; run scripts/build.sh or set ARROW_ROOT")
  return()
endif()

add_library(finetune_arrow MODULE json_writer.cpp module.cpp)
set_target_properties(finetune_arrow PROPERTIES OUTPUT_NAME finetune-arrow UNITY_BUILD ${FINETUNE_UNITY})
target_include_directories(finetune_arrow PRIVATE ${PROJECT_SOURCE_DIR}/lib)
target_include_directories(finetune_arrow SYSTEM PRIVATE ${arrow_headers})
target_link_libraries(finetune_arrow PRIVATE ${parquet_library} ${arrow_library})
install(TARGETS finetune_arrow LIBRARY DESTINATION lib/finetune)

# The cache's copy needs only the C and C++ libraries, so it is installed too, and the cache folder may go.
cmake_path(IS_PREFIX own_arrow ${arrow_library} NORMALIZE is_own)
if(is_own)
  file(REAL_PATH ${arrow_library} arrow_file)
  file(REAL_PATH ${parquet_library} parquet_file)
  install(FILES ${arrow_file} ${parquet_file} DESTINATION lib/finetune)
  set_target_properties(finetune_arrow PROPERTIES
    INSTALL_RPATH "$ORIGIN;${CMAKE_INSTALL_RPATH}" INSTALL_RPATH_USE_LINK_PATH OFF)
endif()
