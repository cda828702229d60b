"""PyTorch's side of the benchmarks, in a process of its own so that its memory can be measured. Prints JSON.

usage: pytorch_side.py train RUN_JSON               time the steps of a finetune config, from random weights
       pytorch_side.py train-compiled RUN_JSON      the same under torch.compile
       pytorch_side.py decode MODEL DEVICE TOKENS   time greedy generation
       pytorch_side.py loss MODEL RUN_JSON          the loss of that config's first batch under the weights in MODEL
"""

import contextlib
import gc
import importlib.util
import itertools
import json
import sys
import time
from pathlib import Path
from typing import Any

import torch
import transformers


def read_batches(config: dict[str, Any]) -> list[tuple[Any, Any]]:
    """Ids and labels, padded on the right to the batch's longest row. Causal attention needs no mask for that."""
    rows = [json.loads(line) for line in Path(config["data"]["train"]).read_text().splitlines()]
    size = config["training"]["batch_size"]

    def padded(batch: list[dict[str, list[int]]], key: str, padding: int) -> Any:
        tensors = [torch.tensor(row.get(key, row["input_ids"])) for row in batch]
        return torch.nn.utils.rnn.pad_sequence(tensors, batch_first=True, padding_value=padding)

    batches = (rows[first : first + size] for first in range(0, len(rows), size))
    return [(padded(batch, "input_ids", 0), padded(batch, "labels", -100)) for batch in batches]


def half_precision(device: str) -> Any:
    return torch.float16 if device == "cuda" and torch.cuda.get_device_capability()[0] < 8 else torch.bfloat16


def report(device: str, steps: list[dict[str, float]]) -> dict[str, Any]:
    card = f", {torch.cuda.get_device_name()}" if device == "cuda" else ""
    return {
        "steps": steps,
        "device_bytes": torch.cuda.max_memory_allocated() if device == "cuda" else None,
        "about": f"PyTorch {torch.__version__}, transformers {transformers.__version__}{card}",
    }


def dtype_of(config: dict[str, Any]) -> Any:
    named = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}
    return named.get(config["precision"], half_precision(config["device"]))


def quantise_blocks(model: Any, dtype: Any) -> None:
    """Gives each linear layer but the head to bitsandbytes, which rounds it to NF4 when it moves to a device."""
    import bitsandbytes

    for name, layer in list(model.named_modules()):
        if isinstance(layer, torch.nn.Linear) and layer is not model.get_output_embeddings():
            narrow = bitsandbytes.nn.Linear4bit(
                layer.in_features, layer.out_features, layer.bias is not None, dtype, quant_type="nf4", device="meta"
            )
            narrow.weight = bitsandbytes.nn.Params4bit(layer.weight.data, requires_grad=False, quant_type="nf4")
            narrow.bias = layer.bias
            model.set_submodule(name, narrow)
    model.is_loaded_in_4bit = True


def build(config: dict[str, Any]) -> Any:
    """Trained weights are fp32, and frozen ones have the run's precision."""
    lora = config.get("lora")
    shape = transformers.AutoConfig.from_pretrained(config["model"], use_cache=False)
    quantised = lora is not None and lora.get("base") == "nf4"
    with torch.device("cpu" if quantised else config["device"]):
        dtype = dtype_of(config) if lora else torch.float32
        model = transformers.AutoModelForCausalLM.from_config(shape, dtype=dtype)
    if quantised:
        quantise_blocks(model, dtype)
    model.to(config["device"])
    if lora:
        import peft

        settings = peft.LoraConfig(r=lora["rank"], lora_alpha=lora["alpha"], target_modules="all-linear")
        model = peft.get_peft_model(model, settings)
    return model.train()


def take_steps(config: dict[str, Any], compiled: bool, rows_at_once: int, recompute: bool) -> list[dict[str, float]]:
    """PyTorch's best ordinary settings: SDPA where the model has it, fused AdamW, no KV cache, and autocast."""
    device, dtype = config["device"], dtype_of(config)
    model = build(config)
    if recompute:
        model.gradient_checkpointing_enable({"use_reentrant": False})
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(trained, lr=config["optimizer"]["learning_rate"], fused=True)
    scaler = torch.amp.GradScaler(device, enabled=dtype == torch.float16)
    forward = torch.compile(model) if compiled else model
    steps = []
    for ids, labels in read_batches(config):
        started = time.perf_counter()
        targets = int((labels[:, 1:] != -100).sum())
        for some_ids, some_labels in zip(ids.split(rows_at_once), labels.split(rows_at_once), strict=True):
            share = int((some_labels[:, 1:] != -100).sum()) / targets
            with torch.autocast(device, dtype, enabled=dtype != torch.float32):
                loss = share * forward(input_ids=some_ids.to(device), labels=some_labels.to(device)).loss
            scaler.scale(loss).backward()
        scaler.unscale_(optimizer)
        torch.nn.utils.clip_grad_norm_(trained, config["optimizer"]["clip_norm"])
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
        loss.item()  # Waits for the card, as logging a step does.
        steps.append({"seconds": time.perf_counter() - started, "tokens": targets})
    return steps


def train(config: dict[str, Any], compiled: bool) -> dict[str, Any]:
    """As a user would, it halves the micro-batch until the run fits, and only then tries activation checkpointing."""
    device, batch = config["device"], config["training"]["batch_size"]
    torch.set_num_threads(config["threads"])
    if config.get("lora", {}).get("base") == "nf4" and not importlib.util.find_spec("bitsandbytes"):
        return {"cannot": "bitsandbytes is not installed"}
    if device == "cuda" and (limit := config.get("memory", {}).get("limit_gib")):
        torch.cuda.set_per_process_memory_fraction(min(1.0, limit * 2**30 / torch.cuda.mem_get_info()[1]))
    # CTRL has no activation checkpointing in transformers.
    is_ctrl = transformers.AutoConfig.from_pretrained(config["model"]).model_type == "ctrl"
    sizes = [batch >> halvings for halvings in range(batch.bit_length())]
    for recompute, rows_at_once in itertools.product([False] if is_ctrl else [False, True], sizes):
        with contextlib.suppress(torch.OutOfMemoryError):
            result = report(device, take_steps(config, compiled, rows_at_once, recompute))
            result["about"] += f", micro-batch {rows_at_once}" + (", recomputed" if recompute else "")
            return result
        torch.compiler.reset()
        gc.collect()
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
    return {"cannot": "it runs out of memory"}


def decode(folder: str, device: str, tokens: int) -> dict[str, Any]:
    dtype = half_precision(device) if device == "cuda" else torch.float32
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=dtype, attn_implementation="sdpa").to(
        device
    )
    prompt = torch.tensor([[64]], device=device)
    # The first, short call warms up.
    for count in (4, tokens):
        started = time.perf_counter()
        model.generate(prompt, do_sample=False, min_new_tokens=count, max_new_tokens=count).tolist()
    return report(device, [{"seconds": time.perf_counter() - started, "tokens": tokens}])


def first_loss(folder: str, config: dict[str, Any]) -> float:
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32).eval()
    with torch.no_grad():
        # A row at a time keeps the logits small. The rows are equally long, so the mean of means is the mean.
        losses = [model(row[None], labels=row[None]).loss for row in read_batches(config)[0][0]]
    return float(torch.stack(losses).mean())


def main(mode: str, *arguments: str) -> Any:
    if mode == "decode":
        return decode(arguments[0], arguments[1], int(arguments[2]))
    config = json.loads(Path(arguments[-1]).read_text())
    return first_loss(arguments[0], config) if mode == "loss" else train(config, compiled=mode == "train-compiled")


if __name__ == "__main__":
    print(json.dumps(main(*sys.argv[1:])))
