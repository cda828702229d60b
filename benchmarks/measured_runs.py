"""What the benchmarks share: running finetune or another program, and reading what it took."""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
GIB = 2**30


@dataclass(frozen=True)
class Finished:
    stdout: str
    peak_resident_bytes: int


@dataclass(frozen=True)
class Training:
    metrics: list[dict[str, Any]]
    summary: dict[str, Any]
    peak_resident_bytes: int


def argument_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--finetune", type=Path, default=ROOT / "build/finetune", help="the program to measure")
    return parser


def measure(command: Sequence[str | Path], quiet: bool = False, also_fine: int = 0) -> Finished:
    """Runs the command to its end, or exits if it fails. `quiet` holds its stderr back unless it does.
    The status `also_fine` is no failure.

    A child's peak starts at its parent's, so the caller must not have loaded anything large, such as PyTorch.
    """
    with tempfile.TemporaryFile("w+") as log:
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log if quiet else None, text=True) as process:
            assert process.stdout is not None
            stdout = process.stdout.read()
            _, status, usage = os.wait4(process.pid, 0)
            process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode not in (0, also_fine):
            log.seek(0)
            sys.exit(f"{log.read()}{' '.join(map(str, command))} exited {process.returncode}")
    return Finished(stdout, usage.ru_maxrss * 1024)


def write_config(config: dict[str, Any], output: Path) -> Path:
    path = output.with_suffix(".json")
    # Checkpoints would only cost time and disk.
    training = {"save_minutes": 0, **config.get("training", {})}
    path.write_text(json.dumps({**config, "training": training, "output": output}, default=str))
    return path


def train(finetune: Path, config: dict[str, Any], output: Path, quiet: bool = False) -> Training:
    finished = measure([finetune, "--config", write_config(config, output)], quiet)
    metrics = [json.loads(line) for line in (output / "metrics.jsonl").read_text().splitlines()]
    return Training(metrics, json.loads((output / "summary.json").read_text()), finished.peak_resident_bytes)


def random_rows(path: Path, count: int, length: int, vocabulary: int) -> dict[str, Any]:
    """Writes rows of random tokens, and gives the `data` section that trains on all of them in order."""
    draw = random.Random(0)
    rows = ({"input_ids": draw.choices(range(vocabulary), k=length)} for _ in range(count))
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return {"train": path, "sequence_length": length, "shuffle": False, "packing": False, "eval_fraction": 0}


def processor() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    name = next((line.partition(": ")[2] for line in lines if line.startswith("model name")), os.uname().machine)
    return f"{name}, {len(os.sched_getaffinity(0))} cores"
