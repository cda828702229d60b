#!/usr/bin/env bash
# Installs what is missing, builds, fine-tunes distilgpt2 on a few pages of sample text, and shows what the model writes
# before and after. When the hub is out of reach it trains a tiny bundled model from scratch instead.
#
# usage: scripts/quickstart.sh [PROGRAM]
#
#   PROGRAM  a finetune that is already built
set -euo pipefail
# shellcheck source=scripts/lib/common.sh
source "$(dirname "$0")/lib/common.sh"
case ${1:-} in
  -h | --help) usage && exit ;;
  -*) die "unknown option $1; see --help" ;;
esac

finetune=${1:-$("$root/scripts/build.sh" --this-machine)}
finetune=$(realpath "$finetune")
cd "$root"
prompt='Day 40.'

write_with() { "$finetune" generate --model "$1" --prompt "$prompt" --max-new-tokens 100 --temperature 0.7 --seed 1; }

say "Fetching distilgpt2 (350 MB, once) and letting it write"
run=quickstart status=0
before=$(write_with distilbert/distilgpt2) || status=$?
if ((status == 2)); then
  say "The hub is out of reach or would not give distilgpt2, so a tiny bundled model will learn from scratch instead"
  run=quickstart-offline
  # The first step of a warm-up has a learning rate of zero, so this saves the model as it starts.
  "$finetune" --config "configs/$run.json" --set training.steps=1 --set output="$root/runs/$run-untrained"
  before=$(write_with "runs/$run-untrained/model" | tr -cd '[:print:]\n')
elif ((status != 0)); then
  exit "$status"
fi

say "Training: finetune --config configs/$run.json"
"$finetune" --config "configs/$run.json"
after=$(write_with "runs/$run/model")

cat <<END

--- Before ---
$prompt$before

--- After training on configs/quickstart/lighthouse.txt ---
$prompt$after

The trained model is in runs/$run/model. To try it:
  ${finetune#"$root"/} generate --model runs/$run/model --prompt 'Day 41.'
To train on your own text, copy configs/quickstart.json and change "train" and "output".
END
