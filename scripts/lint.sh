#!/usr/bin/env bash
# Installs and runs the linters: clang-format, clang-tidy, shellcheck, ruff and mypy. Also checks that
# includes point one way and that no folder is too large. Changes no file.
#
# usage: scripts/lint.sh [PATH...]
#
#   PATH  check only these files and folders
set -euo pipefail
# shellcheck source=scripts/lib/install.sh
source "$(dirname "$0")/lib/install.sh"
case ${1:-} in
  -h | --help) usage && exit ;;
  -*) die "unknown option $1; see --help" ;;
esac
scope=()
for path in "$@"; do scope+=("$(realpath -e "$path")"); done
cd "$root"

# Both tools change their verdicts from one version to the next.
install_test_packages
install_packages git clang-format-14 clang-tidy-14 libomp-14-dev shellcheck
install_python test lint

# on_files PATTERN COMMAND...: runs the command on the files, tracked or new, whose paths match the Perl pattern.
failed=()
on_files() {
  local pattern=$1 path files=()
  shift
  while IFS= read -r -d '' path; do
    if [[ -e $path ]]; then files+=("$path"); fi
  done < <(git ls-files -z --cached --others --exclude-standard -- "${scope[@]}" | grep -zP "$pattern")
  ((${#files[@]})) || return 0
  "$@" "${files[@]}" || failed+=("${1##*/}")
}

clang_tidy() {
  # Only the compile commands are needed, so this folder is configured and never built.
  cmake --preset default -B build-lint --log-level=WARNING --no-warn-unused-cli >/dev/null || return
  local databases=(--database build-lint)
  if have nvcc; then
    tests/virtual_gpu/build.sh || return
    databases+=(--database build-virtual-gpu)
  fi
  "$venv/bin/python" scripts/lib/clang_tidy.py --tool clang-tidy-14 --cache "$cache/clang-tidy" "${databases[@]}" "$@"
}

check_layout() { "$venv/bin/python" scripts/lib/check_layout.py || failed+=(check_layout); }

step "layers and folders" check_layout
step clang-format on_files '\.(cpp|hpp|h|cu|cuh)$' clang-format-14 --dry-run --Werror
step shellcheck on_files '\.sh$|^\.ci/run$' shellcheck --external-sources
step "ruff check" on_files '\.py$' "$venv/bin/ruff" check --quiet
step "ruff format" on_files '\.py$' "$venv/bin/ruff" format --quiet --diff
step mypy on_files '^(?!tests/).*\.py$' "$venv/bin/mypy"
step clang-tidy on_files '\.cpp$' clang_tidy

if ((${#failed[@]})); then
  say "Findings from: ${failed[*]}"
  exit 1
fi
