"""Trains SmolLM2-135M-Instruct on the tutorial's 200 chats with the default settings, once with every weight and once
with LoRA, and fails unless each result answers at least 28 of 30 new prompts exactly."""

import json
import sys
import tempfile
from pathlib import Path
from typing import Any

from measured_runs import ROOT, argument_parser, measure, processor, train

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
DATA = ROOT / "configs/tutorial"
METHODS: dict[str, dict[str, Any]] = {"full": {}, "lora": {"lora": {"rank": 16}}}
NEEDED = 28


def exact_answers(finetune: Path, result: list[str | Path]) -> int:
    command = [finetune, "eval", *result, "--data", DATA / "new-tickets.jsonl", "--generate", "--json"]
    return round(30 * float(json.loads(measure(command, quiet=True).stdout)["exact_match"]))


def main() -> int:
    parser = argument_parser(__doc__)
    parser.add_argument("--only", choices=METHODS, help="one of the two methods")
    arguments = parser.parse_args()
    print(processor())
    passed = True
    for name in [arguments.only] if arguments.only else METHODS:
        with tempfile.TemporaryDirectory() as scratch:
            output = Path(scratch, name)
            config = {"model": MODEL, "data": {"train": DATA / "tickets.jsonl"}} | METHODS[name]
            summary = train(arguments.finetune, config, output).summary
            adapted: list[str | Path] = ["--model", MODEL, "--adapter", output / "adapter"]
            right = exact_answers(arguments.finetune, adapted if METHODS[name] else ["--model", output / "model"])
        print(f"{name}: {right} of 30 exact, after {summary['steps']} steps on {summary['device_name']}")
        passed &= right >= NEEDED
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
