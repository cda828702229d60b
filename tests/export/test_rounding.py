"""What training gained survives being saved in 16 bits, in every form that is saved."""

import shutil

import numpy as np
import pytest

from exports import export, read_gguf, to_nearest_bf16, weights_of, write_bf16_model
from runs import only, score
from tiny_adapters import write_adapter
from tiny_llamas import FAMILIES
from tiny_models import read_safetensors, write_safetensors

# Wide enough that the noise of rounding averages out.
WIDE = FAMILIES["llama"] | dict(hidden_size=192, intermediate_size=384)
# Far less than half of a bf16 step, for most weights.
GENTLE = {"optimizer": {"learning_rate": 1e-5, "weight_decay": 0, "schedule": "constant"}}


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return write_bf16_model(tmp_path_factory.mktemp("bf16") / "base", WIDE)


def last_checkpoint(run):
    return max((run.output / "checkpoints").glob("step-*"))


def share_kept(start, trained, saved):
    """How much of the change from `start` to `trained` is in `saved`, along that change."""
    wanted, kept = (np.concatenate([(end[n] - start[n]).ravel() for n in start]) for end in (trained, saved))
    return np.dot(kept.astype(float), wanted) / np.dot(wanted.astype(float), wanted)


def assert_neighbours(saved, exact, bits):
    """Each weight is less than one step from the exact one, in a dtype whose significand has `bits` bits."""
    for name, values in exact.items():
        assert (np.abs(saved[name] - values) <= np.maximum(np.abs(values) * 2.0 ** (1 - bits), 2.0**-24)).all(), name


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_small_updates_survive_in_the_result_and_in_an_export_of_a_checkpoint(
    finetune, train, models, base, tmp_path, precision
):
    rows = models / "llama-train.jsonl"
    run = train(finetune, "llama", model=base, precision=precision, data=only(rows, eval=rows), **GENTLE)
    start, trained, saved = (weights_of(folder) for folder in (base, last_checkpoint(run), run.model))
    assert share_kept(start, trained, {name: to_nearest_bf16(values) for name, values in trained.items()}) < 0.5
    assert share_kept(start, trained, saved) == pytest.approx(1, abs=0.02)
    assert_neighbours(saved, trained, bits=8)
    before, after = run.summary["initial_eval_loss"], run.summary["eval_loss"]
    assert (before - score(finetune, run.model, rows)["loss"]) / (before - after) > 0.95

    export(finetune, last_checkpoint(run), tmp_path / "out", "--dtype", "bf16")
    assert (tmp_path / "out/model.safetensors").read_bytes() == (run.model / "model.safetensors").read_bytes()


def test_after_bf16_training_the_matrices_are_the_very_ones_that_were_evaluated(finetune, train, base):
    run = train(finetune, "llama", model=base, precision="bf16")
    trained, saved = weights_of(last_checkpoint(run)), weights_of(run.model)
    nearest = {name: np.array_equal(saved[name], to_nearest_bf16(values)) for name, values in trained.items()}
    assert nearest == {name: values.ndim == 2 for name, values in trained.items()}


@pytest.mark.cards
def test_the_pieces_of_two_cards_are_rounded_as_the_whole_is(finetune, train, tmp_path):
    small = write_bf16_model(tmp_path / "base", FAMILIES["llama"])
    changes = {"precision": "fp16", "memory": {"shard": "weights"}, "training": {"steps": 1}}
    run = train(finetune.on_cards("2xT4"), "llama", model=small, **changes)
    export(finetune, last_checkpoint(run), tmp_path / "out", "--dtype", "bf16")
    assert (tmp_path / "out/model.safetensors").read_bytes() == (run.model / "model.safetensors").read_bytes()


@pytest.mark.parametrize(("dtype", "bits", "scale"), [("bf16", 8, 1e-3), ("f16", 11, 1e-4)])
def test_a_small_adapter_survives_a_merge_and_gguf_holds_the_same_weights(finetune, base, tmp_path, dtype, bits, scale):
    write_adapter(tmp_path / "adapter", base, dict(rank=4, alpha=4 * scale * 5, targets=["up_proj", "down_proj"]))
    flags = ["--adapter", tmp_path / "adapter", "--dtype"]
    for output, chosen in (("exact", "f32"), ("out", dtype), ("out.gguf", dtype)):
        export(finetune, base, tmp_path / output, *flags, chosen)
    start, exact, saved = (weights_of(folder) for folder in (base, tmp_path / "exact", tmp_path / "out"))
    assert share_kept(start, exact, saved) == pytest.approx(1, abs=0.02)
    assert_neighbours(saved, exact, bits)
    in_gguf = read_gguf(tmp_path / "out.gguf").tensors["blk.1.ffn_up.weight"]
    np.testing.assert_array_equal(in_gguf, saved["model.layers.1.mlp.up_proj.weight"])


def test_rounding_has_the_right_odds_and_keeps_what_is_exact(finetune, models, tmp_path):
    model = shutil.copytree(models / "gpt2-head80", tmp_path / "model")
    weights, name = read_safetensors(model / "model.safetensors"), "transformer.wte.weight"
    # Each value with its neighbours in fp16: at a power of two, among the subnormals, and beside infinity.
    cases = [(1 + 2**-12, 1, 1 + 2**-10), (-1 + 2**-13, -1, -1 + 2**-11), (-(2**-26), 0, -(2**-24))]
    steady = [(0.375, 0.375), (65510, 65504)]
    column = np.array([case[0] for case in cases + steady], np.float32)
    weights[name] = np.resize(column, weights[name].shape)
    write_safetensors(model / "model.safetensors", weights)
    export(finetune, model, tmp_path / "out", "--dtype", "f16")
    drawn = weights_of(tmp_path / "out")[name].reshape(-1, len(column)).T.astype(float)
    for values, (_, near, far) in zip(drawn, cases, strict=False):
        assert set(values) == {near, far}
        # Of 9,632 draws, so the deviation is 0.0044.
        assert np.mean(values == far) == pytest.approx(0.25, abs=0.02)
    assert [set(values) for values in drawn[len(cases) :]] == [{kept} for _, kept in steady]
