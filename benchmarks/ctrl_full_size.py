"""Trains full-size CTRL (1.63B parameters) from random weights for a few steps on the CPU, with adamw8bit.

Fails unless the process stays inside 22 GiB and the first loss equals transformers' on the same weights.
Needs 14 GB of disk, and a Python that has requirements/reference.txt.
"""

import json
import math
import sys
import tempfile
from pathlib import Path

from measured_runs import GIB, ROOT, argument_parser, measure, processor, random_rows, train

MEMORY_GIB = 22
TOLERANCE = 1e-4


def main() -> int:
    parser = argument_parser(__doc__)
    parser.add_argument("--steps", type=int, default=3)
    parser.add_argument("--batch-size", type=int, default=1)
    parser.add_argument("--sequence-length", type=int, default=256)
    parser.add_argument("--shape", type=Path, default=ROOT / "tests/fixtures/full-size/ctrl", help="holds config.json")
    parser.add_argument("--scratch", type=Path, help="where the weights go (default: the temporary folder)")
    arguments = parser.parse_args()
    shape = arguments.shape.resolve()
    vocabulary = json.loads((shape / "config.json").read_text())["vocab_size"]

    with tempfile.TemporaryDirectory(dir=arguments.scratch) as scratch:
        folder = Path(scratch).resolve()
        rows = arguments.steps * arguments.batch_size
        common = {
            "device": "cpu",
            "data": random_rows(folder / "rows.jsonl", rows, arguments.sequence_length, vocabulary),
            "memory": {"limit_gib": MEMORY_GIB},
        }
        # The first step of a warm-up has a learning rate of zero, so this run exports the weights that it drew.
        drawing = {
            "model": shape,
            "init": "random",
            "training": {"steps": 1, "batch_size": 1},
            "optimizer": {"name": "adamw8bit", "warmup_steps": 1},
        }
        train(arguments.finetune, common | drawing, folder / "start")
        training = {
            "model": folder / "start/model",
            "training": {"steps": arguments.steps, "batch_size": arguments.batch_size},
            "optimizer": {"name": "adamw8bit", "learning_rate": 1e-5},
        }
        run = train(arguments.finetune, common | training, folder / "run")
        pytorch = Path(__file__).parent / "rivals/pytorch_side.py"
        wanted = float(measure([sys.executable, pytorch, "loss", folder / "start/model", folder / "run.json"]).stdout)

    losses = [line["loss"] for line in run.metrics]
    difference = abs(losses[0] / wanted - 1)
    peak = run.peak_resident_bytes / GIB
    print(f"{arguments.batch_size} x {arguments.sequence_length} tokens on {processor()}")
    print(f"losses: {' '.join(f'{loss:.6f}' for loss in losses)}; {run.summary['tokens_per_second']:.1f} tokens/s")
    print(f"transformers' first loss: {wanted:.6f}; relative difference {difference:.1e} (limit {TOLERANCE:.0e})")
    print(f"peak resident: {peak:.2f} GiB (limit {MEMORY_GIB}); planned: {run.summary['planned_bytes'] / GIB:.2f} GiB")
    return 0 if difference <= TOLERANCE and peak <= MEMORY_GIB and all(map(math.isfinite, losses)) else 1


if __name__ == "__main__":
    sys.exit(main())
