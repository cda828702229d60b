"""How run.json is read, and that a wrong config, file or model exits 2 with the cause."""

import json
import shutil

import numpy as np
import pytest

from harness import ROOT
from runs import only
from tiny_models import read_rows, read_safetensors, write_safetensors


def test_three_keys_are_enough_and_paths_start_at_the_config(finetune, models, tmp_path):
    shutil.copytree(models / "gpt2", tmp_path / "job/base")
    (tmp_path / "job/text.txt").write_text("".join(f"the lamp burned till {hour:04}. " for hour in range(40)))
    (tmp_path / "job/run.json").write_text(
        '// A comment.\n{"model": "base", /* another */ "data": {"train": "text.txt"}, "output": "out"}'
    )
    finetune.run("--config", "job/run.json", cwd=tmp_path)
    metrics = read_rows(tmp_path / "job/out/metrics.jsonl")
    # 1,080 tokens make 30 windows of the model's 37 positions; one is held out, and 29 go thrice in batches of 2.
    assert [line["step"] for line in metrics] == list(range(1, 46))
    assert max(line["learning_rate"] for line in metrics) == pytest.approx(5e-5)
    assert "eval_loss" in metrics[-1]


def test_set_overrides_the_file(finetune, train):
    config = train.configure()
    overrides = ["training.steps=2", "optimizer.learning_rate=1e-4", "optimizer.schedule=constant"]
    finetune.run("--config", config, *(word for override in overrides for word in ("--set", override)))
    rates = [line["learning_rate"] for line in read_rows(config.parent / "output/metrics.jsonl")]
    assert rates == pytest.approx([1e-4, 1e-4])


@pytest.mark.parametrize(
    "changes, words",
    [
        ({"optimizer": {"learning_rte": 1}}, ["run.json", "optimizer.learning_rte", "learning_rate"]),
        ({"trainning": {"steps": 1}}, ["trainning", "training"]),
        ({"model": None}, ["model"]),
        ({"output": None}, ["output"]),
        ({"data": {"train": None}}, ["data.train"]),
        ({"precision": "fp8"}, ["precision", "fp8", "bf16"]),
        ({"device": "tpu"}, ["device", "tpu"]),
        ({"training": {"batch_size": "eight"}}, ["training.batch_size"]),
        ({"training": {"batch_size": 0}}, ["training.batch_size"]),
        ({"training": {"batch_size": 2.5}}, ["training.batch_size"]),
        ({"training": {"steps": -1}}, ["training.steps"]),
        ({"training": {"epochs": 1}}, ["steps", "epochs"]),
        ({"training": {"dropout": 1}}, ["training.dropout"]),
        ({"training": {"save_every": -5}}, ["training.save_every"]),
        ({"training": {"keep_checkpoints": 0}}, ["training.keep_checkpoints"]),
        ({"lora": {"rank": 0}}, ["lora.rank"]),
        ({"optimizer": {"name": "sgd"}}, ["optimizer.name", "adamw"]),
        ({"optimizer": {"learning_rate": -1}}, ["optimizer.learning_rate"]),
        ({"optimizer": {"betas": [0.9]}}, ["optimizer.betas"]),
        ({"optimizer": {"betas": [0.9, 1]}}, ["optimizer.betas"]),
        ({"memory": {"recompute": "some"}}, ["memory.recompute"]),
        ({"data": {"eval": None, "eval_fraction": 1.5}}, ["data.eval_fraction"]),
        ({"data": {"sequence_length": 38}}, ["sequence_length", "37"]),
        ({"data": {"train": "absent.txt"}}, ["absent.txt"]),
        ({"data": {"eval": "absent-*.txt"}}, ["absent-*.txt"]),
        ({"model": "./absent"}, ["absent"]),
    ],
    ids=str,
)
def test_a_wrong_setting_is_named(finetune, train, changes, words):
    run = train(finetune, status=2, **changes)
    assert [word for word in words if word not in run.stderr.splitlines()[-1]] == [], run.stderr
    assert not run.model.exists()


@pytest.mark.parametrize(
    "text, cause", [('{\n"model": "m",\n"output" "o"}', "run.json:3"), ("[]", "run.json"), ("", "run.json")]
)
def test_a_config_that_is_not_a_json_object(finetune, tmp_path, text, cause):
    (tmp_path / "run.json").write_text(text)
    assert cause in finetune.run("--config", tmp_path / "run.json", status=2).stderr


@pytest.mark.parametrize(
    "arguments, cause",
    [
        ([], "--config"),
        (["--config", "absent.json"], "absent.json"),
        (["--config", "run.json", "--set", "steps"], "steps"),
        (["--config", "run.json", "--set", "training.stepz=3"], "training.stepz"),
        (["--frobnicate"], "--frobnicate"),
        (["generate", "--prompt", "x"], "--model"),
        (["eval", "--model", "m"], "--data"),
    ],
    ids=str,
)
def test_wrong_arguments(finetune, train, arguments, cause):
    result = finetune.run(*arguments, cwd=train.configure().parent, status=2)
    assert cause in result.stderr
    assert result.stdout == ""


def test_help_lists_the_commands(finetune):
    text = finetune.run("--help").stdout
    assert [name for name in ("--config", "generate", "eval", "tokenize", "data", "plan") if name not in text] == []


@pytest.mark.parametrize(
    "change, cause",
    [
        ({"model_type": "bert"}, "bert"),
        ({"n_head": 5}, "config.json"),
        ({"n_layer": "three"}, "n_layer"),
        ({"n_embd": -24}, "n_embd"),
        ({"activation_function": "mish"}, "mish"),
        ({"scale_attn_by_inverse_layer_idx": True}, "scale_attn_by_inverse_layer_idx"),
        ({"n_layer": 4}, "h.3"),
        ({"n_inner": 64}, "mlp"),
    ],
    ids=str,
)
def test_a_model_config_that_cannot_be_honoured(finetune, train, gpt2_copy, change, cause):
    path = gpt2_copy / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    assert cause in train(finetune, model=gpt2_copy, status=2).stderr.splitlines()[-1]


@pytest.mark.parametrize("file", ["config.json", "model.safetensors", "vocab.json"])
@pytest.mark.parametrize("damage", ["missing", "cut short"])
def test_a_damaged_model_file(finetune, train, gpt2_copy, tmp_path, file, damage):
    path = gpt2_copy / file
    if damage == "missing":
        path.unlink()
    else:
        path.write_bytes(path.read_bytes()[:-20])
    (tmp_path / "text.txt").write_text("the lamp is lit")
    run = train(finetune, model=gpt2_copy, data=only(tmp_path / "text.txt"), status=2)
    assert file in run.stderr.splitlines()[-1]


def test_weights_that_are_not_numbers_never_give_a_model(finetune, train, gpt2_copy):
    weights = read_safetensors(gpt2_copy / "model.safetensors")
    weights["transformer.ln_f.bias"] = np.full_like(weights["transformer.ln_f.bias"], np.nan)
    write_safetensors(gpt2_copy / "model.safetensors", weights)
    config = train.configure(model=gpt2_copy)
    assert finetune.run("--config", config, status=None).returncode in (1, 2)
    assert not (config.parent / "output/model").exists()


def test_the_offline_quickstart_trains_as_shipped(finetune, tmp_path):
    overrides = ["--set", f"output={tmp_path}", "--set", "training.steps=25", "--set", "threads=1"]
    finetune.run("--config", ROOT / "configs/quickstart-offline.json", *overrides)
    losses = [line["loss"] for line in read_rows(tmp_path / "metrics.jsonl")]
    assert losses[-1] < losses[0] - 1


@pytest.mark.parametrize(
    "changes, advice",
    [
        ({"optimizer": {"lr": 1e-4}}, "use optimizer.learning_rate"),
        ({"gradient_accumulation_steps": 4}, "use training.batch_size"),
        ({"data": {"max_seq_length": 64}}, "use data.sequence_length"),
        ({"lora_r": 8}, "use lora.rank"),
        ({"lora": {"r": 8}}, "use lora.rank"),
        ({"optimizer": {"zoo": 1}}, "the keys here are betas, clip_norm"),
    ],
)
def test_other_trainers_keys_get_ours_and_far_ones_get_no_guess(finetune, train, changes, advice):
    assert advice in train(finetune, status=2, **changes).stderr
