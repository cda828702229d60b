# One test program for each toolkit. CMake's CUDA language allows only one compiler, so nvcc is called directly.
set(script ${PROJECT_SOURCE_DIR}/../../scripts/virtual-gpu.sh)
set(CUTLASS_PREFIX "" CACHE PATH "Where run-tests.sh --full installs CUTLASS")

# compile(SOURCE ARCHITECTURES... [OPTIONS ...]) adds an object to `objects`. Machine code is made too, so that ptxas
# vouches for the hand-written PTX. The PTX stays compressed, as most programs have it.
function(compile source)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" OPTIONS)
  string(JOIN _ object ${source} ${major} ${arg_UNPARSED_ARGUMENTS})
  set(object ${CMAKE_CURRENT_BINARY_DIR}/${object}.o)
  foreach(sm IN LISTS arg_UNPARSED_ARGUMENTS)
    list(APPEND arg_OPTIONS -gencode=arch=compute_${sm},code=compute_${sm})
    if(source MATCHES "opcodes|matrix")
      list(APPEND arg_OPTIONS -gencode=arch=compute_${sm},code=sm_${sm})
    endif()
  endforeach()
  add_custom_command(OUTPUT ${object} DEPENDS ${source}.cu DEPFILE ${object}.d VERBATIM
                     COMMAND ${CMAKE_CXX_COMPILER_LAUNCHER} ${nvcc} -std=c++20 -Werror=all-warnings
                             -Xcompiler=-Wall,-Wextra ${arg_OPTIONS} -MD -MF ${object}.d
                             -c ${CMAKE_CURRENT_SOURCE_DIR}/${source}.cu -o ${object})
  set(objects ${objects} ${object} PARENT_SCOPE)
endfunction()

function(link name)
  add_custom_command(OUTPUT ${name} DEPENDS ${objects} VERBATIM
                     COMMAND ${nvcc} -cudart shared ${objects} -lcublas -lcublasLt -ldl -o ${name})
  add_custom_target(${name}_program DEPENDS ${name})
  add_dependencies(${label}_tests ${name}_program)
  set(program ${CMAKE_CURRENT_BINARY_DIR}/${name} PARENT_SCOPE)
  set(objects "" PARENT_SCOPE)
endfunction()

# ends(CASE STATUS PATTERN [OPTION...]) runs a case of `program` with the script's options.
function(ends case status pattern)
  string(JOIN " " name cuda${major} ${case} ${ARGN})
  add_test(NAME ${name} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/expect.sh ${status} "${pattern}"
                                ${script} ${ARGN} -- ${launcher} ${program} ${case})
  set_tests_properties(${name} PROPERTIES LABELS ${label} TIMEOUT 90)
endfunction()

function(passes case)
  ends(${case} 0 "^$" ${ARGN})
endfunction()

function(faults case pattern)
  ends(${case} 70 "virtual GPU: ${pattern}" ${ARGN})
endfunction()

add_custom_target(quick_tests)
add_custom_target(full_tests)
add_dependencies(full_tests quick_tests)

foreach(major IN LISTS cuda_majors)
  set(nvcc ${nvcc_${major}} -ccbin ${CMAKE_CXX_COMPILER} -Wno-deprecated-gpu-targets)
  set(label full)
  if(major EQUAL first_major)
    set(label quick)
  endif()
  set(oldest 75)
  set(oldest_card T4)
  if(major EQUAL 12)
    set(oldest 60)
    set(oldest_card P100)
  endif()

  foreach(source main runtime streams cublas kernel_faults)
    compile(${source} ${oldest})
  endforeach()
  foreach(source opcodes_integer opcodes_float opcodes_threads matrix counters)
    compile(${source} 80)
  endforeach()
  compile(nvidia_code ${oldest} 80)
  compile(nccl ${oldest} OPTIONS -Xcompiler=-idirafter${nccl_headers})
  link(cases_${major})
  include(cases.cmake)

  if(major EQUAL first_major)
    compile(unknown_call ${oldest})
    link(unknown_call)
    ends(unknown_call 127 "undefined symbol: cudaGraphCreate")

    set(label full)
    compile(main ${oldest} 80)
    foreach(sm 75 80)
      compile(cutlass ${sm} OPTIONS -isystem ${CUTLASS_PREFIX}/include --expt-relaxed-constexpr -w)
    endforeach()
    link(cutlass_cases)
    passes(cutlass_sm75 --gpus T4)
    passes(cutlass_sm80 --gpus A100)
  endif()
endforeach()
