"""DPO's splits, its reference, resuming and what it reports."""

import math
import shutil

import numpy as np
import pytest

from harness import case
from objectives import STEPS, dpo_settings
from resuming import assert_same_ending, reopen, rewind
from runs import assert_same_course, merged
from tiny_models import read_safetensors, write_safetensors

SCORING = "Scoring the pairs"
SHUFFLED = {"data": {"shuffle": True}, "training": {"steps": 9, "save_every": 2, "keep_checkpoints": 9, "dropout": 0.1}}


def test_the_first_step_is_at_the_reference_and_the_pairs_are_learned(finetune, train, tmp_path):
    run = train(finetune, **dpo_settings(tmp_path, training={"steps": 30}))
    first = run.metrics[0]
    assert first["loss"] == pytest.approx(math.log(2), abs=1e-12) and first["margin"] == first["reward"] == 0
    assert run.summary["initial_eval_loss"] == pytest.approx(math.log(2), abs=1e-12)
    assert run.metrics[-1]["accuracy"] == 1 and run.metrics[-1]["margin"] > 1
    assert {"eval_loss", "eval_margin", "eval_accuracy", "eval_reward"} <= run.metrics[2].keys() & run.summary.keys()
    report = (run.output / "report.html").read_text()
    assert "Margin" in report and "Accuracy" in report and "Held-out accuracy" in report
    assert "- dpo" in (run.model / "README.md").read_text()


@pytest.mark.parametrize(
    "ranks, changes",
    [
        (1, {"training": {"micro_batch_size": 1}, "memory": {"recompute": "full"}}),
        (1, {"training": {"micro_batch_size": 2}, "data": {"packing": True}}),
        (2, {"training": {"micro_batch_size": 1}, "data": {"packing": True}, "memory": {"shard": "weights"}}),
        (3, {"memory": {"shard": "gradients", "offload": ["optimizer", "weights"]}}),
    ],
)
def test_the_split_of_the_pairs_changes_nothing(finetune, mpirun, train, tmp_path, ranks, changes):
    settings = dpo_settings(tmp_path, training={"dropout": 0.1})
    whole = train(finetune, **settings)
    split = train(finetune if ranks == 1 else mpirun(ranks), **merged(settings, changes))
    assert_same_course(split, whole, 1e-4)
    np.testing.assert_allclose(split.summary["eval_margin"], whole.summary["eval_margin"], atol=1e-4)


@pytest.mark.parametrize(
    "program, lora",
    [case("cpu", None), case("cpu", {}), case("cpu", {"base": "nf4"}), case("2xT4", None, full=True)],
    indirect=["program"],
)
def test_a_run_resumes_bit_for_bit_without_scoring_again(program, train, tmp_path, lora):
    whole = train(program, **dpo_settings(tmp_path, lora=lora, **SHUFFLED))
    resumed = reopen(program, rewind(whole, 4))
    assert SCORING in whole.stderr and SCORING not in resumed.stderr
    assert_same_ending(resumed, whole)


@pytest.mark.parametrize("damage", ["lost", "cut", "flipped", "foreign"])
def test_scores_that_are_lost_come_from_the_first_weights_again(finetune, train, tmp_path, damage):
    whole = train(finetune, **dpo_settings(tmp_path, **SHUFFLED))
    broken = rewind(whole, 4)
    path = broken.output / "reference-scores.bin"
    content = path.read_bytes()
    path.unlink()
    if damage != "lost":
        flipped = content[:-300] + bytes([content[-300] ^ 1]) + content[-299:]
        path.write_bytes({"cut": content[:-333], "flipped": flipped, "foreign": b"mine"}[damage])
    resumed = reopen(finetune, broken)
    assert SCORING in resumed.stderr
    assert_same_ending(resumed, whole)
    if damage == "foreign":
        assert [kept.read_bytes() for kept in broken.output.glob("*.set-aside")] == [b"mine"]


def test_only_the_pairs_of_the_run_are_scored_and_a_longer_run_scores_the_rest(finetune, train, tmp_path):
    settings = dpo_settings(tmp_path, optimizer={"schedule": "constant"})
    whole = train(finetune, **settings)
    short = train(finetune, **merged(settings, {"training": {"steps": 3}}))
    sizes = [(run.output / "reference-scores.bin").stat().st_size for run in (short, whole)]
    assert sizes[0] < sizes[1]
    assert_same_ending(reopen(finetune, short, f"training.steps={STEPS}"), whole)


def test_the_scores_of_another_model_are_not_used(finetune, train, models, tmp_path):
    settings = dpo_settings(tmp_path, lora={"init": models / "llama-lora"})
    config = train.configure(device="cpu", **settings)
    (config.parent / "output").mkdir()
    shutil.copy(train(finetune, **dpo_settings(tmp_path)).output / "reference-scores.bin", config.parent / "output")
    assert SCORING in finetune.run("--config", config).stderr
    assert '"margin":0.0' in (config.parent / "output/metrics.jsonl").read_text().splitlines()[0]


def test_a_run_does_not_go_on_with_another_first_adapter(finetune, train, models, tmp_path):
    adapter = shutil.copytree(models / "llama-lora", tmp_path / "adapter")
    run = rewind(train(finetune, **dpo_settings(tmp_path, lora={"init": adapter}, **SHUFFLED)), 4)
    weights = adapter / "adapter_model.safetensors"
    write_safetensors(weights, {name: 2 * values for name, values in read_safetensors(weights).items()})
    assert "DPO's reference, has other weights" in reopen(finetune, run, status=2).stderr


@pytest.mark.parametrize(
    "changes, words",
    [
        ({"dpo": {"beta": 0}}, "dpo.beta must be a number above 0"),
        ({"dpo": {"betta": 1}}, "did you mean beta"),
        ({"grpo": {}}, "both dpo and grpo"),
        ({"data": {"train_on": "all"}}, "remove data.train_on"),
    ],
)
def test_bad_settings_are_refused(finetune, train, tmp_path, changes, words):
    assert words in train(finetune, status=2, **dpo_settings(tmp_path, **changes)).stderr
