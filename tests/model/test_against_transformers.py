"""Live comparisons of the tiny models with PyTorch and transformers."""

import json
import subprocess
import sys

import numpy as np
import pytest

from harness import FIXTURES, case
from recipes import PROMPT, RECIPES
from runs import EXPECTED, TOLERANCE, assert_logits_close, generate
from tiny_models import CONFIGS, FAMILIES, read_rows

pytestmark = pytest.mark.full


def leaves(tree, path=()):
    if not isinstance(tree, dict):
        return {path: tree}
    return {where: leaf for key, branch in tree.items() for where, leaf in leaves(branch, (*path, key)).items()}


def test_the_stored_results_are_pytorchs(tmp_path):
    subprocess.run([sys.executable, FIXTURES / "make_expected.py", tmp_path / "live.json"], check=True)
    live, stored = leaves(json.loads((tmp_path / "live.json").read_text())), leaves(EXPECTED)
    assert live.keys() == stored.keys()
    for path, values in live.items():
        if isinstance(values, str):
            assert stored[path] == values
        else:
            np.testing.assert_allclose(stored[path], values, rtol=1e-5, atol=2e-5, err_msg=str(path))


@pytest.mark.parametrize("name", CONFIGS | FAMILIES)
@pytest.mark.parametrize("program, shard", [case("cpu", "none"), case("2xT4", "weights")], indirect=["program"])
def test_transformers_loads_the_export_and_gets_the_trainers_results(program, train, reference, models, name, shard):
    run = train(program, name, precision="fp32", training={"steps": 2}, memory={"shard": shard})
    model = reference.load(run.model)
    held_out = reference.score(model, read_rows(models / f"{name}-eval.jsonl"))
    assert run.summary["eval_loss"] == pytest.approx(held_out["loss"], rel=1e-5)
    logits = reference.next_logits(model, reference.encode(run.model, PROMPT)).numpy()
    assert_logits_close(generate(program, run.model, "--precision", "fp32")["logits"][0], logits, TOLERANCE["fp32"])


@pytest.mark.parametrize("dtype, precision", [("float32", "fp32"), ("bfloat16", "bf16")])
@pytest.mark.parametrize("name", ["gpt2", "ctrl", "llama", "qwen2", "qwen3_5"])
def test_a_folder_saved_by_transformers_makes_the_round_trip(
    finetune, train, reference, models, tmp_path, name, dtype, precision
):
    import torch
    from transformers import AutoModelForCausalLM

    reference.load(models / name).to(getattr(torch, dtype)).save_pretrained(tmp_path / "saved", max_shard_size="40KB")
    run = train(finetune, name, model=tmp_path / "saved")
    theirs = reference.load(tmp_path / "saved")
    course = reference.train(theirs, read_rows(models / f"{name}-train.jsonl"), RECIPES["adamw"])
    assert run.column("loss") == pytest.approx(course["loss"], rel=TOLERANCE["fp32"])
    assert AutoModelForCausalLM.from_pretrained(run.model, dtype="auto").dtype == getattr(torch, dtype)
    theirs.to(getattr(torch, dtype)).save_pretrained(tmp_path / "trained")
    prompt = reference.encode(models / name, PROMPT)
    logits = (reference.next_logits(reference.load(path), prompt).numpy() for path in (run.model, tmp_path / "trained"))
    assert_logits_close(*logits, TOLERANCE[precision])
