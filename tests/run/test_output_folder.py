"""What a run leaves behind and prints."""

import json
import shlex

import numpy as np
import pytest

from harness import on
from resuming import files_in
from runs import EXPECTED, TOLERANCE, Run, assert_logits_close, generate, only
from tiny_models import CONFIGS, read_safetensors, write_rows, write_safetensors


def test_metrics_and_summary_describe_the_run(finetune, train):
    run = train(finetune, training={"eval_every": 4})
    assert [line["step"] for line in run.metrics if "eval_loss" in line] == [4, 6]
    assert run.metrics[-1]["eval_loss"] == run.summary["eval_loss"]
    assert min(run.column("seconds")) > 0
    assert (run.summary["device"], run.summary["world_size"]) == ("cpu", 1)
    assert run.summary["tokens_per_second"] > 0
    assert run.summary["memory"].keys() >= {"recompute", "shard", "offload"}


def test_eval_every_zero_turns_evaluation_off(finetune, train):
    run = train(finetune, training={"eval_every": 0})
    assert ["eval_loss" in line for line in run.metrics] == [False] * 6


def test_the_resolved_config_repeats_the_run(finetune, train, tmp_path):
    run = train(finetune, recipe="adamw-unusual", seed=5, data={"shuffle": True})
    (tmp_path / "again.json").write_text(json.dumps(run.summary["config"] | {"output": "again"}))
    finetune.run("--config", tmp_path / "again.json")
    assert (tmp_path / "again/model/model.safetensors").read_bytes() == run.bits()[-1]


def test_progress_is_plain_lines_on_stderr_when_piped(finetune, train):
    run = train(finetune)
    assert "loss" in run.stderr
    assert "\r" not in run.stderr
    assert "\x1b" not in run.stderr


@pytest.mark.parametrize("name", ["gpt2", "ctrl"])
def test_the_export_has_the_base_models_tensors_config_and_tokenizer(finetune, train, models, name):
    run = train(finetune, name)
    before, after = (read_safetensors(folder / "model.safetensors") for folder in (models / name, run.model))
    assert {key: (t.shape, t.dtype) for key, t in after.items()} == {k: (t.shape, t.dtype) for k, t in before.items()}
    assert [key for key in before if np.array_equal(before[key], after[key]) and "Wk.bias" not in key] == []
    assert json.loads((run.model / "config.json").read_text()).items() >= CONFIGS[name].items()
    for file in ("vocab.json", "merges.txt"):
        assert (run.model / file).read_bytes() == (models / name / file).read_bytes()


def test_an_fp16_model_is_exported_in_fp16(finetune, train, gpt2_copy):
    weights = read_safetensors(gpt2_copy / "model.safetensors")
    write_safetensors(gpt2_copy / "model.safetensors", {name: t.astype(np.float16) for name, t in weights.items()})
    run = train(finetune, model=gpt2_copy)
    assert {t.dtype.name for t in read_safetensors(run.model / "model.safetensors").values()} == {"float16"}
    logits = generate(finetune, run.model)["logits"][0]
    assert_logits_close(logits, EXPECTED["gpt2"]["adamw"]["logits"], TOLERANCE["fp16"])


def test_a_finished_run_is_left_alone(finetune, train):
    def contents():
        return {path: path.read_bytes() for path in run.output.rglob("*") if path.is_file()}

    run = train(finetune)
    before = contents()
    again = finetune.run("--config", run.config)
    assert "finished" in again.stdout + again.stderr
    changed = finetune.run("--config", run.config, "--set", "optimizer.learning_rate=0.5", status=2)
    assert "output" in changed.stderr
    assert contents() == before


def test_an_output_that_cannot_be_made_is_reported_before_training(finetune, train, tmp_path):
    (tmp_path / "a-file").touch()
    result = finetune.run("--config", train.configure(output=tmp_path / "a-file/output"), status=None)
    assert result.returncode in (1, 2)
    assert "a-file" in result.stderr.splitlines()[-1]
    assert "tokens/s" not in result.stderr


@on("cpu", "2xT4")
def test_a_profile_accounts_for_the_steps_and_changes_nothing(program, train):
    plain = train(program, training={"steps": 2})
    config = train.configure(device=program.device, training={"steps": 2})
    run = Run(config, config.parent / "output", "", program.run("--config", config, "--profile").stderr)
    seconds = run.summary["profile"]["seconds"]
    assert all(seconds[name] > 0 and name in run.stderr for name in ("matmul", "attention_backward", "update"))
    assert sum(seconds.values()) == pytest.approx(run.summary["seconds"])
    assert run.bits() == plain.bits()


def test_the_last_message_gives_the_report_and_a_command_that_works(finetune, train):
    run = train(finetune, lora={"rank": 2}, output="my run's")
    assert str(run.config.parent / "my run's/report.html") in run.stderr
    finetune.run(*shlex.split(run.stderr.splitlines()[-1].partition("finetune ")[2]))


def test_all_tokens_are_counted_beside_the_targets(finetune, train, tmp_path):
    rows = write_rows(tmp_path / "rows.jsonl", [{"input_ids": [1, 2, 3, 4], "labels": [-100, -100, -100, 4]}] * 2)
    summary = train(finetune, data=only(rows), training={"steps": 3, "batch_size": 2}).summary
    assert (summary["tokens"], summary["all_tokens"]) == (6, 24)
    assert summary["all_tokens_per_second"] == pytest.approx(4 * summary["tokens_per_second"])


@pytest.mark.parametrize("lora", [None, {"rank": 2}], ids=str)
def test_overwrite_starts_afresh_and_leaves_the_users_own_files(finetune, train, lora):
    old = train(finetune, lora=lora, seed=1, training={"steps": 9})
    notes = (old.adapter if lora else old.model) / "notes.txt"
    notes.write_text("mine")
    fresh = train(finetune)
    old.config.write_text(fresh.config.read_text())
    assert "--overwrite" in finetune.run("--config", old.config, status=2).stderr
    finetune.run("--config", old.config, "--overwrite")
    assert Run(old.config, old.output, "", "").bits() == fresh.bits()
    assert notes.read_text() == "mine" and not (old.adapter / "adapter_model.safetensors").exists()


@pytest.mark.parametrize(
    "slip", ["data.train=missing.jsonl", "model=output/model", "model=missing/", "training.stepz=1"]
)
def test_overwrite_deletes_nothing_for_a_run_that_cannot_start(finetune, train, slip):
    run = train(finetune)
    before = files_in(run.output)
    finetune.run("--config", run.config, "--overwrite", "--set", slip, status=2)
    assert files_in(run.output) == before
