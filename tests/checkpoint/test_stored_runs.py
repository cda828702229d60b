"""What users stored with an earlier release goes on as it would have then."""

import json
import shutil
import zlib

import numpy as np
import pytest

from harness import FIXTURES, case
from resuming import checkpoints_of, files_in, reopen
from runs import Run
from tiny_models import read_rows


def stored(name, tmp_path):
    folder = shutil.copytree(FIXTURES / "checkpoint-format-1" / name, tmp_path / name)
    return Run(folder / "run.json", folder / "output", "", "")


def assert_ends_as_it_did(run):
    unbroken = read_rows(run.config.with_name("unbroken-metrics.jsonl"))
    for column in ("step", "tokens", "loss", "grad_norm", "learning_rate"):
        np.testing.assert_allclose(run.column(column), [line[column] for line in unbroken], rtol=1e-4)
    assert run.summary["eval_loss"] == pytest.approx(unbroken[-1]["eval_loss"], rel=1e-4)


@pytest.mark.parametrize(
    "program, name",
    [
        *(case("cpu", name) for name in ("gpt2-adamw8bit", "llama-adamw", "llama-lora", "llama-qlora")),
        *(case("cpu", name) for name in ("llama-defaults", "with-input-checksums")),
        case("cpu", "llama-sharded"),
        case("2xT4", "llama-sharded"),
    ],
    indirect=["program"],
)
def test_a_stored_checkpoint_resumes(program, tmp_path, name):
    run = stored(name, tmp_path)
    stderr = program.run("--config", run.config, "--set", f"device={program.device}").stderr
    assert "after step 3 of" in stderr and "warning" not in stderr
    assert_ends_as_it_did(run)


@pytest.mark.parametrize("name", ["llama-dpo", "llama-grpo"])
def test_a_stored_run_of_another_objective_resumes_with_its_reference_scores(finetune, tmp_path, name):
    run = stored(name, tmp_path)
    stderr = finetune.run("--config", run.config).stderr
    assert "after step 3 of" in stderr and "Scoring the pairs" not in stderr
    for line, unbroken in zip(run.metrics, read_rows(run.config.with_name("unbroken-metrics.jsonl")), strict=True):
        # Margins and GRPO's losses pass through zero.
        assert line | {"seconds": 0} == pytest.approx(unbroken | {"seconds": 0}, rel=1e-4, abs=1e-6)


def test_a_setting_that_is_newer_than_the_checkpoint_is_no_change(finetune, tmp_path):
    run = stored("llama-adamw", tmp_path)
    [folder] = checkpoints_of(run)
    record = json.loads((folder / "checkpoint.json").read_text())
    del record["config"]["data"]["overlong"]
    (folder / "checkpoint.json").write_text(text := json.dumps(record))
    sums = json.loads((folder / "checkpoint-checksums.json").read_text())
    sums["checkpoint.json"] = {"bytes": len(text), "crc32": zlib.crc32(text.encode())}
    (folder / "checkpoint-checksums.json").write_text(json.dumps(sums))
    assert "data.overlong" in reopen(finetune, run, "data.overlong=drop", status=2).stderr
    assert_ends_as_it_did(reopen(finetune, run))


def test_rows_that_the_first_release_misread_go_on_corrected(finetune, tmp_path):
    run = stored("llama-masked", tmp_path)
    assert "goes on with the corrected rows" in finetune.run("--config", run.config).stderr
    unbroken = [line["tokens"] for line in read_rows(run.config.with_name("unbroken-metrics.jsonl"))]
    assert run.column("tokens")[:3] == unbroken[:3]
    assert all(now < then for now, then in zip(run.column("tokens")[3:], unbroken[3:], strict=True))


def test_a_changed_setting_of_the_reader_is_no_correction(finetune, tmp_path):
    run = stored("llama-masked", tmp_path)
    assert "data.encoding" in reopen(finetune, run, "data.encoding=latin1", status=2).stderr.splitlines()[-1]


def test_a_stored_finished_run_is_finished_and_can_be_lengthened(finetune, tmp_path):
    run = stored("finished-qlora", tmp_path)
    (run.adapter / "README.md").write_text("mine")
    before = files_in(run.adapter)
    assert "already finished" in reopen(finetune, run).stderr
    longer = reopen(finetune, run, "training.steps=5")
    assert "warning" not in longer.stderr
    assert files_in(run.output / "earlier/step-00000003/adapter") | {"README.md": b"mine"} == before
    assert files_in(run.adapter)["README.md"] == b"mine"
    assert files_in(run.adapter)["adapter_model.safetensors"] != before["adapter_model.safetensors"]
    assert longer.summary["config"]["training"]["eval_every"] == 100
