#!/usr/bin/env bash
# Installs what is missing, builds the program and prints its path.
#
# usage: scripts/build.sh [--cuda 12] [--this-machine] [--tests] [--target NAME]... [-- CMAKE_OPTION...]
#
#   (no option)     build/finetune, with CUDA for every supported card when nvcc is found
#   --cuda 12       build-cuda12/finetune, from environment.yml: for Pascal and Volta, and needs no root.
#                   Chosen unasked when such a card sits beside a CUDA 13 toolkit.
#   --this-machine  compile CUDA only for the cards present, and none when there is no card
#   --tests         build the test programs too
#   --target NAME   build only this CMake target
#
# FINETUNE_WERROR=ON makes warnings errors. CMAKE_BUILD_PARALLEL_LEVEL limits the number of compilers.
set -euo pipefail
# shellcheck source=scripts/lib/install.sh
source "$(dirname "$0")/lib/install.sh"

preset=default this_machine=false tests=OFF targets=()
while (($#)); do
  case $1 in
    --cuda)
      [[ ${2:-} == 12 ]] || die "--cuda takes 12; without it the toolkit on PATH is used"
      preset=cuda12
      shift
      ;;
    --this-machine) this_machine=true ;;
    --tests) tests=ON ;;
    --target)
      targets+=(--target "${2:?--target needs a name}")
      shift
      ;;
    --) shift && break ;;
    -h | --help) usage && exit ;;
    *) die "unknown argument $1; see --help" ;;
  esac
  shift
done

# The compute capabilities of the cards present, such as 75, one a line and oldest first.
cards_present() {
  { nvidia-smi --query-gpu=compute_cap --format=csv,noheader 2>/dev/null || true; } |
    sed -n 's/^\([0-9]\+\)\.\([0-9]\)$/\1\2/p' | sort -nu
}

toolkit_major() { "${CUDACXX:-nvcc}" --version 2>/dev/null | sed -n 's/.*release \([0-9]\+\)\..*/\1/p' || true; }

# What activating the conda environment would do for the compilers, without needing any one tool's way to do it.
enter_cuda12() {
  local tools
  tools=$cuda12/bin/$(uname -m)-conda-linux-gnu
  export CONDA_PREFIX=$cuda12 PATH=$cuda12/bin:$PATH
  export CC=$tools-gcc CXX=$tools-g++ CUDAHOSTCXX=$tools-g++ CUDACXX=$cuda12/bin/nvcc
  unset CUDA_HOME CUDA_PATH
}

mapfile -t cards < <(cards_present)
toolkit=$(toolkit_major)
if [[ $preset == default ]] && ((${#cards[@]})); then
  if [[ -z $toolkit ]]; then
    say "There is a card but no CUDA toolkit, so this build is for the CPU. scripts/build.sh --cuda 12 brings one."
  elif ((cards[0] < 75 && toolkit >= 13)); then
    say "CUDA $toolkit cannot target this machine's sm_${cards[0]} card, so building with CUDA 12"
    preset=cuda12
  fi
fi

if [[ $preset == cuda12 ]]; then
  install_cuda12
  enter_cuda12
  folder=$root/build-cuda12 python=("$cuda12/bin/python")
else
  install_build_packages
  folder=$root/build python=()
fi
# In a subshell, because a machine with neither Python nor root can still build the rest.
(install_arrow "${python[@]}") || say "Apache Arrow could not be installed, so this build will read no Parquet"

# Every choice is made afresh, so that what an earlier build left in CMake's cache never narrows this one.
options=(-DFINETUNE_TESTS="$tests" -DFINETUNE_WERROR="${FINETUNE_WERROR:-OFF}" -UCMAKE_CUDA_ARCHITECTURES)
if grep -qs '^CMAKE_CUDA_COMPILER:.*NOTFOUND' "$folder/CMakeCache.txt"; then options+=(-UCMAKE_CUDA_COMPILER); fi
if $this_machine && ((${#cards[@]})); then
  options+=(-DCMAKE_CUDA_ARCHITECTURES="$(IFS=';' && echo "${cards[*]}")")
elif $this_machine && [[ $preset == default ]]; then
  options+=(-DFINETUNE_CUDA=OFF)
fi

has_nccl() { "${CUDACXX:-nvcc}" -E -x c++ - <<<'#include <nccl.h>' &>/dev/null; }
may_use_several_cards() { ! $this_machine || (($(nvidia-smi --list-gpus 2>/dev/null | wc -l) > 1)); }
if [[ $preset == default && -n $toolkit ]] && may_use_several_cards && ! has_nccl; then
  if nccl=$(install_nccl "$toolkit"); then
    options+=(-DNCCL_ROOT="$nccl")
  else
    say "NCCL could not be installed, so this build will use only one GPU"
  fi
fi

cd "$root"
say "Building in $folder"
cmake --preset "$preset" --log-level=WARNING --no-warn-unused-cli "${options[@]}" "$@" >&2
cmake --build "$folder" --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}" "${targets[@]}" >&2
echo "$folder/finetune"
