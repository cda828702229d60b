"""The models and rows that the speed benchmarks use. All weights and tokens are random, so no network is needed."""

import json
import os
import random
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from measured_runs import random_rows, train

NO_DROPOUT = {"attn_pdrop": 0.0, "embd_pdrop": 0.0, "resid_pdrop": 0.0}
# With it, no answer can be skipped for having no advantage.
ALTERNATING_REWARD = {"command": "n=0; while read -r _; do echo $((n % 2)); n=$((n + 1)); done"}
GPT2 = {"model_type": "gpt2", "n_layer": 12, "n_embd": 768, "n_head": 12, "vocab_size": 50257} | NO_DROPOUT
SMOLLM2 = {
    "model_type": "llama",
    "num_hidden_layers": 30,
    "hidden_size": 576,
    "intermediate_size": 1536,
    "num_attention_heads": 9,
    "num_key_value_heads": 3,
    "max_position_embeddings": 8192,
    "vocab_size": 49152,
    "tie_word_embeddings": True,
    "torch_dtype": "bfloat16",
}
GPT2_XL = GPT2 | {"n_layer": 48, "n_embd": 1600, "n_head": 25}
CTRL = {
    "model_type": "ctrl",
    "n_layer": 48,
    "n_embd": 1280,
    "n_head": 16,
    "dff": 8192,
    "vocab_size": 246534,
} | NO_DROPOUT
QWEN = {
    "model_type": "qwen2",
    "num_hidden_layers": 28,
    "hidden_size": 1536,
    "intermediate_size": 8960,
    "num_attention_heads": 12,
    "num_key_value_heads": 2,
    "max_position_embeddings": 32768,
    "vocab_size": 151936,
    "tie_word_embeddings": True,
    "torch_dtype": "bfloat16",
}
LLAMA_8B = QWEN | {
    "model_type": "llama",
    "num_hidden_layers": 32,
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "vocab_size": 128256,
    "tie_word_embeddings": False,
}
# 101M parameters, with the published models' heads and their three DeltaNet layers to one of attention.
QWEN3_5 = {
    "model_type": "qwen3_5_text",
    "num_hidden_layers": 12,
    "hidden_size": 640,
    "intermediate_size": 2240,
    "num_attention_heads": 4,
    "num_key_value_heads": 1,
    "linear_num_key_heads": 8,
    "linear_num_value_heads": 8,
    "vocab_size": 20480,
    "tie_word_embeddings": True,
}
THREADS = len(os.sched_getaffinity(0))


def run_config(folder: Path, shape: dict[str, Any], device: str, steps: int, batch: int) -> dict[str, Any]:
    """All but the `data` section."""
    (folder / "config.json").write_text(json.dumps(shape))
    return {
        "model": folder,
        "init": "random",
        "device": device,
        "gpus": 1,
        "threads": THREADS,
        "precision": "fp32" if device == "cpu" else "auto",
        "training": {"steps": steps, "batch_size": batch},
        "optimizer": {"learning_rate": 1e-4, "clip_norm": 1.0, "schedule": "constant"},
    }


@dataclass(frozen=True)
class FullRows:
    """Training on a batch of equally long rows, in which every token is a target."""

    shape: dict[str, Any]
    rows: int
    length: int
    settings: dict[str, Any] = field(default_factory=dict)

    def __call__(self, folder: Path, device: str, steps: int) -> dict[str, Any]:
        data = random_rows(folder / "rows.jsonl", steps * self.rows, self.length, self.shape["vocab_size"])
        return run_config(folder, self.shape, device, steps, self.rows) | {"data": data} | self.settings

    def shrunk(self) -> "FullRows":
        """The same case on a toy, to try the benchmark itself."""
        toy = {"n_layer": 1, "num_hidden_layers": 1, "n_embd": 64, "hidden_size": 64, "n_head": 2, "vocab_size": 256}
        toy |= {"num_attention_heads": 2, "num_key_value_heads": 1, "dff": 64, "intermediate_size": 64}
        return FullRows({key: toy.get(key, value) for key, value in self.shape.items()}, 2, 16, self.settings)


LORA = {"rank": 16, "alpha": 32}
LIKE_A_T4: dict[str, Any] = {"precision": "fp16", "memory": {"limit_gib": 14}}
# With no precision, a case runs in bf16 from Ampere on and in fp16 before.
CARD_CASES = {
    "gpt2": FullRows(GPT2, 32, 1024),
    "gpt2-xl": FullRows(GPT2_XL, 16, 1024),
    "qwen": FullRows(QWEN, 64, 1024),
    "qwen-long": FullRows(QWEN, 2, 8192),
    "qwen-lora": FullRows(QWEN, 2, 512, {"lora": LORA}),
    "llama-lora": FullRows(LLAMA_8B, 8, 2048, {"lora": LORA}),
    "llama-qlora": FullRows(LLAMA_8B, 8, 2048, LIKE_A_T4 | {"lora": LORA | {"base": "nf4"}}),
    "ctrl": FullRows(CTRL, 8, 256, {"precision": "fp16"}),
    "ctrl-14gib": FullRows(CTRL, 8, 256, LIKE_A_T4),
}


def lora_on_chats(folder: Path, device: str, steps: int) -> dict[str, Any]:
    """A row is a question, which carries no loss, and an answer. Their lengths are log-normal, as in chat data."""
    draw = random.Random(0)
    with (folder / "rows.jsonl").open("w") as rows:
        for _ in range(steps * 8):
            question, answer = (min(2 + int(draw.lognormvariate(mean, 0.7)), 256) for mean in (3.5, 4.0))
            ids = draw.choices(range(49152), k=question + answer)
            print(json.dumps({"input_ids": ids, "labels": [-100] * question + ids[question:]}), file=rows)
    data = {"train": folder / "rows.jsonl", "shuffle": False, "packing": False, "eval_fraction": 0}
    config = run_config(folder, SMOLLM2, device, steps, batch=8)
    return config | {"data": data | {"sequence_length": 512}, "lora": LORA}


def on_letters(model: Path, folder: Path, steps: int, rows: list[dict[str, str]]) -> dict[str, Any]:
    """A run of `random_model` that takes all the rows, in order."""
    (folder / "letters.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    data = {"train": folder / "letters.jsonl", "shuffle": False, "eval_fraction": 0}
    training = {"steps": steps, "batch_size": len(rows) // steps, "sample_prompts": []}
    return {"model": model, "device": "cpu", "threads": THREADS, "data": data, "training": training}


def letters(draw: random.Random, mean: float) -> str:
    """Each is a token of `random_model`. Their number is log-normal, as in chat data."""
    return "".join(draw.choices("cdefghijklmnopqrstuvwxyz", k=min(2 + int(draw.lognormvariate(mean, 0.5)), 192)))


def dpo_on_pairs(model: Path, folder: Path, steps: int) -> dict[str, Any]:
    draw = random.Random(0)
    means = {"prompt": 3.5, "chosen": 4.3, "rejected": 4.3}
    rows = [{name: letters(draw, mean) for name, mean in means.items()} for _ in range(steps * 4)]
    config = on_letters(model, folder, steps, rows)
    # Every side takes a step in one micro-batch.
    return config | {"dpo": {}, "training": config["training"] | {"micro_batch_size": 8}}


def grpo_on_prompts(model: Path, folder: Path, steps: int) -> dict[str, Any]:
    draw = random.Random(0)
    config = on_letters(model, folder, steps, [{"prompt": letters(draw, 3.5)} for _ in range(steps * 2)])
    return config | {"grpo": {"reward": ALTERNATING_REWARD, "generations": 8, "max_new_tokens": 64}}


def write_tokenizer(folder: Path) -> None:
    """It knows little more than the 256 bytes."""
    printable = [chr(code) for code in [*range(33, 127), *range(161, 173), *range(174, 324)]]
    tokens = [*printable, "ab", "<|endoftext|>"]
    (folder / "vocab.json").write_text(json.dumps({token: index for index, token in enumerate(tokens)}))
    (folder / "tokenizer_config.json").write_text(json.dumps({"tokenizer_class": "GPT2Tokenizer"}))
    (folder / "merges.txt").write_text("a b\n")


def random_model(finetune: Path, folder: Path, shape: dict[str, Any]) -> Path:
    """A whole model folder."""
    write_tokenizer(folder)
    config = run_config(folder, shape, "cpu", steps=1, batch=1) | {"data": random_rows(folder / "rows.jsonl", 1, 2, 9)}
    train(finetune, config, folder / "made", quiet=True)
    return folder / "made/model"
