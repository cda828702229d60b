# shellcheck shell=bash
# Sourced by gpu-check.sh: packs the programs with their libraries for a host that has none of them, and unpacks them.

# shellcheck source=scripts/lib/install.sh
source "$(dirname "${BASH_SOURCE[0]}")/install.sh"
# shellcheck source=scripts/lib/libraries.sh
source "$root/scripts/lib/libraries.sh"

bundled_programs=(finetune operations_tests libfinetune-cuda.so)

is_bundle() { [[ -f $root/programs.tar.gz ]]; }

source_version() {
  if is_bundle; then
    cat "$root/version.txt"
  else
    git -C "$root" describe --always --dirty 2>/dev/null || echo unknown
  fi
}

# stage_tests FOLDER: the pytest suite, with pytest itself, which is pure Python, since the host may have no network.
stage_tests() {
  mkdir -p "$1/python"
  tar -C "$root" -c --exclude=__pycache__ --exclude=tests/{fuzz,virtual_gpu} --exclude='*.[ch]pp' \
    tests configs pyproject.toml | tar -C "$1" -x
  install_python test
  tar -C "$("$venv/bin/python" -c 'import site; print(site.getsitepackages()[0])')" -c --exclude=__pycache__ \
    pytest _pytest py.py pluggy iniconfig packaging pygments | tar -C "$1/python" -x
}

# run_pytest BUILD ARGUMENT...
run_pytest() (
  export FINETUNE_BUILD=$1
  shift
  if is_bundle; then
    python3 -c 'import sys, numpy; assert sys.version_info >= (3, 11)' 2>/dev/null ||
      die "the tests need python3, 3.11 or newer, with numpy"
    cd "$FINETUNE_BUILD/suite" || exit
    PYTHONPATH=$PWD/python${PYTHONPATH:+:$PYTHONPATH} PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 \
      python3 -m pytest --quiet --device cuda "$@"
  else
    install_python test
    cd "$root" && "$venv/bin/pytest" --quiet --device cuda "$@"
  fi
)

# make_bundle BUILD FOLDER SCRATCH
make_bundle() {
  local build=$1 folder=$2 staged=$3 libraries name
  [[ ! -e $folder || -f $folder/programs.tar.gz || -z $(ls -A "$folder") ]] || die "$folder is in use; name a new one"
  mkdir -p "$staged/files" "$folder/scripts/lib" "$folder/benchmarks/rivals"
  libraries=$(libraries_to_bundle "${bundled_programs[@]/#/$build/}") || die "the programs do not run on this machine"
  copy_libraries "$staged/files" <<<"$libraries"
  for name in "${bundled_programs[@]}"; do strip -o "$staged/files/$name" "$build/$name"; done

  # Only our programs get our libraries: the host's Python and shell tools keep their own.
  ln -s files/libfinetune-cuda.so "$staged/"
  for name in finetune operations_tests; do
    cat >"$staged/$name" <<'END'
#!/bin/sh
files=${0%/*}/files
export LD_LIBRARY_PATH="$files${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}:${CUDA_HOME:-/usr/local/cuda}/lib64"
exec "$files/${0##*/}" "$@"
END
    chmod +x "$staged/$name"
  done
  stage_tests "$staged/suite"
  tar -C "$staged" --owner=0 --group=0 -czf "$folder/programs.tar.gz" .

  cp "$root/scripts/gpu-check.sh" "$folder/scripts/"
  cp "$root"/scripts/lib/{common,gpu_bundle,gpu_runs,install,libraries}.sh "$folder/scripts/lib/"
  cp "$root"/benchmarks/*.py "$folder/benchmarks/"
  cp "$root"/benchmarks/rivals/*.py "$folder/benchmarks/rivals/"
  source_version >"$folder/version.txt"
  say "$(du -sm "$folder" | cut -f 1) MiB, for $(host_needed "$staged"/files/*). On the host, run:"
  echo "$folder/scripts/gpu-check.sh"
}

unpack_bundle() {
  mkdir "$1"
  tar -C "$1" -xzf "$root/programs.tar.gz"
}
