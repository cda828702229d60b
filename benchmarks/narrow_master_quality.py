"""Fine-tunes on a text with fp32 and with 16-bit master weights, in fp16 and in bf16.

Fails unless the 16-bit masters keep 97% of the fall in held-out loss that fp32 masters give at the same precision.
"""

import sys
import tempfile
from pathlib import Path

from measured_runs import argument_parser, processor, train

LEAST_SHARE = 0.97
MODELS = ["distilbert/distilgpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"]


def main() -> int:
    parser = argument_parser(__doc__)
    parser.add_argument("text", type=Path, help="a plain text of about 1 MB, such as tiny Shakespeare")
    parser.add_argument("--models", nargs="+", default=MODELS, help="hub names or absolute paths")
    parser.add_argument("--precisions", nargs="+", default=["bf16", "fp16"])
    parser.add_argument("--learning-rate", type=float, default=1e-5)
    parser.add_argument("--steps", type=int, default=100)
    arguments = parser.parse_args()

    config = {
        "device": "cpu",
        "data": {"train": arguments.text.resolve(), "sequence_length": 128, "eval_fraction": 0.02},
        # Two micro-batches, so that gradients are summed in 16 bits too.
        "training": {"steps": arguments.steps, "batch_size": 2, "micro_batch_size": 1, "eval_every": arguments.steps},
    }
    optimizer = {"learning_rate": arguments.learning_rate, "warmup_steps": arguments.steps // 20}
    print(f"{arguments.steps} steps of 2 x 128 tokens at a rate of {arguments.learning_rate:g}, on {processor()}")
    shares = []
    for model in arguments.models:
        for precision in arguments.precisions:
            ends = {}
            for master in ("fp32", "16bit"):
                settings = config | {
                    "model": model,
                    "precision": precision,
                    "optimizer": optimizer | {"master": master},
                }
                with tempfile.TemporaryDirectory() as scratch:
                    summary = train(arguments.finetune, settings, Path(scratch, "run"), quiet=True).summary
                start, ends[master] = summary["initial_eval_loss"], summary["eval_loss"]
            shares.append((start - ends["16bit"]) / (start - ends["fp32"]))
            losses = (
                f"from {start:.4f} to {ends['fp32']:.4f} with fp32 masters and {ends['16bit']:.4f} with 16-bit ones"
            )
            print(f"{model} in {precision}: {losses}, which keep {shares[-1]:.1%}", flush=True)
    return 0 if min(shares) >= LEAST_SHARE else 1


if __name__ == "__main__":
    sys.exit(main())
