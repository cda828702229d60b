"""Asks `finetune plan` for the largest model that each method fits on one and on two T4s. Needs no GPU."""

import json
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from measured_runs import GIB, argument_parser

KEYS = ["num_hidden_layers", "hidden_size", "intermediate_size", "num_attention_heads", "num_key_value_heads"]
KEYS += ["vocab_size", "tie_word_embeddings", "model_type"]
# From small to large.
MODELS = {
    "Qwen2.5 0.5B": (24, 896, 4864, 14, 2, 151936, True, "qwen2"),
    "Llama 3.2 1B": (16, 2048, 8192, 32, 8, 128256, True, "llama"),
    "Qwen2.5 1.5B": (28, 1536, 8960, 12, 2, 151936, True, "qwen2"),
    "SmolLM2 1.7B": (24, 2048, 8192, 32, 32, 49152, True, "llama"),
    "Llama 3.2 3B": (28, 3072, 8192, 24, 8, 128256, True, "llama"),
    "Mistral 7B": (32, 4096, 14336, 32, 8, 32000, False, "mistral"),
    "Llama 3 8B": (32, 4096, 14336, 32, 8, 128256, False, "llama"),
    "Llama 2 13B": (40, 5120, 13824, 40, 40, 32000, False, "llama"),
    "Qwen2.5 14B": (48, 5120, 13824, 40, 8, 152064, False, "qwen2"),
    "Qwen2.5 32B": (64, 5120, 27648, 40, 8, 152064, False, "qwen2"),
    "Llama 3.1 70B": (80, 8192, 28672, 64, 8, 128256, False, "llama"),
}
METHODS: dict[str, dict[str, Any]] = {
    "Every weight, AdamW on the cards": {"memory": {"offload": "none"}},
    "Every weight, AdamW with offload allowed": {},
    "Every weight, `adamw8bit` with offload allowed": {"optimizer": {"name": "adamw8bit"}},
    "The same with 16-bit masters": {"optimizer": {"name": "adamw8bit", "master": "16bit"}},
    "LoRA, rank 16": {"lora": {}},
    "QLoRA, rank 16": {"lora": {"base": "nf4"}},
}


def largest(finetune: Path, folder: Path, method: dict[str, Any], gpus: str) -> str:
    config = {"model": str(folder), "data": {"train": "none", "sequence_length": 2048}, "output": "none"} | method
    (folder / "run.json").write_text(json.dumps(config))
    command = [str(finetune), "plan", "--config", str(folder / "run.json"), "--gpus", gpus, "--host-gib=28", "--json"]
    best = "none"
    for name, shape in MODELS.items():
        (folder / "config.json").write_text(json.dumps(dict(zip(KEYS, shape, strict=True))))
        plan = json.loads(subprocess.run(command, capture_output=True, check=False).stdout)
        if not plan["fits"]:
            break
        best = f"{name} ({plan['device_bytes'] / GIB:.1f}, {plan['host_bytes'] / GIB:.1f})"
    return best


def main() -> None:
    finetune = argument_parser(__doc__).parse_args().finetune
    print("| Method | 1 x 16 GB | 2 x 16 GB |\n| --- | --- | --- |")
    with tempfile.TemporaryDirectory() as scratch:
        for name, method in METHODS.items():
            one, two = (largest(finetune, Path(scratch), method, gpus) for gpus in ("1xT4", "2xT4"))
            print(f"| {name} | {one} | {two} |", flush=True)


if __name__ == "__main__":
    main()
