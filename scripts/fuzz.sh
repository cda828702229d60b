#!/usr/bin/env bash
# Builds the libFuzzer targets of tests/fuzz with the address and undefined-behaviour sanitizers, and runs them in turn.
#
# usage: scripts/fuzz.sh [--seconds N] [TARGET...]
#
#   --seconds N  CPU time for each target (default 600); 0 only builds
#   TARGET       the name of a file in tests/fuzz, such as data (default: all)
#
# The corpus, the log and any failing input stay in build-fuzz/runs/TARGET. To repeat a failure, give its file to
# build-fuzz/fuzz_TARGET.
set -euo pipefail
# shellcheck source=scripts/lib/install.sh
source "$(dirname "$0")/lib/install.sh"
cd "$root"

mapfile -t known < <(sed -n 's/^finetune_fuzzer(\([a-z_]*\).*/\1/p' tests/fuzz/CMakeLists.txt)
seconds=600
targets=()
while (($#)); do
  case $1 in
    -h | --help) usage && exit ;;
    --seconds)
      [[ ${2:-} =~ ^[0-9]+$ ]] || die "--seconds needs a whole number"
      seconds=$((10#$2))
      shift
      ;;
    *)
      [[ " ${known[*]} " == *" $1 "* ]] || die "$1 is no option and no target; the targets are ${known[*]}"
      targets+=("$1")
      ;;
  esac
  shift
done
((${#targets[@]})) || targets=("${known[@]}")

install_build_packages
install_packages clang-14 libclang-rt-14-dev libomp-14-dev llvm-14
# shellcheck disable=SC2119  # its argument is optional
install_arrow
sanitize='-fsanitize=fuzzer-no-link,address,undefined -fno-sanitize-recover=undefined'
cmake --preset default -B build-fuzz --log-level=WARNING --no-warn-unused-cli -DFINETUNE_CUDA=OFF -DFINETUNE_MPI=OFF \
  -DFINETUNE_ARROW=ON -DCMAKE_C_COMPILER=clang-14 -DCMAKE_CXX_COMPILER=clang++-14 -DCMAKE_BUILD_TYPE=None \
  -DCMAKE_CXX_FLAGS="-O1 -gline-tables-only -D_GLIBCXX_ASSERTIONS $sanitize" >/dev/null
step Build cmake --build build-fuzz --target "${targets[@]/#/fuzz_}" >&2
((seconds)) || exit 0

failed=()
for target in "${targets[@]}"; do
  folder=build-fuzz/runs/$target
  mkdir -p "$folder/corpus"
  # The harness keeps the time limits.
  if (cd "$folder" && FUZZ_CORPUS=corpus FUZZ_CPU_SECONDS=$seconds "../../fuzz_$target" corpus -timeout=0 \
    -report_slow_units=3600 -max_len=32768 -print_final_stats=1 2>log); then
    echo "$target: clean after $(sed -n 's/^stat::number_of_executed_units: *//p' "$folder/log") inputs in $seconds s"
  else
    tail -n 60 "$folder/log" >&2
    failed+=("$target")
  fi
done
if ((${#failed[@]})); then
  say "Findings from: ${failed[*]}"
  exit 1
fi
