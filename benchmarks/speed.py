"""Runs finetune and its rivals in turn on the same model, batch and device, and prints the medians and their ratios.

On the CPU:
  train        GPT-2 124M, every weight, 4 x 256 tokens, against PyTorch
  train-bf16   the same in bf16, against PyTorch's autocast; only on a processor with bf16 instructions
  qwen3.5      a Qwen3.5 of 100M parameters, every weight, 2 x 512 tokens, against transformers
  lora         SmolLM2-135M, LoRA on 8 chat rows of mixed length, against PEFT with padding
  decode       GPT-2 124M, 128 new tokens, against transformers
  decode16     SmolLM2-135M from 16-bit weights, against llama.cpp at f16
  dpo          SmolLM2-135M, LoRA on 4 pairs, against TRL, and against our supervised step on the same tokens
  dpo-full     the same for every weight
  grpo         SmolLM2-135M, LoRA on 2 x 8 answers of 64 tokens, against TRL
  dpo-bf16 and grpo-bf16 are the same in bf16; only on a processor with bf16 instructions

With --device cuda, decode and these, against PyTorch eager and torch.compile:
  gpt2         GPT-2 124M, every weight, 32 x 1,024 tokens
  gpt2-xl      GPT-2 XL, every weight, 16 x 1,024
  qwen         Qwen2.5 1.5B, every weight, 64 x 1,024
  qwen-long    the same at 2 x 8,192
  qwen-lora    the same with LoRA at 2 x 512
  llama-lora   Llama 3 8B, LoRA, 8 x 2,048
  llama-qlora  the same with QLoRA in fp16 and 14 GiB; PyTorch needs bitsandbytes
  ctrl         CTRL, every weight in fp16, 8 x 256
  ctrl-14gib   the same in 14 GiB

Run it with a Python that has requirements/reference.txt.
"""

import argparse
import json
import shutil
import statistics
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import workloads
from measured_runs import GIB, argument_parser, measure, processor, train, write_config

NEW_TOKENS = 128


@dataclass(frozen=True)
class Turn:
    tokens_per_second: float
    peak_bytes: int | None
    note: str = ""


Sides = dict[str, Callable[[], Turn]]


class CannotRun(Exception):
    """A side has no way to run a case, such as for want of memory."""


def pytorch(*arguments: str | Path, side: str = "pytorch_side.py") -> tuple[dict[str, Any], int]:
    finished = measure([sys.executable, Path(__file__).parent / "rivals" / side, *arguments], quiet=True)
    report: dict[str, Any] = json.loads(finished.stdout.splitlines()[-1])
    if "cannot" in report:
        raise CannotRun(report["cannot"])
    return report, report["device_bytes"] or finished.peak_resident_bytes


def plan(finetune: Path, config: dict[str, Any], output: Path) -> dict[str, Any]:
    finished = measure([finetune, "plan", "--config", write_config(config, output), "--json"], quiet=True, also_fine=3)
    report: dict[str, Any] = json.loads(finished.stdout)
    if not report["fits"]:
        raise CannotRun(report["remedy"])
    return report


def rate(steps: list[dict[str, Any]]) -> float:
    return float(sum(step["tokens"] for step in steps) / sum(step["seconds"] for step in steps))


def training_sides(
    make: Callable[[Path, str, int], dict[str, Any]], options: argparse.Namespace, folder: Path
) -> Sides:
    on_card = options.device == "cuda"
    warm_up, timed = (3, options.steps or 10) if on_card else (1, options.steps or 3)
    if options.small and isinstance(make, workloads.FullRows):
        make = make.shrunk()
    config, output = make(folder, options.device, warm_up + timed), folder / "run"

    def ours() -> Turn:
        note = f"plan estimated {plan(options.finetune, config, output)['tokens_per_second']:.0f}"
        # On the CPU, timing each operation costs nothing.
        run = train(options.finetune, config | {"profile": options.profile or not on_card}, output, quiet=True)
        shutil.rmtree(output)
        if profile := run.summary.get("profile"):
            longest = sorted(profile["seconds"].items(), key=lambda item: -item[1])[: 8 if options.profile else 1]
            note += "".join(f"; {name} {seconds / run.summary['seconds']:.0%}" for name, seconds in longest)
            note += f"; GEMMs at {profile['matmul_gflops']:.0f} GFLOPS"
        peak = run.summary["peak_bytes"] if on_card else run.peak_resident_bytes
        return Turn(rate(run.metrics[warm_up:]), peak, note)

    def theirs(mode: str) -> Turn:
        report, peak = pytorch(mode, output.with_suffix(".json"))
        # Rows of a second length make torch.compile compile once more.
        steps = report["steps"][max(warm_up, 2) if mode == "train-compiled" else warm_up :]
        return Turn(rate(steps), peak, report["about"])

    compiled = {"torch.compile": partial(theirs, "train-compiled")} if options.compile else {}
    return {"finetune": ours, "PyTorch": partial(theirs, "train"), **compiled}


def our_decoding(options: argparse.Namespace, model: Path, *flags: str) -> Turn:
    words = f"--prompt a --max-new-tokens {NEW_TOKENS} --temperature 0 --ignore-eos --json --device {options.device}"
    finished = measure([options.finetune, "generate", "--model", model, *words.split(), *flags], quiet=True)
    peak = finished.peak_resident_bytes if options.device == "cpu" else None
    return Turn(json.loads(finished.stdout)["tokens_per_second"], peak)


def decoding_sides(options: argparse.Namespace, folder: Path) -> Sides:
    model = workloads.random_model(options.finetune, folder, workloads.GPT2)

    def theirs() -> Turn:
        report, peak = pytorch("decode", model, options.device, str(NEW_TOKENS))
        return Turn(rate(report["steps"]), peak, report["about"])

    return {"finetune": partial(our_decoding, options, model), "PyTorch": theirs}


def narrow_decoding_sides(options: argparse.Namespace, folder: Path) -> Sides:
    if options.device != "cpu" or not options.llama_bench:
        print("skipped: it needs the CPU, and --llama-bench")
        return {}
    model, gguf = workloads.random_model(options.finetune, folder, workloads.SMOLLM2), folder / "model.gguf"
    measure(
        [options.finetune, "export", "--model", model, "--format=gguf", "--dtype=f16", "--output", gguf], quiet=True
    )

    def theirs() -> Turn:
        words = f"-p 0 -n {NEW_TOKENS} -r 1 -t {workloads.THREADS} -o json"
        finished = measure([options.llama_bench, "-m", gguf, *words.split()], quiet=True)
        [report] = json.loads(finished.stdout)
        return Turn(report["avg_ts"], finished.peak_resident_bytes)

    return {"finetune": partial(our_decoding, options, model), "llama.cpp": theirs}


def objective_sides(
    make: Callable[[Path, Path, int], dict[str, Any]],
    settings: dict[str, Any],
    options: argparse.Namespace,
    folder: Path,
) -> Sides:
    shape = workloads.SMOLLM2 | ({"num_hidden_layers": 1} if options.small else {})
    model, output = workloads.random_model(options.finetune, folder, shape), folder / "run"
    config: dict[str, Any] = make(model, folder, 1 + (options.steps or 3)) | {"precision": "fp32"} | settings

    def ours(chosen: dict[str, Any]) -> Turn:
        run = train(options.finetune, chosen, output, quiet=True)
        shutil.rmtree(output)
        return Turn(rate(run.metrics[1:]), run.peak_resident_bytes)

    def theirs() -> Turn:
        report, peak = pytorch(write_config(config, output), side="trl_side.py")
        return Turn(rate(report["steps"][1:]), peak, report["about"])

    if "dpo" not in config:
        return {"finetune": partial(ours, config), "TRL": theirs}
    pairs = measure([options.finetune, "data", "--json", "--config", write_config(config, output)], quiet=True).stdout
    texts = folder / "texts.jsonl"
    texts.write_text(
        "".join(json.dumps(text) + "\n" for pair in pairs.splitlines() for text in json.loads(pair).values())
    )
    supervised: dict[str, Any] = config | {"dpo": None, "data": config["data"] | {"train": texts, "packing": False}}
    supervised["training"] = config["training"] | {"batch_size": 2 * config["training"]["batch_size"]}
    return {"finetune": partial(ours, config), "our SFT": partial(ours, supervised), "TRL": theirs}


Case = Callable[[argparse.Namespace, Path], Sides]


def if_native_bf16(case: Case, options: argparse.Namespace, folder: Path) -> Sides:
    if not options.small and "_bf16" not in Path("/proc/cpuinfo").read_text():
        print("skipped: this processor has neither AVX512-BF16 nor AMX")
        return {}
    return case(options, folder)


BF16, LORA = {"precision": "bf16"}, {"lora": workloads.LORA}
Cases = dict[str, Case]
CPU_CASES: Cases = {
    "train": partial(training_sides, workloads.FullRows(workloads.GPT2, 4, 256)),
    "train-bf16": partial(if_native_bf16, partial(training_sides, workloads.FullRows(workloads.GPT2, 4, 256, BF16))),
    "qwen3.5": partial(training_sides, workloads.FullRows(workloads.QWEN3_5, 2, 512)),
    "lora": partial(training_sides, workloads.lora_on_chats),
    "decode": decoding_sides,
    "decode16": narrow_decoding_sides,
    "dpo": partial(objective_sides, workloads.dpo_on_pairs, LORA),
    "dpo-full": partial(objective_sides, workloads.dpo_on_pairs, {}),
    "dpo-bf16": partial(if_native_bf16, partial(objective_sides, workloads.dpo_on_pairs, LORA | BF16)),
    "grpo": partial(objective_sides, workloads.grpo_on_prompts, LORA),
    "grpo-bf16": partial(if_native_bf16, partial(objective_sides, workloads.grpo_on_prompts, LORA | BF16)),
}
CARD_CASES: Cases = {name: partial(training_sides, case) for name, case in workloads.CARD_CASES.items()}
CASES = CPU_CASES | CARD_CASES


def compare(sides: Sides, rounds: int) -> None:
    results: dict[str, list[Turn]] = {name: [] for name in sides}
    for _ in range(rounds):
        for name in list(results):
            try:
                results[name].append(sides[name]())
            except CannotRun as reason:
                print(f"{name} cannot run this: {reason}", flush=True)
                del results[name]
    print(f"{'':15}{'tokens/s':>10}{'peak GiB':>10}{'our speed':>11}{'our memory':>12}")
    ours = results.get("finetune", [Turn(float("nan"), None)] * rounds)
    for name, theirs in results.items():
        speed = statistics.median(turn.tokens_per_second for turn in theirs)
        faster = statistics.median(a.tokens_per_second / b.tokens_per_second for a, b in zip(ours, theirs, strict=True))
        peak = statistics.median(turn.peak_bytes or float("nan") for turn in theirs)
        smaller = statistics.median(turn.peak_bytes or float("nan") for turn in ours) / peak
        print(f"{name:15}{speed:10.1f}{peak / GIB:10.2f}{faster:10.2f}x{smaller:11.2f}x  {theirs[-1].note}", flush=True)


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--only", choices=CASES, action="append", help="may be repeated")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--rounds", type=int, default=3, help="turns that each side takes")
    parser.add_argument("--steps", type=int, help="timed steps in a turn (default: 3 on the CPU, 10 on a card)")
    parser.add_argument("--no-compile", dest="compile", action="store_false", help="leave out torch.compile")
    parser.add_argument("--llama-bench", type=Path, help="llama.cpp's program, built for this processor")
    parser.add_argument("--profile", action="store_true", help="list our operations by time, which slows a card down")
    parser.add_argument("--small", action="store_true", help="toy sizes, to try the benchmark itself")
    options = parser.parse_args()
    print(f"{processor()}. Memory is {'resident' if options.device == 'cpu' else 'allocated on the card'}.")
    for name in options.only or (CPU_CASES if options.device == "cpu" else [*CARD_CASES, "decode"]):
        print(f"\n{name}", flush=True)
        with tempfile.TemporaryDirectory() as scratch:
            if sides := CASES[name](options, Path(scratch)):
                compare(sides, options.rounds)


if __name__ == "__main__":
    main()
