"""In fp16 the loss scale never shows in the result, and overflow loses no batch."""

import numpy as np
import pytest

from harness import case, on
from runs import EXPECTED, TOLERANCE, assert_same_course, assert_trained_like_pytorch
from tiny_models import read_safetensors, write_safetensors

# The logits' gradients alone pass fp16's largest value at this scale.
OVERFLOWING_SCALE = 2**24


@on("cpu", "1xT4")
def test_clipping_sees_unscaled_gradients(program, train, models):
    def one_step(scale):
        # With this epsilon the update is nearly proportional to the clipped gradient, so a stray scale would show.
        optimizer = {"clip_norm": 0.25, "epsilon": 1.0, "learning_rate": 1.0, "weight_decay": 0}
        run = train(program, precision="fp16", training={"steps": 1, "initial_loss_scale": scale}, optimizer=optimizer)
        assert run.column("loss_scale") == [scale]
        assert run.column("grad_norm") == pytest.approx(EXPECTED["gpt2"]["adamw"]["grad_norm"][:1], rel=1e-2)
        before, after = (read_safetensors(folder / "model.safetensors") for folder in (models / "gpt2", run.model))
        return np.concatenate([(after[name] - before[name]).ravel() for name in before])

    small, large = one_step(128), one_step(4096)
    assert np.linalg.norm(small) == pytest.approx(0.25, rel=0.02)
    assert np.linalg.norm(large - small) < 1e-3 * np.linalg.norm(small)


@on("cpu", "1xT4", "2xT4")
def test_an_overflowing_step_is_redone(finetune, program, train):
    run = train(program, precision="fp16", training={"initial_loss_scale": OVERFLOWING_SCALE})
    assert run.metrics[0]["retries"] > 0
    assert run.metrics[0]["loss_scale"] < OVERFLOWING_SCALE
    assert_trained_like_pytorch(finetune, run, precision="fp16")


@pytest.mark.parametrize(
    "program, shard", [case("2xT4", "none"), case("2xT4", "weights", full=True)], indirect=["program"]
)
def test_an_overflow_on_one_rank_redoes_the_step_on_all(finetune, program, train, shard):
    # With one row a step, the other rank has nothing that could overflow.
    training = {"steps": 3, "batch_size": 1}
    overflowing = training | {"initial_loss_scale": OVERFLOWING_SCALE}
    run = train(program, precision="fp16", training=overflowing, memory={"shard": shard})
    assert run.metrics[0]["retries"] > 0
    assert_same_course(run, train(finetune, training=training), TOLERANCE["fp16"])


@on("cpu", "1xT4", "2xT4")
def test_overflow_at_the_smallest_scale_fails_and_exports_nothing(program, train, gpt2_copy):
    weights = read_safetensors(gpt2_copy / "model.safetensors")
    # Each weight fits fp16, but their products with the activations do not.
    weights["transformer.h.1.mlp.c_fc.weight"] = np.sign(weights["transformer.h.1.mlp.c_fc.weight"]) * 3e4
    write_safetensors(gpt2_copy / "model.safetensors", weights)
    run = train(program, model=gpt2_copy, precision="fp16", data={"eval": None, "eval_fraction": 0}, status=1)
    assert "fp16" in run.stderr.splitlines()[-1]
    assert not run.model.exists()


def test_divergence_in_fp32_fails_and_exports_nothing(finetune, train):
    run = train(finetune, optimizer={"learning_rate": 1e30}, status=1)
    assert "learning_rate" in run.stderr.splitlines()[-1]
    assert not run.model.exists()
