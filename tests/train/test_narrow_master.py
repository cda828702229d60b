"""`optimizer.master: "16bit"`: weights and summed gradients in 16 bits, rounded stochastically."""

import json

import numpy as np
import pytest

from harness import case, on
from resuming import assert_same_ending, checkpoints_of, reopen, rewind, saving
from runs import assert_trained_like_pytorch
from tiny_models import read_safetensors

NARROW = {"master": "16bit"}
EVERYTHING = ["optimizer", "gradients", "weights", "activations"]


def dtypes_in(path):
    """The dtypes of the file's matrices, and those of its vectors."""
    data = path.read_bytes()
    header = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])
    del header["__metadata__"]
    return tuple({entry["dtype"] for entry in header.values() if len(entry["shape"]) == rank} for rank in (2, 1))


def movement(models, run):
    before, after = (read_safetensors(folder / "model.safetensors") for folder in (models / "gpt2", run.model))
    return np.concatenate([(after[name] - before[name]).ravel() for name in before if before[name].ndim == 2])


@pytest.mark.parametrize(
    "program, name, precision, shard",
    [
        case("cpu", "gpt2", "fp16", "none"),
        case("1xT4", "llama", "fp16", "none"),
        case("1xP100", "gpt2", "fp16", "none"),
        case("2xT4", "gpt2", "fp16", "none", full=True),
        case("2xT4", "ctrl", "fp16", "optimizer", full=True),
        case("2xT4", "llama", "fp16", "weights"),
        case("1xA100", "gpt2", "bf16", "none", full=True),
    ],
    indirect=["program"],
)
def test_it_follows_pytorch_and_offload_changes_no_bit(finetune, program, train, name, precision, shard):
    changes = {"precision": precision, "optimizer": NARROW, "training": {"micro_batch_size": 1}}
    run = train(program, name, memory={"shard": shard}, **changes)
    assert_trained_like_pytorch(finetune, run, name, precision=precision)
    assert_same_ending(run, train(program, name, memory={"shard": shard, "offload": EVERYTHING}, **changes))


@pytest.mark.parametrize("precision, rate", [("fp16", 2e-6), ("bf16", 2e-5)])
def test_updates_far_below_the_spacing_survive(finetune, train, models, precision, rate):
    def moved(learning_rate, **optimizer):
        optimizer |= {"learning_rate": learning_rate, "schedule": "constant", "warmup_steps": 0}
        return movement(models, train(finetune, precision=precision, optimizer=optimizer, training={"steps": 30}))

    # With a rate of 0, the weights move only by being rounded when they are loaded.
    narrow, wide = moved(rate, **NARROW) - moved(0, **NARROW), moved(rate)
    assert np.mean(narrow == 0) > 0.1
    assert narrow @ wide / (wide @ wide) == pytest.approx(1, abs=0.05)


def test_the_seed_decides_the_rounding(finetune, train):
    first, again, other = (train(finetune, optimizer=NARROW, seed=seed) for seed in (1, 1, 2))
    assert first.summary["precision"] == "bf16"
    assert first.bits() == again.bits() != other.bits()


@pytest.mark.parametrize("precision, stored", [("fp16", "F16"), ("bf16", "BF16")])
def test_checkpoints_store_16_bit_matrices_and_resume_with_the_same_bits(finetune, train, precision, stored):
    changes = {"precision": precision, "optimizer": NARROW | {"name": "adamw8bit"}}
    whole = train(finetune, **saving(changes, save_every=8, micro_batch_size=2))
    assert dtypes_in(checkpoints_of(whole)[0] / "model.safetensors") == ({stored}, {"F32"})
    assert_same_ending(reopen(finetune, rewind(whole, 8)), whole)
    assert "optimizer.master" in reopen(finetune, rewind(whole, 8), "optimizer.master=fp32", status=2).stderr


@on("cpu", "1xT4")
def test_a_sum_that_overflows_fp16_redoes_the_step(finetune, program, train):
    run = train(program, precision="fp16", optimizer=NARROW, training={"initial_loss_scale": 2**22})
    assert run.metrics[0]["retries"] > 0
    assert_trained_like_pytorch(finetune, run, precision="fp16")


def test_adapters_keep_fp32_masters(finetune, train):
    narrow, wide = (train(finetune, precision="bf16", lora={"rank": 2}, optimizer=master) for master in (NARROW, {}))
    assert_same_ending(narrow, wide)


def test_it_needs_a_16_bit_precision(finetune, train):
    stderr = train(finetune, precision="fp32", optimizer=NARROW, status=2).stderr
    assert "optimizer.master" in stderr and "precision" in stderr
