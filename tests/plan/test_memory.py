"""The plan is the run: memory is allocated once, and the card sees what was planned."""

import dataclasses
import json
import sys

import numpy as np
import pytest

from harness import FIXTURES, ROOT, CardReport
from runs import assert_trained_like_pytorch, merged, only
from tiny_llamas import family
from tiny_models import write_rows

# Runs a command and ends stderr with its peak resident KiB. A child of pytest itself would start at pytest's peak.
MEASURE = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True);"
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss, file=sys.stderr)"
)


def assert_kept_to_the_plan(run, cards):
    assert len(cards) == run.summary["world_size"]
    for card in cards:
        assert card["peak_bytes"] == run.summary["planned_bytes"]
        assert card["allocations_after_first_launch"] == 0


@pytest.mark.parametrize(
    "gpus, precision, memory",
    [
        ("1xT4", "fp32", {}),
        ("1xT4", "fp16", {"recompute": "full", "offload": "optimizer"}),
        ("2xT4", "fp16", {"shard": "weights"}),
        ("3xT4", "fp32", {"shard": "gradients", "offload": "optimizer"}),
    ],
    ids=str,
)
def test_a_card_sees_what_plan_foretold(finetune, train, card_report, gpus, precision, memory):
    program = finetune.on_cards(gpus, "--report", card_report.path, check_memory=False)
    run = train(program, precision=precision, memory=memory)
    assert_kept_to_the_plan(run, card_report.cards_used())
    assert_trained_like_pytorch(finetune, run, precision=precision)
    plan = finetune.json("plan", "--config", run.config, "--gpus", gpus, "--json")
    assert plan["device_bytes"] == run.summary["planned_bytes"]


# ZeRO's arithmetic, in bytes on a card for each parameter: 2 of fp16 weights, 4 of gradients, and 12 of master weights
# and moments. Whatever is sharded is divided by the two cards.
@pytest.mark.parametrize(
    "changes, expected",
    [
        ({"memory": {"shard": "none"}}, 2 + 4 + 12),
        ({"memory": {"shard": "optimizer"}}, 2 + 4 + 12 / 2),
        ({"memory": {"shard": "gradients"}}, 2 + (4 + 12) / 2),
        ({"memory": {"shard": "weights"}}, (4 + 12) / 2),  # fp16 weights exist only while they are gathered
        ({"memory": {"shard": "none", "offload": "optimizer"}}, 2 + 4),
        ({"memory": {"shard": "none"}, "optimizer": {"name": "adamw8bit"}}, 2 + 4 + 4 + 2),
        ({"memory": {"shard": "none"}, "lora": {"rank": 1}}, 2),
        ({"memory": {"shard": "none"}, "lora": {"rank": 1, "base": "nf4"}}, 4.5 / 8),
    ],
    ids=str,
)
def test_each_further_parameter_costs_a_card_what_zero_says(finetune, train, tmp_path, changes, expected):
    rows = write_rows(tmp_path / "rows.jsonl", [{"input_ids": [1, 2]}] * 2)

    def measure(layers):
        (model := tmp_path / f"model-{layers}").mkdir()
        (model / "config.json").write_text(json.dumps(family("Llama", layers, 512, 8, 8, 512, 2)))
        report = CardReport(model / "cards.jsonl")
        program = finetune.on_cards("2xT4", "--no-execute", "--report", report.path, check_memory=False)
        settings = merged({"memory": {"offload": "none"}, "training": {"steps": 1, "save_minutes": 0}}, changes)
        run = train(program, model=model, init="random", precision="fp16", data=only(rows), **settings)
        return np.array([report.cards_used()[0]["peak_bytes"], run.summary["parameters"]])

    more_bytes, more_parameters = measure(4) - measure(2)
    # The margin is for the activations, the adapters, the norms and the scales of 8-bit state.
    assert more_bytes / more_parameters == pytest.approx(expected, abs=0.12)


def test_a_card_keeps_to_a_limit_that_the_usual_layout_would_pass(finetune, train, card_report):
    program = finetune.on_cards("1xT4", "--report", card_report.path, check_memory=False)
    train(program, precision="fp32")
    limit = card_report.cards_used()[0]["peak_bytes"] - 100_000
    assert_trained_like_pytorch(finetune, train(program, precision="fp32", memory={"limit_gib": limit / 2**30}))
    assert card_report.cards_used()[1]["peak_bytes"] <= limit


def test_a_failed_allocation_is_reported(finetune, train):
    program = finetune.on_cards("1xT4", "--fail-allocation", 1, check_memory=False)
    assert "memory" in train(program, status=3).stderr.splitlines()[-1]


@pytest.mark.full
def test_the_host_keeps_to_the_plan_with_a_real_model(finetune, train, distilgpt2):
    data = only(ROOT / "configs/quickstart/lighthouse.txt", sequence_length=64)
    program = dataclasses.replace(finetune, launcher=(sys.executable, "-c", MEASURE))
    run = train(program, model=distilgpt2, data=data, training={"steps": 2, "batch_size": 1})
    resident = int(run.stderr.splitlines()[-1]) * 1024
    assert resident <= finetune.json("plan", "--config", run.config, "--json")["host_bytes"]
    assert resident - run.summary["planned_bytes"] < (distilgpt2 / "model.safetensors").stat().st_size


@pytest.mark.full
def test_full_size_ctrl_goes_through_two_steps_and_its_export_on_two_p100s(finetune, train, card_report, tmp_path):
    run = train(
        finetune.on_cards("2xP100", "--no-execute", "--report", card_report.path, check_memory=False),
        model=FIXTURES / "full-size/ctrl",
        init="random",
        precision="fp16",
        data=only(write_rows(tmp_path / "rows.jsonl", [{"input_ids": [246533] * 256}] * 16), sequence_length=256),
        training={"steps": 2, "batch_size": 8, "save_minutes": 0},
        memory={"offload": "none"},
    )
    exported = sum(path.stat().st_size for path in run.model.glob("*.safetensors"))
    for path in run.model.glob("*.safetensors"):
        path.unlink()
    assert exported == pytest.approx(4 * 1_637_964_550, abs=2**20)
    assert run.column("tokens") == [8 * 255] * 2
    assert run.summary["planned_bytes"] <= 14_988 * 2**20
    assert_kept_to_the_plan(run, card_report.cards_used())
