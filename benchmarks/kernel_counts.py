"""Counts what the CUDA kernels do at the widths of GPT-2 XL, CTRL and Qwen2.5 1.5B, on a virtual card.

It counts each operation alone, and a whole block of Qwen2.5 1.5B forwards and backwards on a virtual A100.
Prints tables in Markdown, with each figure that misses its target in bold, and fails if there is one. These are counts
from an emulator, not times. Needs a CUDA build with its tests configured.
"""

import json
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from measured_runs import ROOT, argument_parser, measure, random_rows

SECTOR_BYTES = 32
MOST_TRAFFIC = 1.15
LEAST_SECTOR_USE = 0.9
MOST_REPLAYS = 0.05
MOST_HOST_WAITS = 2
MOST_BYTES_A_LOGIT = 6.5
# For one block of Qwen2.5 1.5B.
MOST_LAUNCHES = 18
MOST_KB_A_TOKEN = 290
MOST_LORA_GEMMS = 41

# The folders in tests/fixtures/full-size.
MODELS = {"GPT-2 XL": "gpt2-xl", "CTRL": "ctrl", "Qwen2.5 1.5B": "qwen2.5-1.5b"}
MEMORY_BOUND = [
    "gather_rows",
    "scatter_add_rows",
    "norm",
    "norm_backward",
    "bias",
    "bias_backward",
    "residual",
    "residual_backward",
    "activation",
    "activation_backward",
    "rope",
    "gradient_norm",
    "adamw",
    "adamw8bit",
    "adagrad",
    "convert",
    "dequantise",
    "decode",
]
ATTENTION = ["attention", "attention_backward", "decode"]
# Of Phi-3 and Gemma. The models above have none of these.
OTHER_HEAD_SIZES = [96, 256, 512]
HEAD_SIZES = "Replays, and use of sectors, with other heads"
LOSS, BLOCK = "cross_entropy", "block"
USUAL_TOKENS = 256
TOKENS = {"cross_entropy": 4, "attention": 1024, "attention_backward": 1024, "decode": 1024}
MICRO_BATCHES = 16


@dataclass(frozen=True)
class Counts:
    traffic: float  # the bytes of the sectors touched, over the least possible
    sector_use: float
    replays: float
    moved_bytes: int


@dataclass(frozen=True)
class Figure:
    text: str
    met: bool = True

    def __str__(self) -> str:
        return self.text if self.met else f"**{self.text}**"


Table = dict[str, list[Figure]]


def read_config(folder: str) -> dict[str, Any]:
    return dict(json.loads((ROOT / "tests/fixtures/full-size" / folder / "config.json").read_text()))


def sizes_of(config: dict[str, Any]) -> dict[str, int]:
    like_llama = "hidden_size" in config
    width = config["hidden_size" if like_llama else "n_embd"]
    heads = config["num_attention_heads" if like_llama else "n_head"]
    return {
        "width": width,
        "hidden": config.get("intermediate_size") or config.get("dff") or 4 * width,
        "head_size": width // heads,
        "key_width": width // heads * config.get("num_key_value_heads", heads),
        "vocabulary": config["vocab_size"],
        "rms": int(like_llama),
        "gated": int(like_llama),
    }


def run_counted(card: str, command: Sequence[str | Path], mode: str) -> tuple[str, dict[str, Any]]:
    """The command's output, and the counters of its one process."""
    with tempfile.TemporaryDirectory() as scratch:
        counters = Path(scratch) / "counters.jsonl"
        launcher: list[str | Path] = [ROOT / "scripts/virtual-gpu.sh", "--gpus", card, mode, "--counters", counters]
        finished = measure([*launcher, "--", *command], quiet=True)
        return finished.stdout, json.loads(counters.read_text())


def count_operation(build: Path, card: str, operation: str, config: dict[str, Any]) -> Counts:
    sizes = sizes_of(config) | {"tokens": TOKENS.get(operation, USUAL_TOKENS)}
    words = [f"{name}={size}" for name, size in sizes.items()]
    least_bytes, counters = run_counted(card, [build / "run_operation", operation, *words], "--fast")

    def total(name: str) -> int:
        return sum(kernel[name] for kernel in counters["kernels"].values())

    moved = SECTOR_BYTES * total("global_sectors")
    replays = total("shared_replays") / max(1, total("shared_accesses"))
    return Counts(moved / int(least_bytes), total("global_bytes") / moved, replays, moved)


def attention_figure(counts: Counts) -> Figure:
    met = counts.replays < MOST_REPLAYS and counts.sector_use >= LEAST_SECTOR_USE
    return Figure(f"{counts.replays:.1%}, {counts.sector_use:.1%}", met)


def head_size_table(build: Path, card: str, operations: Sequence[str]) -> Table:
    """Attention with two query heads on one key head."""
    table: Table = {}
    for operation in operations:
        for size in OTHER_HEAD_SIZES:
            config = {"hidden_size": 2 * size, "num_attention_heads": 2, "num_key_value_heads": 1, "vocab_size": 1}
            table[f"`{operation}`, heads of {size}"] = [
                attention_figure(count_operation(build, card, operation, config))
            ]
    return table


def count_block(build: Path, method: str, mode: str) -> dict[str, float]:
    """What a second block adds. Attention's traffic grows with the row's length, so it is left out."""

    def totals(blocks: int) -> dict[str, float]:
        model = ROOT / "tests/fixtures/full-size/qwen2.5-1.5b"
        _, counters = run_counted("A100", [build / "run_blocks", model, str(blocks), str(USUAL_TOKENS), method], mode)
        kernels = counters["kernels"]
        sectors = sum(
            kernel["global_sectors"]
            for name, kernel in kernels.items()
            if "Attention" not in name and "Heads" not in name
        )
        return {
            "launches": sum(kernel["launches"] for kernel in kernels.values()),
            "kb": SECTOR_BYTES * sectors / USUAL_TOKENS / 1000,
            "gemms": counters["gemms"],
        }

    one, two = totals(1), totals(2)
    return {name: two[name] - one[name] for name in one}


def block_table(build: Path) -> Table:
    full, lora = count_block(build, "full", "--fast"), count_block(build, "lora", "--no-execute")
    return {
        "Launches of our kernels": [Figure(f"{full['launches']}", full["launches"] <= MOST_LAUNCHES)],
        "KB that they move for a token, apart from attention": [
            Figure(f"{full['kb']:.0f}", full["kb"] <= MOST_KB_A_TOKEN)
        ],
        "GEMMs": [Figure(f"{full['gemms']}")],
        "GEMMs with LoRA": [Figure(f"{lora['gemms']}", lora["gemms"] <= MOST_LORA_GEMMS)],
    }


def host_waits_in_a_step(finetune: Path, card: str, config: dict[str, Any]) -> float:
    """From two runs of different lengths, with one block and a small vocabulary, on a card that computes nothing."""
    small = config | {"num_hidden_layers" if "hidden_size" in config else "n_layer": 1, "vocab_size": 1000}
    small = {key: value for key, value in small.items() if not key.endswith("_token_id")}

    def waits(steps: int) -> int:
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            (folder / "model").mkdir()
            (folder / "model/config.json").write_text(json.dumps(small))
            run = {
                "model": folder / "model",
                "init": "random",
                "output": folder / "output",
                "device": "cuda",
                "data": random_rows(folder / "rows.jsonl", MICRO_BATCHES, 1024, small["vocab_size"]),
                "training": {"steps": steps, "batch_size": MICRO_BATCHES, "micro_batch_size": 1},
            }
            (folder / "run.json").write_text(json.dumps(run, default=str))
            return int(run_counted(card, [finetune, "--config", folder / "run.json"], "--no-execute")[1]["host_waits"])

    return (waits(12) - waits(2)) / 10


def print_table(title: str, table: Table) -> None:
    models = ["Two heads"] if title == HEAD_SIZES else list(MODELS)[-len(next(iter(table.values()))) :]
    lines = [[title, *models], ["---"] * (1 + len(models))]
    lines += [[name, *map(str, figures)] for name, figures in table.items()]
    print("".join(f"| {' | '.join(line)} |\n" for line in lines), flush=True)


def main() -> int:
    everything = dict.fromkeys([*MEMORY_BOUND, LOSS, *ATTENTION, BLOCK])
    parser = argument_parser(__doc__)
    parser.add_argument("--card", default="T4", help="a card of scripts/virtual-gpu.sh")
    parser.add_argument("--only", nargs="+", choices=sorted(everything), help="only these operations")
    arguments = parser.parse_args()
    build = arguments.finetune.parent
    measure(["cmake", "--build", build, "--target", "run_operation", "run_blocks"])
    configs = [read_config(folder) for folder in MODELS.values()]

    traffic: Table = {}
    attention: Table = {}
    loss: Table = {}
    chosen = arguments.only or list(everything)
    for operation in (operation for operation in chosen if operation != BLOCK):
        for config in configs:
            if operation == "rope" and "rope_theta" not in config:
                traffic.setdefault(f"`{operation}`", []).append(Figure("unused"))
                continue
            counts = count_operation(build, arguments.card, operation, config)
            use, well_used = f"{counts.sector_use:.1%}", counts.sector_use >= LEAST_SECTOR_USE
            if operation in MEMORY_BOUND:
                figure = Figure(f"{counts.traffic:.2f}x, {use}", counts.traffic <= MOST_TRAFFIC and well_used)
                traffic.setdefault(f"`{operation}`", []).append(figure)
            if operation == LOSS:
                each = counts.moved_bytes / TOKENS[LOSS] / config["vocab_size"]
                figure = Figure(f"{each:.2f}, {use}", each <= MOST_BYTES_A_LOGIT and well_used)
                loss.setdefault(f"`{operation}`", []).append(figure)
            if operation in ATTENTION:
                attention.setdefault(f"`{operation}`", []).append(attention_figure(counts))
    tables = {
        "Traffic, and use of sectors": traffic,
        "Bytes a logit, and use of sectors": loss,
        "Replays, and use of sectors": attention,
        HEAD_SIZES: head_size_table(build, arguments.card, [name for name in chosen if name in ATTENTION]),
    }
    if BLOCK in chosen:
        tables["One block in bf16 on a virtual A100"] = block_table(build)
    if not arguments.only:
        waits = [host_waits_in_a_step(arguments.finetune, arguments.card, config) for config in configs]
        row = [Figure(f"{count:.1f}", count <= MOST_HOST_WAITS) for count in waits]
        tables["Host waits"] = {f"in a step of {MICRO_BATCHES} micro-batches": row}

    for title, table in tables.items():
        if table:
            print_table(title, table)
    return 0 if all(figure.met for table in tables.values() for row in table.values() for figure in row) else 1


if __name__ == "__main__":
    sys.exit(main())
