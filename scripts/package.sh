#!/usr/bin/env bash
# Builds the program, packs it with its libraries into an archive in dist/, and prints the archive's path.
# The archive runs from wherever it is unpacked, with no compiler and no Python. See docs/install.md.
#
# usage: scripts/package.sh [--cuda 12 | --build DIR] [--gpu-libraries] [--output DIR]
#
#   --cuda 12        pack the CUDA 12 build, which also serves Pascal, Volta and older drivers
#   --build DIR      build nothing, and pack what this build folder holds
#   --gpu-libraries  add cuBLAS and NCCL, for a host that has only the NVIDIA driver
#   --output DIR     put the archive there instead
set -euo pipefail
# shellcheck source=scripts/lib/install.sh
source "$(dirname "$0")/lib/install.sh"
# shellcheck source=scripts/lib/libraries.sh
source "$root/scripts/lib/libraries.sh"
# shellcheck source=scripts/lib/licences.sh
source "$root/scripts/lib/licences.sh"

build='' output=$root/dist toolkit=() gpu_libraries=false
while (($#)); do
  case $1 in
    --cuda)
      [[ ${2:-} == 12 ]] || die "--cuda takes 12; without it the toolkit on PATH is used"
      toolkit=(--cuda 12)
      shift
      ;;
    --build | --output)
      [[ -n ${2:-} ]] || die "$1 needs a folder"
      printf -v "${1#--}" %s "$(realpath -m "$2")"
      shift
      ;;
    --gpu-libraries) gpu_libraries=true ;;
    -h | --help) usage && exit ;;
    *) die "unknown argument $1; see --help" ;;
  esac
  shift
done
[[ -z $build || ${#toolkit[@]} == 0 ]] || die "--build packs a folder as it is, so leave out --cuda"

cached() { sed -n "s/^$1:[A-Z]*=//p" "$build/CMakeCache.txt"; }

# run_time_library NAME: a line of "NAME PATH" for the library that the build's CUDA module would open by that name.
run_time_library() {
  local folders folder
  IFS=: read -ra folders < <(patchelf --print-rpath "$build/libfinetune-cuda.so")
  for folder in "${folders[@]}"; do
    if [[ -e $folder/$1 ]]; then echo "$1 $folder/$1" && return; fi
  done
  die "$1 is not where this build was made to find it; install it and build again, or leave out --gpu-libraries"
}

# The MPI library stays out, because it has to be that of the host's mpirun or srun.
list_libraries() {
  local files=("$build/finetune") name
  [[ -z $cuda ]] || files+=("$build/libfinetune-cuda.so")
  [[ ! -e $build/libfinetune-arrow.so ]] || files+=("$build/libfinetune-arrow.so")
  libraries_to_bundle "${files[@]}" || die "$build/finetune does not run on this machine; build it again"
  $gpu_libraries || return 0
  for name in "libcublas.so.$cuda" "libcublasLt.so.$cuda" libnccl.so.2; do run_time_library "$name"; done
}

# These are headers, compiled into the program.
list_compiled_in() {
  echo "CLI11 $(cached CLI11_DIR)/CLI11Config.cmake"
  echo "nlohmann_json $(cached nlohmann_json_DIR)/nlohmann_jsonConfig.cmake"
}

# The program's RPATH covers the libraries of its libraries, so they stay unmodified, and it comes before whatever
# LD_LIBRARY_PATH offers. CUDA's and MPI's modules get a RUNPATH, which comes after, so that users can choose those.
# shellcheck disable=SC2016
make_relocatable() {
  patchelf --force-rpath --set-rpath '$ORIGIN/../lib/finetune' "$1/bin/finetune"
  local module=$1/lib/finetune/libfinetune
  [[ ! -e $module-mpi.so ]] || patchelf --set-rpath '$ORIGIN' "$module-mpi.so"
  [[ ! -e $module-arrow.so ]] || patchelf --force-rpath --set-rpath '$ORIGIN' "$module-arrow.so"
  [[ -z $cuda ]] || patchelf --set-rpath "\$ORIGIN:/usr/local/cuda-$cuda/lib64:/usr/local/cuda/lib64" "$module-cuda.so"
}

have patchelf || install_packages patchelf
have patchelf || die "install patchelf, which the system's packages, conda-forge and PyPI all have"
if [[ -z $build ]]; then
  program=$("$root/scripts/build.sh" "${toolkit[@]}")
  build=${program%/*}
fi
[[ -x $build/finetune && -f $build/CMakeCache.txt ]] || die "$build holds no built program; run scripts/build.sh"
version=$("$build/finetune" --version) || die "$build/finetune does not run on this machine; build it again"
cuda=$(sed -n 's/^CUDA: \([0-9]\+\)\..*/\1/p' <<<"$version")
if $gpu_libraries && [[ -z $cuda ]]; then die "this build has no CUDA back end, so leave out --gpu-libraries"; fi
kind=${cuda:+cuda$cuda}
if $gpu_libraries; then kind+=-full; fi
name=finetune-$(sed -n 's/^finetune //p' <<<"$version")-linux-$(uname -m)-${kind:-cpu}

mkdir -p "$output" || die "choose another folder with --output"
work=$(mktemp -d "$output/.partial.XXXXXX") || die "choose another folder with --output"
trap 'rm -rf "$work"' EXIT
tree=$work/$name

say "Packing $build"
libraries=$(list_libraries)
DESTDIR='' "$(cached CMAKE_COMMAND)" --install "$build" --prefix "$tree" --strip >/dev/null
mkdir -p "$tree/lib/finetune"
copy_libraries "$tree/lib/finetune" <<<"$libraries"
make_relocatable "$tree"
{ echo "$libraries" && list_compiled_in; } | gather_licences "$tree/share/doc/finetune/licences"
host=$(host_needed "$tree/bin/finetune" "$tree"/lib/finetune/*)
cat >"$tree/README.txt" <<END
$version

Run bin/finetune --help. This folder may be moved, and bin/finetune may be linked into a folder on PATH.
It needs Linux on $host. share/doc/finetune/install.md says what a GPU needs besides.
share/doc/finetune/licences/ has the licences of the libraries in lib/finetune/.
END

tar -C "$work" --owner=0 --group=0 --numeric-owner --mode=u+w,go=u-w --sort=name -czf "$work/archive" "$name"
mv -f "$work/archive" "$output/$name.tar.gz"
say "$(du -m "$output/$name.tar.gz" | cut -f 1) MiB, for Linux on $host"
echo "$output/$name.tar.gz"
