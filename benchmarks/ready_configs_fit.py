"""Confirms `plan` for the ready configs of big models, on virtual cards that compute nothing.

Each goes from random weights through two steps of full-length rows to its export. Fails unless the cards and the host
stay inside the plan, and no card allocates after its first launch. Needs a CUDA build, the CUDA 12 build for P100s,
and 17 GB of disk.
"""

import contextlib
import json
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from measured_runs import GIB, ROOT, argument_parser, measure, random_rows
from workloads import ALTERNATING_REWARD, write_tokenizer

STEPS = 2


class Case(NamedTuple):
    config: str
    shape: str  # a folder in tests/fixtures/full-size
    gpus: str
    tokens: int  # of a text
    host_gib: int = 28
    answer_tokens: int = 0  # the targets of a text, for DPO and GRPO


CASES = [
    Case("mistral-7b-2x16gb", "mistral-7b", "2xT4", 2048),
    Case("mistral-7b-2x16gb", "mistral-7b", "2xP100", 2048),
    Case("llama3.1-70b-qlora-2x16gb", "llama3.1-70b", "2xP100", 1024),
    Case("llama3.1-70b-qlora-2x16gb", "llama3.1-70b", "2xT4", 1024, 32),
    Case("llama3.1-8b-lora-1xt4", "llama3.1-8b", "1xT4", 2048),
    Case("llama3.1-8b-qlora-48k-1xt4", "llama3.1-8b", "1xT4", 49152),
    Case("llama3.1-8b-adamw-1xt4", "llama3.1-8b", "1xT4", 2048, 140),
    Case("gemma3-4b-2xt4", "gemma3-4b", "2xT4", 2048),
    Case("llama3-8b-qlora-1xt4", "llama3-8b", "1xT4", 2048),
    Case("llama3-8b-lora-2xt4", "llama3-8b", "2xT4", 2048),
    Case("qwen3.5-9b-lora-2xt4", "qwen3.5-9b", "2xT4", 2048),
    Case("qwen2.5-1.5b-2xt4", "qwen2.5-1.5b", "2xT4", 2048),
    Case("llama3.1-8b-qlora-dpo-1xt4", "llama3.1-8b", "1xT4", 2048, answer_tokens=1536),
    Case("qwen3-4b-lora-grpo-1xt4", "qwen3-4b", "1xT4", 1536, answer_tokens=1024),
]


def own_bytes(session: int) -> int:
    """The RAM of a session's processes, without the emulator's cards and pinned memory, which are shared pages."""
    total = 0
    for folder in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if int((folder / "stat").read_text().rpartition(")")[2].split()[3]) == session:
                total += sum(map(int, re.findall(r"Rss(?:Anon|File):\s+(\d+)", (folder / "status").read_text())))
    return total * 1024


def peak_of(command: list[str]) -> int:
    peak = 0
    with tempfile.TemporaryFile("w+") as log:
        with subprocess.Popen(command, stderr=log, start_new_session=True) as process:
            while process.poll() is None:
                peak = max(peak, own_bytes(process.pid))
                time.sleep(0.2)
        if process.returncode != 0:
            log.seek(0)
            sys.exit(log.read())
    return peak


def inputs_for(case: Case, folder: Path) -> dict[str, object]:
    rows, model = folder / "rows.jsonl", ROOT / "tests/fixtures/full-size" / case.shape
    if case.answer_tokens == 0:
        random_rows(rows, 2**17 // case.tokens, case.tokens, vocabulary=1000)
        return {"model": model, "data.train": rows}
    write_tokenizer(model := shutil.copytree(model, folder / "model"))
    row = {"prompt": "p" * (case.tokens - case.answer_tokens)}
    if "dpo" in case.config:
        # The end token makes up the length.
        row |= {"chosen": "c" * (case.answer_tokens - 1), "rejected": "r" * (case.answer_tokens - 1)}
    rows.write_text(16 * (json.dumps(row) + "\n"))
    reward = {"grpo.reward": json.dumps(ALTERNATING_REWARD)} if "grpo" in case.config else {}
    return {"model": model, "data.train": rows, **reward}


def confirm(finetune: Path, case: Case, folder: Path) -> bool:
    changes = inputs_for(case, folder) | {
        "init": "random",
        "output": folder / "output",
        "data.eval_fraction": 0,
        "training.epochs": "null",
        "training.steps": STEPS,
        "training.save_minutes": 0,
    }
    config = ["--config", str(ROOT / f"configs/{case.config}.json")]
    config += [word for key, value in changes.items() for word in ("--set", f"{key}={value}")]
    machine = ["--gpus", case.gpus, "--host-gib", str(case.host_gib)]
    plan = json.loads(measure([finetune, "plan", *config, *machine, "--json"]).stdout)

    # A run measures its cards, and the emulator leaves them other room than the plan allows for.
    limit = ["--set", f"memory.limit_gib={(plan['device_bytes'] + 1) / GIB}"]
    report = folder / "cards.jsonl"
    launcher = [str(ROOT / "scripts/virtual-gpu.sh"), *machine, "--no-execute", "--report", str(report)]
    own = peak_of([*launcher, "--fast", "--", str(finetune), *config, *limit])
    processes = [json.loads(line) for line in report.read_text().splitlines()]
    cards = [card for process in processes for card in process["devices"] if card["launches"] > 0]
    steps = [json.loads(line) for line in (folder / "output/metrics.jsonl").read_text().splitlines()]

    peak = max(card["peak_bytes"] for card in cards)
    pinned = sum(process["pinned_peak_bytes"] for process in processes)
    late = sum(card["allocations_after_first_launch"] for card in cards)
    print(f"{case.config} on {case.gpus}: {steps[0]['tokens']} targets a step, {late} late allocations")
    print(f"  card: planned {plan['device_bytes'] / GIB:.2f} GiB, peak {peak / GIB:.2f}")
    print(f"  host: planned {plan['host_bytes'] / GIB:.2f} GiB, pinned {pinned / GIB:.2f} and {own / GIB:.2f} more")
    targets = case.answer_tokens or case.tokens - 1
    ran_in_full = len(cards) == int(case.gpus[0]) and len(steps) == STEPS and steps[0]["tokens"] % targets == 0
    return bool(ran_in_full and peak <= plan["device_bytes"] and pinned + own <= plan["host_bytes"] and late == 0)


def main() -> int:
    parser = argument_parser(__doc__)
    parser.add_argument("--finetune-cuda12", type=Path, default=ROOT / "build-cuda12/finetune", help="for P100s")
    parser.add_argument("--only", default="", help="a regular expression for the config and the cards")
    arguments = parser.parse_args()
    confirmed = []
    for case in CASES:
        if not re.search(arguments.only, f"{case.config} {case.gpus}"):
            continue
        finetune = arguments.finetune_cuda12 if "P100" in case.gpus else arguments.finetune
        with tempfile.TemporaryDirectory() as scratch:
            confirmed.append(confirm(finetune, case, Path(scratch)))
    return 0 if confirmed and all(confirmed) else 1


if __name__ == "__main__":
    sys.exit(main())
