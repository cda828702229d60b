#!/usr/bin/env bash
# Brings build-virtual-gpu/ up to date. Silent when there is nothing to do; otherwise it logs to stderr.
#
# usage: tests/virtual_gpu/build.sh [TARGET...]
set -euo pipefail

source=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
build=$(cd "$source/../.." && pwd)/build-virtual-gpu
cache=${FINETUNE_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/finetune}
unset LD_PRELOAD CC CXX CFLAGS CXXFLAGS CPPFLAGS LDFLAGS # The stand-ins are built for the system, whoever calls.
exec >&2

install_packages() {
  command -v dpkg-query >/dev/null || return 0
  local package missing=() sudo=()
  while read -r package; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing+=("$package")
  done <"$source/apt-packages.txt"
  ((${#missing[@]})) || return 0
  ((EUID == 0)) || sudo=(sudo -n)
  echo "virtual GPU: installing ${missing[*]}"
  { "${sudo[@]}" apt-get update -qq && "${sudo[@]}" apt-get -o DPkg::Lock::Timeout=300 install -y -qq "${missing[@]}"; } ||
    echo "virtual GPU: could not install ${missing[*]}; trying without"
}

find_toolkits() {
  local nvcc
  for nvcc in "${CUDA_HOME:-/usr/local/cuda}/bin/nvcc" "$cache/cuda12/bin/nvcc" "$(command -v nvcc || true)"; do
    if [[ -x $nvcc ]]; then realpath "$nvcc"; fi
  done | awk '!seen[$0]++' | paste -sd ';'
}

mkdir -p "$build"
exec 9>"$build/lock"
flock 9

toolkits=${VIRTUAL_GPU_TOOLKITS:-$(find_toolkits)}
if [[ $(cat "$build/configured-for.txt" 2>/dev/null) != "$source $cache $toolkits" ]]; then
  install_packages
  rm -f "$build/CMakeCache.txt"
  cmake -S "$source" -B "$build" -G Ninja --log-level=WARNING -DVIRTUAL_GPU_TOOLKITS="$toolkits" \
    -DCUTLASS_PREFIX="$cache/cutlass" -DFINETUNE_CACHE="$cache" >/dev/null
  echo "$source $cache $toolkits" >"$build/configured-for.txt"
fi
if [[ $(ninja -C "$build" -n "$@") != *"no work to do"* ]]; then
  echo "virtual GPU: building"
  ninja -C "$build" --quiet -j "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}" "$@"
fi
