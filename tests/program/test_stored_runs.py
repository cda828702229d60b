"""What users stored with an earlier release goes on as it would have then."""

import shutil

import numpy as np
import pytest

from harness import FIXTURES, case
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
        case("cpu", "llama-defaults"),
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
