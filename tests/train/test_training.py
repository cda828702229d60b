"""Training on one device gives PyTorch's numbers, however the work is divided."""

import math

import numpy as np
import pytest

from harness import case, on
from recipes import RUNS
from runs import EXPECTED, TOLERANCE, assert_same_course, assert_trained_like_pytorch, only, score
from tiny_models import CONFIGS, read_safetensors, write_rows


@pytest.mark.parametrize("name, recipe", RUNS)
@on("cpu", "1xT4")
def test_fp32_matches_pytorch(finetune, program, train, name, recipe):
    run = train(program, name, recipe, precision="fp32")
    assert run.summary["device"] == program.device
    assert_trained_like_pytorch(finetune, run, name, recipe)


@pytest.mark.parametrize("name", CONFIGS)
@pytest.mark.parametrize(
    "program, precision",
    [case("cpu", "fp16"), case("cpu", "bf16"), case("1xP100", "fp16"), case("1xT4", "fp16"), case("1xA100", "bf16")],
    indirect=["program"],
)
def test_16_bit_training_matches_pytorch(finetune, program, train, name, precision):
    run = train(program, name, precision=precision)
    assert_trained_like_pytorch(finetune, run, name, precision=precision)
    assert all(("loss_scale" in line) == (precision == "fp16") for line in run.metrics)


@pytest.mark.parametrize(
    "program, micro_batch_size, recompute",
    [case("cpu", 1, "none"), case("cpu", 2, "full"), case("cpu", 3, 1), case("cpu", 5, 2), case("1xT4", 2, 2)],
    indirect=["program"],
)
def test_accumulation_and_recomputation_keep_the_result(finetune, program, train, micro_batch_size, recompute):
    changes = {"training": {"micro_batch_size": micro_batch_size}, "memory": {"recompute": recompute}}
    run = train(program, precision="fp32", **changes)
    assert run.summary["micro_batch_size"] == micro_batch_size
    assert_trained_like_pytorch(finetune, run)


@pytest.mark.parametrize("threads", [2, 3])
def test_the_same_thread_count_gives_the_same_bits(finetune, train, threads):
    first, second = (train(finetune, "gpt2-head80", threads=threads) for _ in range(2))
    assert first.bits() == second.bits()
    assert_trained_like_pytorch(finetune, first, "gpt2-head80")


@on("cpu", "1xT4")
def test_recomputation_does_not_redraw_dropout(program, train):
    training = {"steps": 3, "dropout": 0.2, "micro_batch_size": 5}
    kept, *redone = (train(program, training=training, memory={"recompute": how}) for how in ("none", "full", 1))
    assert kept.column("loss")[0] != pytest.approx(EXPECTED["gpt2"]["adamw"]["loss"][0], rel=1e-3)
    assert [run.bits() for run in redone] == [kept.bits()] * 2


def test_dropout_follows_the_seed_and_not_the_micro_batch(finetune, train):
    whole, split, reseeded = (
        train(finetune, seed=seed, training={"dropout": 0.2, "micro_batch_size": size})
        for seed, size in [(1, 5), (1, 2), (2, 5)]
    )
    assert_same_course(split, whole, TOLERANCE["fp32"])
    assert reseeded.column("loss")[0] != pytest.approx(whole.column("loss")[0], rel=1e-4)


def test_evaluation_has_no_dropout(finetune, train):
    run = train(finetune, training={"dropout": 0.5})
    assert run.summary["initial_eval_loss"] == pytest.approx(EXPECTED["gpt2"]["eval"]["loss"], rel=TOLERANCE["fp32"])


def test_weight_decay_skips_biases_and_norms(finetune, train, models):
    # So large an epsilon leaves decay as the only thing that moves a weight.
    optimizer = {"learning_rate": 0.1, "weight_decay": 1, "epsilon": 1e8}
    run = train(finetune, training={"steps": 1}, optimizer=optimizer)
    after = read_safetensors(run.model / "model.safetensors")
    for name, values in read_safetensors(models / "gpt2/model.safetensors").items():
        np.testing.assert_allclose(after[name], values * (0.9 if values.ndim == 2 else 1), atol=1e-6, err_msg=name)


def test_an_epoch_visits_every_row_once_in_an_order_set_by_the_seed(finetune, train, tmp_path):
    # A row is known by its number of targets.
    rows = write_rows(tmp_path / "rows.jsonl", [{"input_ids": [7] * (targets + 1)} for targets in range(1, 13)])
    changes = {"data": only(rows, shuffle=True), "training": {"steps": None, "epochs": 2, "batch_size": 1}}
    order, repeated, reseeded = (train(finetune, seed=seed, **changes).column("tokens") for seed in (1, 1, 2))
    assert sorted(order[:12]) == sorted(order[12:]) == list(range(1, 13))
    assert order[:12] != order[12:]
    assert order == repeated != reseeded


@pytest.mark.parametrize("shuffle", [False, True])
def test_held_out_rows_are_scored_and_never_trained_on(finetune, train, models, tmp_path, shuffle):
    # Each row has a token of its own. With an untied head and no decay, only training on it moves its embedding.
    rows = [{"input_ids": [token] * 10} for token in range(20)]
    data = only(write_rows(tmp_path / "rows.jsonl", rows), eval_fraction=0.25, shuffle=shuffle)
    training = {"steps": None, "epochs": 2, "batch_size": 4}
    run = train(finetune, "llama", data=data, training=training, optimizer={"weight_decay": 0})
    before, after = (
        read_safetensors(folder / "model.safetensors")["model.embed_tokens.weight"]
        for folder in (models / "llama", run.model)
    )
    untouched = [row for token, row in enumerate(rows) if np.array_equal(before[token], after[token])]
    assert len(untouched) == 5
    held_out = write_rows(tmp_path / "held-out.jsonl", untouched)
    for model, key in ((models / "llama", "initial_eval_loss"), (run.model, "eval_loss")):
        assert score(finetune, model, held_out)["loss"] == pytest.approx(run.summary[key], rel=1e-5)


@pytest.mark.parametrize("name", ["gpt2", "ctrl"])
def test_random_init_needs_only_the_config_and_follows_the_seed(finetune, train, models, tmp_path, name):
    (tmp_path / "bare").mkdir()
    (tmp_path / "bare/config.json").write_bytes((models / name / "config.json").read_bytes())
    first, repeated, reseeded = (train(finetune, name, model="../bare", init="random", seed=seed) for seed in (1, 1, 2))
    assert first.bits() == repeated.bits() != reseeded.bits()
    assert first.column("loss")[0] == pytest.approx(math.log(CONFIGS[name]["vocab_size"]), rel=0.03)
    assert first.summary["eval_loss"] < first.summary["initial_eval_loss"]
