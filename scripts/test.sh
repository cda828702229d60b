#!/usr/bin/env bash
# Installs what is missing, builds, and runs the tests. Needs no GPU and no hub: CUDA code runs on the virtual GPU.
#
# usage: scripts/test.sh [--full]
#
#   --full  also compare live with PyTorch, llama.cpp and real hub models, build and test with CUDA 12 for the P100,
#           and repeat the CPU tests under the address and undefined-behaviour sanitizers.
#           Needs micromamba, mamba or conda, Python 3.11 or newer, and about 10 GB in the cache folder.
set -euo pipefail
# shellcheck source=scripts/lib/install.sh
source "$(dirname "$0")/lib/install.sh"
cd "$root"

full=()
case $* in
  '') ;;
  --full) full=(--full) ;;
  -h | --help) usage && exit ;;
  *) die "unknown arguments $*; see --help" ;;
esac

install_test_packages
install_python test ${full:+reference}
((${#full[@]} == 0)) || install_llama_cpp

step "Build" scripts/build.sh --tests >/dev/null
if ((${#full[@]})); then
  step "Build with CUDA 12" scripts/build.sh --cuda 12 --tests --target finetune --target finetune_cuda \
    --target operations_tests >/dev/null
fi

step "C++ tests" ctest --preset default
if [[ -e build/libfinetune-cuda.so ]]; then
  step "Tests of the virtual GPU" tests/virtual_gpu/run-tests.sh "${full[@]}"
else
  say "No CUDA toolkit was found, so the tests that need one are skipped"
fi
pytest=("$venv/bin/pytest" --quiet --numprocesses auto --maxprocesses 4 --dist worksteal)
step "Tests of the program" "${pytest[@]}" "${full[@]}"
((${#full[@]})) || exit 0

cmake --preset debug --log-level=WARNING >/dev/null
step "Build with sanitizers" cmake --build --preset debug --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}" >&2
# Their own status of 1 would pass for an expected failure.
export ASAN_OPTIONS=exitcode=86 UBSAN_OPTIONS=exitcode=86:print_stacktrace=1 FINETUNE_BUILD=$root/build-debug
step "C++ tests with sanitizers" ctest --preset debug --parallel "$(nproc)"
step "Tests of the program with sanitizers" "${pytest[@]}" -rfE --ignore tests/scripts
