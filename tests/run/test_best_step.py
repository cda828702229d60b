"""`training.result` and `training.patience`, on rows that the model overfits."""

import pytest

from harness import case
from resuming import assert_same_ending, checkpoints_of, reopen, rewind
from runs import score
from tiny_models import write_rows


@pytest.fixture
def overfit(finetune, train, tmp_path):
    """The held-out row begins as the training row does, so its loss falls before it rises."""
    data = {
        "train": write_rows(tmp_path / "train.jsonl", [{"input_ids": [1, 2, 3, 4, 5, 6, 7, 8, 9]}]),
        "eval": write_rows(tmp_path / "eval.jsonl", [{"input_ids": [1, 2, 3, 4, 5, 20, 21, 22, 23]}]),
    }

    def run(program=finetune, lora=None, memory=None, **training):
        training = {"steps": 30, "eval_every": 2, "sample_tokens": 2, "keep_checkpoints": 1} | training
        optimizer = {"learning_rate": 2e-2, "schedule": "constant"}
        return train(program, data=data, training=training, optimizer=optimizer, lora=lora, memory=memory)

    return run


def held_out_losses(run):
    return {line["step"]: line["eval_loss"] for line in run.metrics if "eval_loss" in line}


def test_a_run_that_ends_well_above_its_best_says_so(overfit):
    run = overfit()
    losses = held_out_losses(run)
    assert (run.summary["best_eval_loss"], run.summary["best_step"]) == min((loss, s) for s, loss in losses.items())
    assert "well above its best" in run.stderr and "well above its best" in (run.output / "report.html").read_text()
    assert "well above" not in overfit(steps=run.summary["best_step"]).stderr


@pytest.mark.parametrize("lora", [None, {"rank": 4}], ids=str)
def test_the_best_step_is_the_result_and_is_never_pruned(finetune, overfit, models, tmp_path, lora):
    run = overfit(lora=lora, result="best", save_every=3)
    best = run.summary["best_step"]
    assert best < 30 and [int(path.name[5:]) for path in checkpoints_of(run)] == [best, 30]
    result = [models / "gpt2", "--adapter", run.adapter] if lora else [run.model]
    scored = score(finetune, result[0], tmp_path / "eval.jsonl", *result[1:])
    assert scored["loss"] == pytest.approx(run.summary["best_eval_loss"], rel=1e-5)
    assert f"The result is that of step {best}" in run.stderr
    card = ((run.adapter if lora else run.model) / "README.md").read_text()
    assert f"to {run.summary['best_eval_loss']:.4f} at step {best}," in card


def test_the_best_step_survives_a_resume_and_the_loss_of_the_result(finetune, overfit):
    run = overfit(result="best", save_every=1, keep_checkpoints=30)
    resumed = reopen(finetune, rewind(run, run.summary["best_step"] + 3), "training.keep_checkpoints=1")
    assert_same_ending(resumed, run)
    (resumed.model / "model.safetensors").unlink()
    assert_same_ending(reopen(finetune, resumed), run)


@pytest.mark.parametrize("program", [case("cpu"), case("2xT4", full=True)], indirect=True)
def test_patience_ends_the_run_for_good(finetune, program, overfit, tmp_path):
    run = overfit(
        program, memory={"shard": "optimizer"} if program.device == "cuda" else None, patience=1, result="best"
    )
    assert run.summary["steps"] == run.summary["best_step"] + 2 < 30
    scored = score(finetune, run.model, tmp_path / "eval.jsonl")
    assert scored["loss"] == pytest.approx(
        run.summary["best_eval_loss"], rel=1e-2 if program.device == "cuda" else 1e-5
    )
    again = reopen(program, run)
    assert "finished" in again.stderr and again.metrics == run.metrics


@pytest.mark.parametrize("training", [{"result": "best"}, {"patience": 1}], ids=str)
def test_both_need_a_held_out_loss(finetune, train, training):
    assert "needs a held-out loss" in train(finetune, training=training | {"eval_every": 0}, status=2).stderr
