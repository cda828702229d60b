"""Quantises a model with `finetune export` and with llama-quantize, and scores both files in llama.cpp.

Fails unless each k-quant's perplexity is at most 1% above that of llama-quantize's file.
"""

import re
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from measured_runs import argument_parser, measure, processor

MOST_EXCESS = 0.01
MIXES = ["q4_k_m", "q5_k_m", "q6_k"]
CONTEXT = 512


def perplexity(command: Sequence[str | Path], gguf: Path) -> float:
    log = subprocess.run(
        [*command, "--model", gguf], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ).stdout
    found = re.search(r"Final estimate: PPL = ([\d.]+)", log)
    return float(found[1]) if found else sys.exit(log)


def main() -> int:
    parser = argument_parser(__doc__)
    parser.add_argument("text", type=Path, help="a plain text, such as tiny Shakespeare")
    parser.add_argument("--llama-cpp", type=Path, required=True, help="the folder of llama.cpp's programs")
    parser.add_argument("--model", default="openai-community/gpt2", help="a hub name or a folder")
    parser.add_argument("--chunks", type=int, default=16, help=f"how many windows of {CONTEXT} tokens to score")
    parser.add_argument("--threads", type=int, default=1, help="for llama.cpp")
    arguments = parser.parse_args()

    export = [arguments.finetune, "export", "--model", arguments.model, "--format", "gguf"]
    score = [arguments.llama_cpp / "llama-perplexity", "--file", arguments.text, "--threads", str(arguments.threads)]
    score += ["--ctx-size", str(CONTEXT), "--batch-size", str(CONTEXT), "--chunks", str(arguments.chunks)]
    excesses = []
    with tempfile.TemporaryDirectory() as scratch:
        whole = Path(scratch, "f32.gguf")
        measure([*export, "--dtype", "f32", "--output", whole], quiet=True)
        print(f"{arguments.model} on {processor()}: perplexity {perplexity(score, whole):.3f} at f32", flush=True)
        for mix in MIXES:
            ours, theirs = Path(scratch, f"{mix}.gguf"), Path(scratch, "theirs.gguf")
            measure([*export, "--dtype", mix, "--output", ours], quiet=True)
            measure([arguments.llama_cpp / "llama-quantize", whole, theirs, mix, str(arguments.threads)], quiet=True)
            own, reference = perplexity(score, ours), perplexity(score, theirs)
            excesses.append(own / reference - 1)
            print(f"{mix}: {own:.3f}, against llama-quantize's {reference:.3f} ({excesses[-1]:+.2%})", flush=True)
    return int(max(excesses) > MOST_EXCESS)


if __name__ == "__main__":
    sys.exit(main())
