#!/usr/bin/env bash
# Runs a dynamically linked CUDA program, and its children, on emulated cards. See docs/virtual-gpu.md.
#
# usage: scripts/virtual-gpu.sh [OPTION]... -- COMMAND...
#
#   --gpus CARDS          T4 (the default), 2xP100, T4,A100 or none; from K80, P100, V100, T4, A100, Orin, L4, H100
#   --fast                skip the slow checks: shared-memory races and the order of streams
#   --no-execute          validate launches, products and collectives without computing them
#   --no-epilogues        cuBLASLt offers no algorithm on any card, as it otherwise does from Ampere on
#   --wrong NAME          spoil the results of the kernels, or of cublasGemmEx or cublasLtMatmul, whose name holds NAME
#   --report FILE         append a line of JSON for each process that used CUDA
#   --counters FILE       the same, with each kernel's instructions, memory traffic and bank conflicts
#   --driver VERSION      the newest CUDA that the driver supports, such as 11.2 (default 13.0), or none
#   --fail-allocation N   the Nth device allocation of each process finds no memory
#   --host-gib N          /proc/meminfo says that so much RAM is free
#   --pinned-mib N        each process can pin only so much host memory
#   --hang-collective N   the Nth collective of each communicator never finishes
#   --hang-p2p            no collective finishes unless NCCL_P2P_DISABLE=1
#   --peer-wait SECONDS   how long a collective waits for the other ranks before it stalls its stream (default 600)
#
# The exit status is the command's, which is 70 when the emulator finds a fault in it.
set -euo pipefail

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

die() {
  echo "virtual-gpu.sh: $*" >&2
  exit 2
}

require() { [[ $2 =~ ^($3)$ ]] || die "$1 takes $4, not '$2'"; }

export VIRTUAL_GPU_CARDS=T4 VIRTUAL_GPU_FAST=0 VIRTUAL_GPU_NO_EXECUTE=0 VIRTUAL_GPU_HANG_P2P=0
export VIRTUAL_GPU_REPORT='' VIRTUAL_GPU_COUNTERS='' VIRTUAL_GPU_DRIVER='' VIRTUAL_GPU_PEER_WAIT=''
export VIRTUAL_GPU_FAIL_ALLOCATION='' VIRTUAL_GPU_HANG_COLLECTIVE='' VIRTUAL_GPU_NO_EPILOGUES=0 VIRTUAL_GPU_WRONG=''
export VIRTUAL_GPU_HOST_GIB='' VIRTUAL_GPU_PINNED_MIB=''
card='([0-9]+x)?(K80|P100|V100|T4|A100|Orin|L4|H100)'
while (($#)); do
  option=$1 value=${2:-}
  shift
  case $option in
    --) break ;;
    --fast) VIRTUAL_GPU_FAST=1 ;;
    # With nothing computed, finetune would rightly refuse the card.
    --no-execute) export VIRTUAL_GPU_NO_EXECUTE=1 FINETUNE_SELF_CHECK=0 ;;
    --no-epilogues) VIRTUAL_GPU_NO_EPILOGUES=1 ;;
    --wrong)
      require "$option" "$value" '[A-Za-z].*' "part of the name of a kernel or a GEMM"
      VIRTUAL_GPU_WRONG=$value
      shift
      ;;
    --hang-p2p) VIRTUAL_GPU_HANG_P2P=1 ;;
    --gpus)
      require "$option" "$value" "none|$card(,$card)*" "cards such as 2xT4, of those that --help lists"
      VIRTUAL_GPU_CARDS=${value#none}
      shift
      ;;
    --report | --counters)
      require "$option" "$value" '[^-].*' "a file"
      name=${option#--}
      export "VIRTUAL_GPU_${name^^}=$(realpath -m "$value")"
      shift
      ;;
    --driver)
      require "$option" "$value" 'none|[1-9][0-9]?\.[0-9]' "a CUDA version such as 11.2, or none"
      [[ $value != none ]] || value=0.0
      VIRTUAL_GPU_DRIVER=$((${value%.*} * 1000 + ${value#*.} * 10))
      shift
      ;;
    --fail-allocation | --host-gib | --pinned-mib | --hang-collective | --peer-wait)
      require "$option" "$value" '[1-9][0-9]*' "a positive number"
      name=${option#--} name=${name^^}
      export "VIRTUAL_GPU_${name//-/_}=$value"
      shift
      ;;
    -h | --help)
      sed -n '2,/^set /s/^# \?//p' "${BASH_SOURCE[0]}"
      exit 0
      ;;
    *) die "unknown option $option; the command goes after --" ;;
  esac
done
(($#)) || die "no command; try --help"
[[ $root != *[\ :]* ]] || die "the loader cannot preload from a path with a space or a colon: $root"

"$root/tests/virtual_gpu/build.sh" </dev/null
LD_PRELOAD=$(<"$root/build-virtual-gpu/preload.txt")${LD_PRELOAD:+:$LD_PRELOAD} exec "$@"
