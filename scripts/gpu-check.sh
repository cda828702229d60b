#!/usr/bin/env bash
# Checks the CUDA back end on this host's cards, with no network and in under 8 minutes, and writes one report.
# See docs/gpu-check.md.
#
# usage: scripts/gpu-check.sh [--build DIR] [--report FILE] [--small]
#        scripts/gpu-check.sh [--build DIR] --bundle DIR
#        scripts/gpu-check.sh [--build DIR] --pytest [ARGUMENT...]
#        scripts/gpu-check.sh [--build DIR] --speed [ARGUMENT...]
#
#   --build DIR    what scripts/build.sh --tests built (default: build, or else build-cuda12)
#   --report FILE  default: gpu-check.txt
#   --small        tiny models and no benchmark, for the virtual GPU
#   --bundle DIR   run nothing, but make a folder whose copy of this script needs only the driver and the CUDA libraries
#   --pytest       run instead the tests of the program that use cards. In a bundle this needs python3 with numpy
#   --speed        run instead benchmarks/speed.py --device cuda, which needs python3 with PyTorch, transformers and PEFT
#
# The exit status is 0 when every check that could run passed, 1 when one failed, and 2 when none could start.
set -euo pipefail
# shellcheck source=scripts/lib/common.sh
source "$(dirname "$0")/lib/common.sh"
# shellcheck source=scripts/lib/gpu_bundle.sh
source "$root/scripts/lib/gpu_bundle.sh"
# shellcheck source=scripts/lib/gpu_runs.sh
source "$root/scripts/lib/gpu_runs.sh"

# Seconds for all the checks together, which leaves time to stop the last one.
readonly budget=450

build='' report=gpu-check.txt small=false bundle='' pytest=false speed=false
while (($#)); do
  case $1 in
    --build | --report | --bundle)
      [[ -n ${2:-} ]] || die "$1 needs a path"
      printf -v "${1#--}" %s "$(realpath -m "$2")"
      shift
      ;;
    --small) small=true ;;
    --pytest) pytest=true && shift && break ;;
    --speed) speed=true && shift && break ;;
    -h | --help) usage && exit ;;
    *) die "unknown argument $1; see --help" ;;
  esac
  shift
done

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

if [[ -z $build ]] && is_bundle; then
  build=$work/bundle
  unpack_bundle "$build"
elif [[ -z $build ]]; then
  build=$root/build
  [[ -e $build/libfinetune-cuda.so || ! -d $root/build-cuda12 ]] || build=$root/build-cuda12
fi
for file in "${bundled_programs[@]}"; do
  [[ -e $build/$file ]] || die "$build has no $file; run scripts/build.sh --tests (add --cuda 12 for a P100 or V100)"
done
if [[ -n $bundle ]]; then
  make_bundle "$build" "$bundle" "$work/staged"
  exit
fi
if $pytest; then
  run_pytest "$build" "$@"
  exit
fi
if $speed; then
  python3 "$root/benchmarks/speed.py" --finetune "$build/finetune" --device cuda "$@"
  exit
fi
: >"$report" || die "choose another place for the report with --report"

export FINETUNE_TEST_DEVICE=cuda HF_HUB_OFFLINE=1 LC_ALL=C
PATH=$PATH:${CUDA_HOME:-/usr/local/cuda}/bin
failures=0 skips=0 slowness=1

# within_limit COMMAND...: stops the command when the present check's time is up.
within_limit() {
  local left=$((deadline - SECONDS)) status=0
  timeout --kill-after=5 $((left > 1 ? left : 1)) "$@" </dev/null || status=$?
  ((status != 124 && status != 137)) || echo "stopped: out of time"
  return $status
}

note() { printf '%-8s %-44s %s\n' "$1" "$2" "$3" | tee -a "$work/summary" >&2; }

skip() {
  skips=$((skips + 1))
  note skipped "$1" "$2"
}

# check TITLE SECONDS FUNCTION...: the function's last line is its result, and all that it prints goes in the report.
check() {
  local title=$1 started=$SECONDS verdict=passed
  deadline=$((SECONDS + $2 * slowness))
  ((deadline < budget * slowness)) || deadline=$((budget * slowness))
  shift 2
  "$@" >"$work/output" 2>&1 || verdict=FAILED failures=$((failures + 1))
  note $verdict "$title ($((SECONDS - started)) s)" "$(grep . "$work/output" | tail -n 1)"
  { printf '\n--- %s ---\n' "$title" && tail -n 200 "$work/output"; } >>"$work/details"
}

tests() { within_limit "$build/operations_tests" "$@"; }

# The tests ask for too much memory on purpose, and the back end checks every status itself.
sanitized() {
  within_limit compute-sanitizer --tool "$1" --error-exitcode 1 --report-api-errors no --kernel-name kns=finetune \
    "$build/operations_tests" "$2"
}

deadline=60
tests '[cards]' >"$work/cards" 2>&1 || {
  { echo "NOT RUN: no card could be opened" && cat "$work/cards"; } | tee "$report" >&2
  exit 2
}
cards=$(grep -c '^card ' "$work/cards")
oldest=$(sed -n 's/^card .*, sm_\([0-9]*\),.*/\1/p' "$work/cards" | sort -n | head -n 1)

# A report says "real" only when no emulator is in sight and the driver's own tool lists a card.
if [[ -v VIRTUAL_GPU_CARDS ]] || grep -qi '^card .*virtual' "$work/cards"; then
  real=false hardware="EMULATED cards (the virtual GPU): this shows nothing about real hardware or its speed"
  slowness=10 # The time limits are meant for cards.
elif driver=$(timeout 20 nvidia-smi --query-gpu=driver_version --format=csv,noheader 2>/dev/null); then
  real=true hardware="real cards, with driver ${driver%%$'\n'*}"
else
  real=false hardware="UNCONFIRMED cards: nvidia-smi lists none, so they may not be real"
fi
say "Checking $hardware"

check "operation tests" 90 tests '~[nccl]'
check "NCCL collectives, $cards card(s)" 75 tests '[nccl]'

write_checked_job "$work/job" "$small"
check "training on the CPU" 30 train_on_cpu "$build/finetune" "$work/job"
for pair in fp32:1e-4 fp16:1e-2 bf16:4e-2; do
  precision=${pair%:*} title="${pair%:*} training, $cards card(s)"
  if [[ $precision == bf16 ]] && ((oldest < 80)); then
    skip "$title" "bf16 needs Ampere or newer"
  else
    check "$title" 60 train_like_cpu "$build/finetune" "$work/job" "$precision" "${pair#*:}" "$cards"
  fi
done
check "speed, 1 card" 60 measure_speed "$build/finetune" "$work/speed" "$small" "$real"

for pair in 'memcheck:~[nccl]' 'racecheck:[attention],[norm],[reductions],[cross_entropy]'; do
  if ! have compute-sanitizer; then
    skip "${pair%%:*}" "compute-sanitizer is not installed"
  elif ! $real; then
    skip "${pair%%:*}" "compute-sanitizer needs a real card"
  else
    check "${pair%%:*}" 120 sanitized "${pair%%:*}" "${pair#*:}"
  fi
done

if $small || ! $real; then
  skip "against PyTorch" "only at full size on a real card"
elif ! timeout 20 python3 -c 'import torch, transformers; assert torch.cuda.is_available()' 2>/dev/null; then
  skip "against PyTorch" "python3 has no PyTorch for CUDA, or no transformers"
else
  check "against PyTorch" 150 within_limit python3 "$root/benchmarks/speed.py" --finetune "$build/finetune" \
    --device cuda --rounds 1 --only gpt2 --only decode --no-compile
fi

{
  ((failures == 0)) && echo "PASSED on $hardware" || echo "FAILED on $hardware"
  echo "$failures failed and $skips skipped in $SECONDS s; $(date -u '+%F %T UTC'); source $(source_version)"
  grep -E '^(card|CUDA) ' "$work/cards"
  echo
  cat "$work/summary" "$work/details"
} >"$report"
head -n 2 "$report"
echo "The report is in $report"
((failures == 0))
