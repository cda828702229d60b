"""TRL's side of the benchmarks of DPO and GRPO: times the steps of a finetune config. Prints JSON.

usage: trl_side.py RUN_JSON
"""

import json
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import datasets
import peft
import torch
import transformers
import trl


def make_trainer(config: dict[str, Any], folder: str) -> Any:
    """TRL's fastest settings: no recomputation, and DPO's reference scored beforehand, which is not timed."""
    narrow, lora, training = config["precision"] == "bf16", config.get("lora"), config["training"]
    dtype = torch.bfloat16 if narrow and lora else torch.float32
    tokenizer = transformers.AutoTokenizer.from_pretrained(config["model"])
    rows = [json.loads(line) for line in Path(config["data"]["train"]).read_text().splitlines()]
    shared = {
        "model": transformers.AutoModelForCausalLM.from_pretrained(config["model"], dtype=dtype),
        "train_dataset": datasets.Dataset.from_list(rows),
        "processing_class": tokenizer,
        "peft_config": lora and peft.LoraConfig(r=lora["rank"], lora_alpha=lora["alpha"], target_modules="all-linear"),
    }
    settings = dict(output_dir=folder, max_steps=training["steps"], use_cpu=True, bf16=narrow, save_strategy="no")
    settings |= dict(gradient_checkpointing=False, train_sampling_strategy="sequential", logging_steps=1, report_to=[])
    if "dpo" in config:
        size = training["batch_size"]
        arguments = trl.DPOConfig(per_device_train_batch_size=size, precompute_ref_log_probs=True, **settings)
        return trl.DPOTrainer(args=arguments, **shared)
    grpo = config["grpo"]
    arguments = trl.GRPOConfig(
        per_device_train_batch_size=training["batch_size"] * grpo["generations"],
        num_generations=grpo["generations"],
        max_completion_length=grpo["max_new_tokens"],
        shuffle_dataset=False,
        **settings,
    )
    return trl.GRPOTrainer(
        reward_funcs=lambda completions, **_: [index % 2 for index in range(len(completions))], args=arguments, **shared
    )


def targets_in(trainer: Any, config: dict[str, Any], step: int) -> float:
    size = config["training"]["batch_size"]
    if "grpo" in config:
        length = trainer.state.log_history[step]["completions/mean_length"]
        return float(length * size * config["grpo"]["generations"])
    pairs = trainer.train_dataset[step * size : (step + 1) * size]
    return sum(map(len, pairs["chosen_ids"] + pairs["rejected_ids"]))


def main() -> None:
    config = json.loads(Path(sys.argv[1]).read_text())
    torch.set_num_threads(config["threads"])
    times: list[float] = []
    clock = transformers.TrainerCallback()
    clock.on_step_begin = clock.on_step_end = lambda *_, **__: times.append(time.perf_counter())
    with tempfile.TemporaryDirectory() as folder:
        trainer = make_trainer(config, folder)
        trainer.add_callback(clock)
        trainer.train()
    steps = [
        {"tokens": targets_in(trainer, config, step), "seconds": end - start}
        for step, (start, end) in enumerate(zip(times[::2], times[1::2], strict=True))
    ]
    print("\n" + json.dumps({"steps": steps, "device_bytes": None, "about": f"TRL {trl.__version__}"}))


if __name__ == "__main__":
    main()
