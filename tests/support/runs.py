"""Writes run.json for the tiny models, trains, reads the output folder, and compares it with PyTorch's results."""

import dataclasses
import functools
import itertools
import json
from pathlib import Path

import numpy as np

from harness import FIXTURES, Program
from recipes import PROMPT, RECIPES
from tiny_models import read_rows

EXPECTED = json.loads((FIXTURES / "expected.json").read_text())
# Largest relative difference from PyTorch's fp32 results.
TOLERANCE = {"fp32": 1e-4, "fp16": 1e-2, "bf16": 4e-2}


def merged(base, changes):
    """`base` with `changes` laid over it, section by section. None removes a key."""
    result = dict(base)
    for key, value in changes.items():
        result[key] = merged(base.get(key, {}), value) if isinstance(value, dict) else value
    return {key: value for key, value in result.items() if value is not None}


@dataclasses.dataclass
class Run:
    config: Path
    output: Path
    stdout: str
    stderr: str

    @functools.cached_property
    def metrics(self):
        return read_rows(self.output / "metrics.jsonl")

    @functools.cached_property
    def summary(self):
        return json.loads((self.output / "summary.json").read_text())

    @property
    def model(self):
        return self.output / "model"

    @property
    def adapter(self):
        return self.output / "adapter"

    def column(self, name):
        return [line[name] for line in self.metrics]

    def bits(self):
        """Everything that must be the same when a run is repeated."""
        return self.column("loss"), self.column("grad_norm"), (self.model / "model.safetensors").read_bytes()


class Trainer:
    """Each call makes one run in a folder of its own. Keyword arguments are laid over the recipe's run.json."""

    def __init__(self, models, folder):
        self.models = models
        self.folders = (folder / f"run{number}" for number in itertools.count(1))

    def configure(self, name="gpt2", recipe="adamw", **changes):
        data = {
            "train": str(self.models / f"{name}-train.jsonl"),
            "eval": str(self.models / f"{name}-eval.jsonl"),
            "shuffle": False,
            "packing": False,
        }
        settings = {"model": str(self.models / name), "output": "output", "threads": 1, "data": data} | RECIPES[recipe]
        folder = next(self.folders)
        folder.mkdir()
        (folder / "run.json").write_text(json.dumps(merged(settings, changes), indent=2, default=str))
        return folder / "run.json"

    def __call__(self, program: Program, name="gpt2", recipe="adamw", status=0, **changes):
        config = self.configure(name, recipe, **{"device": program.device} | changes)
        result = program.run("--config", config, status=status)
        return Run(config, config.parent / "output", result.stdout, result.stderr)


def only(path, **more):
    """A `data` section that trains on all of `path` and evaluates nothing."""
    return {"train": path, "eval": None, "eval_fraction": 0, **more}


def generate(program, model, *flags, prompt=PROMPT, tokens=1, temperature=0):
    """The JSON of `finetune generate`, with logits."""
    arguments = ["--model", model, "--device", program.device, "--prompt", prompt, "--temperature", temperature]
    return program.json("generate", *arguments, "--max-new-tokens", tokens, "--json", "--logits", *flags)


def score(program, model, data, *flags):
    """The JSON of `finetune eval`."""
    return program.json("eval", "--model", model, "--data", data, "--device", program.device, "--json", *flags)


def assert_logits_close(actual, expected, tolerance):
    """Logits pass through zero, so each is compared on the scale of the largest."""
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * np.abs(expected).max(), equal_nan=False)


def assert_same_course(run, other, tolerance):
    assert run.column("tokens") == other.column("tokens")
    for name in ("loss", "grad_norm"):
        np.testing.assert_allclose(run.column(name), other.column(name), rtol=tolerance, equal_nan=False, err_msg=name)


def assert_losses_like_pytorch(run, name, recipe, precision):
    """Checks every step, and the held-out loss before and after."""
    expected, tolerance = EXPECTED[name][recipe], TOLERANCE[precision]
    assert run.column("step") == [1, 2, 3, 4, 5, 6]
    assert run.column("tokens") == expected["tokens"]
    np.testing.assert_allclose(run.column("learning_rate"), expected["learning_rate"], rtol=1e-6)
    for column in ("loss", "grad_norm"):
        np.testing.assert_allclose(run.column(column), expected[column], rtol=tolerance, err_msg=column)
    np.testing.assert_allclose(run.summary["initial_eval_loss"], EXPECTED[name]["eval"]["loss"], rtol=tolerance)
    np.testing.assert_allclose(run.summary["eval_loss"], expected["eval_loss"], rtol=tolerance)


def assert_trained_like_pytorch(cpu, run, name="gpt2", recipe="adamw", precision="fp32"):
    """Also checks the exported model's logits, which `cpu` computes."""
    assert_losses_like_pytorch(run, name, recipe, precision)
    assert_logits_close(generate(cpu, run.model)["logits"][0], EXPECTED[name][recipe]["logits"], TOLERANCE[precision])
