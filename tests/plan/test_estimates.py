"""The steps, speed and time that `plan` estimates. For cards these are calculated, so nothing here is timed."""

import pytest

from harness import FIXTURES
from runs import only
from tiny_models import write_rows

# In the GEMMs of Qwen2.5 1.5B, and in one pair of a query and a key over its 28 layers.
QWEN_FLOPS_A_TOKEN = 6 * (28 * 46_792_704 + 1536 * 151_936)
QWEN_FLOPS_A_PAIR = 28 * 7 * 2 * 1536


@pytest.fixture
def plan_qwen(finetune, train, tmp_path):
    def plan(gpus, length=1024, batch=64, status=0, **changes):
        settings = {"data": only(tmp_path / "absent.jsonl", sequence_length=length), "training": {"batch_size": batch}}
        config = train.configure(model=FIXTURES / "full-size/qwen2.5-1.5b", **settings | changes)
        return finetune.json("plan", "--config", config, "--gpus", gpus, "--host-gib", 60, "--json", status=status)

    return plan


# The makers' peaks for 16-bit GEMMs with fp32 sums.
@pytest.mark.parametrize("card, tflops", [("P100", 9.3), ("T4", 65), ("A100", 312), ("RTX4090", 165), ("H100", 989)])
def test_speed_is_a_share_of_the_cards_own_peak(plan_qwen, card, tflops):
    plan = plan_qwen(card)
    assert 0.15 < plan["tokens_per_second"] * QWEN_FLOPS_A_TOKEN / (tflops * 1e12) < 0.85
    assert plan["steps"] == 6
    assert plan["seconds"] == pytest.approx(6 * 64 * 1023 / plan["tokens_per_second"])


def test_attention_costs_at_least_its_flops(plan_qwen):
    recomputed = {"memory": {"recompute": "full"}}
    short, long = (1 / plan_qwen("H200", n, 32768 // n, **recomputed)["tokens_per_second"] for n in (512, 32768))
    assert long - short > (32768 - 512) / 2 * QWEN_FLOPS_A_PAIR / 989e12


def test_a_second_card_gains_less_over_a_slower_link(plan_qwen):
    def gain(card):
        one, two = (plan_qwen(f"{count}x{card}", 256, 8)["tokens_per_second"] for count in (1, 2))
        return two / one

    assert gain("L40S") < 1 < gain("A100") < 2


def test_offload_costs_at_least_its_bytes_on_the_bus(plan_qwen):
    plan = plan_qwen("A100", 16, 1, memory={"offload": "optimizer"})
    assert plan["seconds"] / plan["steps"] > 12 * plan["parameters"] / 32e9


@pytest.mark.parametrize(
    "gpus, count, gib",
    [("A10G", 1, 24), ("2xL40S", 2, 48), ("1xRTX 3060", 1, 12), ("2x3090", 2, 24), ("4090", 1, 24), ("rtx-5090", 1, 32)]
    + [("8xH200", 8, 141), ("B200", 1, 180), ("2x24GB", 2, 24), ("48gb", 1, 48)],
)
def test_cards_by_name_and_by_size(finetune, train, gpus, count, gib):
    arguments = ["plan", "--config", train.configure(), "--gpus", gpus]
    plan = finetune.json(*arguments, "--json")
    assert (plan["world_size"], plan["precision"]) == (count, "bf16")
    [row] = (line for line in finetune.run(*arguments).stdout.splitlines() if "each GPU" in line)
    assert 0.85 * gib < float(row.split()[-2]) < gib


def test_steps_and_rows_come_from_the_data(finetune, train, tmp_path):
    def plan(label):
        rows = write_rows(tmp_path / "rows.jsonl", [{"input_ids": [5] * 21, "labels": [label] * 11 + [5] * 10}] * 10)
        settings = {"data": only(rows, sequence_length=32), "training": {"steps": None, "epochs": 2, "batch_size": 4}}
        run = train(finetune, **settings)
        plan = finetune.json("plan", "--config", run.config, "--gpus", "T4", "--json")
        assert plan["steps"] == len(run.metrics) == 6
        assert plan["tokens_per_second"] * plan["seconds"] == pytest.approx(sum(run.column("tokens")))
        return plan

    assert plan(5)["tokens_per_second"] == pytest.approx(2 * plan(-100)["tokens_per_second"], rel=0.1)


def test_the_text_calls_it_an_estimate_and_says_what_is_unknown(finetune, train, tmp_path):
    assert "Estimated from this CPU's speed" in finetune.run("plan", "--config", train.configure()).stdout
    config = train.configure(data=only(tmp_path / "absent.jsonl", sequence_length=8), training={"steps": None})
    assert "needs the data or training.steps" in finetune.run("plan", "--config", config, "--gpus", "T4").stdout
    plan = finetune.json("plan", "--config", config, "--gpus", "T4", "--json")
    assert (plan["steps"], plan["seconds"]) == (None, None) and plan["tokens_per_second"] > 0
