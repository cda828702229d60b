"""Has SmolLM2-135M-Instruct answer 64 of the tutorial's prompts greedily in fp32 on the CPU: all at once, one at a
time, and with transformers' batched `generate`. It fails unless the first is 4 times as fast as the second and 1.5
times as fast as the third, and all three write the same. Only our times include loading the model.

Run it with a Python that has requirements/reference.txt.
"""

import json
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from measured_runs import ROOT, argument_parser, measure, processor

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPTS, NEW_TOKENS = 64, 48
TARGETS = {"one at a time": 4.0, "transformers": 1.5}


def ours(finetune: Path, rows: Path, batch_size: int) -> list[str]:
    flags = f"--device cpu --temperature 0 --max-new-tokens {NEW_TOKENS} --batch-size {batch_size}".split()
    printed = measure([finetune, "generate", "--model", MODEL, "--input", rows, *flags], quiet=True).stdout
    return [json.loads(line)["text"] for line in printed.splitlines()]


def load_theirs(lines: list[str]) -> Callable[[], list[str]]:
    tokenizer = AutoTokenizer.from_pretrained(MODEL, padding_side="left")
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    chats = [json.loads(line)["messages"][:-1] for line in lines]
    batch = tokenizer.apply_chat_template(chats, add_generation_prompt=True, padding=True, return_tensors="pt")

    def theirs() -> list[str]:
        ids = model.generate(**batch, do_sample=False, max_new_tokens=NEW_TOKENS)
        return list(tokenizer.batch_decode(ids[:, batch["input_ids"].shape[1] :], skip_special_tokens=True))

    return theirs


def main() -> int:
    parser = argument_parser(__doc__)
    parser.add_argument("--rounds", type=int, default=3, help="turns that each side takes")
    options = parser.parse_args()
    lines = (ROOT / "configs/tutorial/tickets.jsonl").read_text().splitlines()[:PROMPTS]
    with tempfile.TemporaryDirectory() as scratch:
        rows = Path(scratch, "rows.jsonl")
        rows.write_text("\n".join(lines))
        sides: dict[str, Callable[[], list[str]]] = {
            "batched": partial(ours, options.finetune, rows, PROMPTS),
            "one at a time": partial(ours, options.finetune, rows, 1),
            "transformers": load_theirs(lines),
        }
        seconds: dict[str, list[float]] = {name: [] for name in sides}
        texts = {}
        for _ in range(options.rounds):
            for name, side in sides.items():
                started = time.perf_counter()
                texts[name] = side()
                seconds[name].append(time.perf_counter() - started)
    batched = statistics.median(seconds["batched"])
    print(f"{processor()}\nbatched: {batched:.1f} s")
    passed = True
    for name, target in TARGETS.items():
        median = statistics.median(seconds[name])
        same = sum(a == b for a, b in zip(texts["batched"], texts[name], strict=True))
        print(f"{name}: {median:.1f} s, {median / batched:.2f} times as long, and {same} answers are the same")
        passed &= median / batched >= target and same == PROMPTS
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
