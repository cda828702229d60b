"""The plan is the run: memory is allocated once, and never more than was planned."""

import dataclasses
import sys

import pytest

from harness import FIXTURES, ROOT
from runs import assert_trained_like_pytorch, only
from tiny_models import write_rows

# Runs a command and ends stderr with its peak resident KiB. A child of pytest itself would start at pytest's peak.
MEASURE = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True);"
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss, file=sys.stderr)"
)


def assert_kept_to_the_plan(run, cards):
    assert len(cards) == run.summary["world_size"]
    assert 0 < run.summary["peak_bytes"] <= run.summary["planned_bytes"]
    for card in cards:
        assert card["peak_bytes"] <= run.summary["planned_bytes"]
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
    # `plan` reads no data, so it allows for rows of full length. The longest of these is.
    assert plan["device_bytes"] == run.summary["planned_bytes"]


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
