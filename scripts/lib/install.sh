# shellcheck shell=bash
# Sourced by the scripts: installs what is missing, and says so. Nothing here reaches the network when all is present.

# shellcheck source=scripts/lib/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

venv=$cache/venv
cuda12=$cache/cuda12
build_packages=(
  g++ cmake ninja-build pkg-config ccache ca-certificates libdnnl-dev libhwy-dev libcli11-dev nlohmann-json3-dev
  libspdlog-dev catch2 libpcre2-dev libutf8proc-dev libcurl4-openssl-dev libssl-dev libzip-dev zlib1g-dev
  libarchive-dev libyaml-dev
)

# NVIDIA's installers do not put the toolkit on PATH.
have nvcc || PATH=$PATH:${CUDA_HOME:-/usr/local/cuda}/bin

as_root() { if ((EUID == 0)); then "$@"; else sudo "$@"; fi; }

# install_packages NAME...: Debian or Ubuntu packages.
install_packages() {
  if ! have apt-get; then
    say "This system has no apt, so I assume that it has its own counterparts of: $*"
    return
  fi
  local name missing=()
  for name in "$@"; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$name" 2>/dev/null) == installed* ]] || missing+=("$name")
  done
  ((${#missing[@]})) || return 0
  if ((EUID != 0)); then
    have sudo || die "ask an administrator to run: apt-get install ${missing[*]}"$'\n'"or build without root: scripts/build.sh --cuda 12"
  fi
  say "Installing with apt: ${missing[*]}"
  # One stale third-party source fails the update while the lists that matter arrive. A new VM holds the lock a while.
  as_root apt-get update -qq >&2 || say "apt-get update failed; trying with the lists at hand"
  as_root env DEBIAN_FRONTEND=noninteractive \
    apt-get install -y -qq --no-install-recommends -o DPkg::Lock::Timeout=300 "${missing[@]}" >&2
}

install_build_packages() { install_packages "${build_packages[@]}"; }

install_test_packages() {
  local for_virtual_gpu
  mapfile -t for_virtual_gpu < <(sed 's/#.*//' "$root/tests/virtual_gpu/apt-packages.txt" | xargs -rn 1)
  install_packages "${build_packages[@]}" openmpi-bin libopenmpi-dev patchelf "${for_virtual_gpu[@]}"
}

install_pip() {
  [[ ! -x $venv/bin/pip ]] || return 0
  python3 -c 'import ensurepip' 2>/dev/null || install_packages python3 python3-venv
  say "Creating a Python environment in $venv"
  python3 -m venv --clear "$venv"
}

# install_python NAME...: the packages of requirements/NAME.txt, into $venv.
install_python() {
  install_pip
  local name wanted
  for name in "$@"; do
    wanted=$root/requirements/$name.txt
    cmp -s "$wanted" "$venv/$name.txt" && continue
    say "Installing with pip into $venv: $(grep -o '^[a-z][^=]*' "$wanted" | uniq | xargs)"
    "$venv/bin/pip" install --quiet --requirement "$wanted" >&2
    cp "$wanted" "$venv/$name.txt"
  done
}

# install_conda WHAT FILE FOLDER: makes FOLDER hold what the environment FILE lists.
install_conda() {
  local what=$1 wanted=$root/$2 folder=$3
  cmp -s "$wanted" "$folder/environment.yml" && return
  local create
  if have micromamba; then
    create=(micromamba create --yes)
  elif have mamba; then
    create=(env CONDA_ALWAYS_YES=true MAMBA_ALWAYS_YES=true mamba env create)
  elif have conda; then
    create=(env CONDA_ALWAYS_YES=true conda env create)
  else
    die "installing $what needs micromamba, mamba or conda on PATH; see https://conda-forge.org/download/"
  fi
  say "Installing $what and the rest of $2 from conda-forge into $folder"
  rm -rf "$folder"
  "${create[@]}" --quiet --prefix "$folder" --file "$wanted" >&2
  cp "$wanted" "$folder/environment.yml"
}

# install_nccl MAJOR: NVIDIA's own package of NCCL for that CUDA, for a toolkit that has none. Prints its folder.
install_nccl() {
  local folder=$cache/nccl-cuda$1
  if [[ ! -e $folder/nvidia/nccl/include/nccl.h ]]; then
    install_pip
    say "Installing NCCL with pip into $folder"
    "$venv/bin/pip" install --quiet --upgrade --target "$folder" "nvidia-nccl-cu$1>=2.27,<3" >&2 || return
  fi
  echo "$folder/nvidia/nccl"
}

# install_arrow [PYTHON]: Apache Arrow's C++ libraries, out of Apache's own wheel, into the cache's arrow/, where CMake
# looks. They are the same in the wheel for any Python, so one is asked for that is known to exist.
install_arrow() {
  local wanted=$root/requirements/arrow.txt folder=$cache/arrow wheel=$cache/arrow/wheel library
  cmp -s "$wanted" "$folder/arrow.txt" && return
  (($#)) || install_pip || return
  say "Installing Apache Arrow with pip into $folder"
  rm -rf "$folder"
  "${1:-$venv/bin/python}" -m pip install --quiet --no-deps --no-compile --only-binary :all: --python-version 3.12 \
    --target "$wheel" --requirement "$wanted" >&2 || return
  mkdir "$folder/lib"
  for library in libarrow libparquet; do
    mv "$wheel/pyarrow/$library".so.* "$folder/lib/" || return
    ln -sr "$folder/lib/$library".so.* "$folder/lib/$library.so" || return
  done
  mv "$wheel/pyarrow/include" "$wheel"/pyarrow-*.dist-info/licenses "$folder/" || return
  rm -rf "$wheel"
  cp "$wanted" "$folder/arrow.txt"
}

install_cuda12() { install_conda "CUDA 12" environment.yml "$cuda12"; }

install_llama_cpp() { install_conda llama.cpp requirements/llama.cpp.yml "$cache/llama.cpp"; }
