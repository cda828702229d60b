"""`finetune plan`, and what "auto" does when memory is short."""

import pytest

from harness import FIXTURES, ROOT
from runs import assert_trained_like_pytorch

MIB, GIB = 2**20, 2**30
CTRL_PARAMETERS = 1_637_964_550


@pytest.fixture
def plan_ctrl(finetune, train):
    """Plans full-size CTRL with exact AdamW in fp16 at 8 x 256 tokens, from its config.json alone."""

    def plan(gpus, *flags, host_gib=30, status=0, **changes):
        settings = {"precision": "fp16", "data": {"sequence_length": 256}, "training": {"batch_size": 8}} | changes
        config = train.configure("ctrl", model=FIXTURES / "full-size/ctrl", **settings)
        arguments = ["plan", "--config", config, "--gpus", gpus, "--host-gib", host_gib, *flags]
        return (
            finetune.json(*arguments, status=status) if "--json" in flags else finetune.run(*arguments, status=status)
        )

    return plan


@pytest.mark.parametrize(
    "gpus, offload, most_mib", [("2xP100", "none", 14_988), ("2xT4", "auto", 13_788), ("1xT4", "auto", 14_300)]
)
def test_ctrl_fits_16_gb_cards(plan_ctrl, gpus, offload, most_mib):
    plan = plan_ctrl(gpus, "--json", memory={"offload": offload})
    assert plan["fits"]
    assert plan["device_bytes"] <= most_mib * MIB
    assert plan["host_bytes"] < 28 * GIB
    # Weights, gradients and both moments have to be somewhere.
    assert int(gpus[0]) * plan["device_bytes"] + plan["host_bytes"] > 16 * CTRL_PARAMETERS
    assert plan["disk_bytes"] >= 4 * CTRL_PARAMETERS


def test_each_stage_of_sharding_saves_memory(plan_ctrl):
    sizes = [
        plan_ctrl(
            "2xA100",
            "--json",
            training={"batch_size": 8, "micro_batch_size": 1},
            memory={"shard": shard, "offload": "none", "recompute": "full"},
        )["device_bytes"]
        for shard in ("none", "optimizer", "gradients", "weights")
    ]
    assert sizes[0] > sizes[1] > sizes[2] > sizes[3] > 8 * CTRL_PARAMETERS


def test_auto_gives_up_no_speed_when_there_is_room(plan_ctrl):
    plan = plan_ctrl("1xH100", "--json")
    assert (plan["micro_batch_size"], plan["memory"]["offload"]) == (8, "none")
    assert plan["memory"]["recompute"] in ("none", 0)


def test_the_host_holds_no_model_copy_for_each_rank(plan_ctrl):
    def host_bytes(gpus):
        return plan_ctrl(gpus, "--json", host_gib=64, memory={"offload": "optimizer"})["host_bytes"]

    assert host_bytes("4xT4") - host_bytes("2xT4") < 2 * 2 * CTRL_PARAMETERS


def test_the_table_names_every_part(plan_ctrl):
    table = plan_ctrl("2xP100").stdout.lower()
    parts = ["weights", "gradients", "optimizer", "activations", "reserve", "host", "disk", "generat"]
    assert [part for part in parts if part not in table] == [], table


def test_a_run_that_does_not_fit_exits_3_with_a_change_that_does(plan_ctrl):
    forbidden = {"offload": "none"}
    assert not plan_ctrl("1xT4", "--json", memory=forbidden, status=3)["fits"]
    result = plan_ctrl("1xT4", memory=forbidden, status=3)
    assert "memory.offload" in result.stdout + result.stderr


def test_too_little_host_ram_is_named_and_8_bit_state_is_only_suggested(plan_ctrl):
    result = plan_ctrl("1xT4", host_gib=12, status=3)
    assert "adamw8bit" in result.stdout + result.stderr
    assert plan_ctrl("1xT4", "--json", host_gib=12, optimizer={"name": "adamw8bit"})["fits"]


@pytest.mark.parametrize(
    "file, shape, gpus",
    [
        ("ctrl-2xp100.json", "ctrl", "2xP100"),
        ("ctrl-2xt4.json", "ctrl", "2xT4"),
        ("ctrl-1x16gb.json", "ctrl", "1xT4"),
        ("ctrl-1x16gb.json", "ctrl", "1xP100"),
        ("gpt2-xl-2xt4.json", "gpt2-xl", "2xT4"),
        ("llama3-8b-qlora-1xt4.json", "llama3-8b", "1xT4"),
        ("llama3-8b-lora-2xt4.json", "llama3-8b", "2xT4"),
        ("qwen3.5-9b-lora-2xt4.json", "qwen3.5-9b", "2xT4"),
        ("qwen2.5-1.5b-2xt4.json", "qwen2.5-1.5b", "2xT4"),
    ],
)
def test_the_ready_configs_fit_their_cards(finetune, file, shape, gpus):
    arguments = ["--config", ROOT / "configs" / file, "--set", f"model={FIXTURES / 'full-size' / shape}"]
    assert finetune.json("plan", *arguments, "--gpus", gpus, "--host-gib", 30, "--json")["fits"]


def test_frozen_weights_are_held_once_with_no_gradient_or_optimizer_state(finetune, train):
    def plan(base):
        config = train.configure(
            model=FIXTURES / "full-size/llama3-8b",
            lora={"rank": 1, "base": base},
            data={"sequence_length": 16},
            training={"batch_size": 1},
            memory={"offload": "none"},
        )
        return finetune.json("plan", "--config", config, "--gpus", "1xH100", "--host-gib", 30, "--json")

    # NF4 takes half a byte for each weight in the blocks, and four bytes for every 64.
    embeddings, blocks = 2 * 128_256 * 4096, 32 * 4096 * (2 * 4096 + 2 * 1024 + 3 * 14_336)
    for base, weights in [("auto", 2 * (embeddings + blocks)), ("nf4", 2 * embeddings + blocks * (1 / 2 + 4 / 64))]:
        assert weights < plan(base)["device_bytes"] < weights + GIB


@pytest.mark.parametrize("gpus", ["2xP1000", "0xT4", "two", "2x", "2x0GB", "2x24", "2x24GBx"])
def test_cards_that_are_not_known(finetune, train, gpus):
    assert "T4" in finetune.run("plan", "--config", train.configure(), "--gpus", gpus, status=2).stderr


def test_a_tight_limit_changes_the_layout_but_not_the_result(finetune, train):
    roomy = train(finetune, "gpt2-head80")
    limit = 0.9 * roomy.summary["planned_bytes"]
    tight = train(finetune, "gpt2-head80", memory={"limit_gib": limit / GIB})
    assert tight.summary["planned_bytes"] <= limit
    assert_trained_like_pytorch(finetune, tight, "gpt2-head80")


def test_training_that_does_not_fit_exits_3_before_the_weights_load(finetune, train, gpt2_copy):
    (gpt2_copy / "model.safetensors").unlink()
    run = train(finetune, model=gpt2_copy, memory={"limit_gib": 1e-4}, status=3)
    assert "limit_gib" in run.stderr
