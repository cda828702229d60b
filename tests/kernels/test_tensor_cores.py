"""Training with attention on tensor cores, which the other tiny models' heads are mostly too small for."""

import pytest

from harness import case
from runs import TOLERANCE, assert_same_course, only, score
from tiny_llamas import family
from tiny_models import GPT2, draw_rows, read_rows, write_model, write_rows

# Both have heads of 64. Only GPT-2 has dropout in its attention, and only Mistral a window and grouped queries.
CONFIGS = {
    "gpt2": GPT2 | dict(n_layer=1, n_embd=128, n_head=2, n_inner=48, n_positions=90, layer_norm_epsilon=1e-5),
    "mistral": family("Mistral", 1, 48, 2, 1, 48, 90, head_dim=64, sliding_window=40),
}


@pytest.mark.parametrize(
    "program, precision, name",
    [case("1xT4", "fp16", "gpt2"), case("1xT4", "fp16", "mistral"), case("1xA100", "bf16", "mistral")],
    indirect=["program"],
)
def test_training_matches_the_cpu(finetune, program, train, tmp_path, precision, name):
    changes = {
        "model": write_model(tmp_path / "model", CONFIGS[name]),
        "data": only(write_rows(tmp_path / "rows.jsonl", draw_rows(CONFIGS[name], 9, seed=2))),
        "training": {"steps": 3, "batch_size": 3, "dropout": 0.1},
    }
    run = train(program, precision=precision, **changes)
    assert_same_course(run, train(finetune, precision="fp32", **changes), TOLERANCE[precision])


@pytest.mark.parametrize(
    "card, precision, head_size, backward_gemms, slack",
    [
        ("1xT4", "fp16", 64, 7, 1.2),
        ("1xA100", "bf16", 64, 7, 1.2),
        ("1xT4", "fp16", 96, 8, 1.2),
        ("1xT4", "fp16", 256, 8, 1.25),
    ],
)
def test_all_of_attentions_arithmetic_is_on_tensor_cores(
    finetune, train, tmp_path, card, precision, head_size, backward_gemms, slack
):
    tokens, heads = 256, 2
    model = write_model(tmp_path / "model", CONFIGS["gpt2"] | {"n_positions": tokens, "n_embd": heads * head_size})
    rows = write_rows(tmp_path / "rows.jsonl", [{"input_ids": list(range(tokens))}])
    counters = tmp_path / "counters.jsonl"
    program = finetune.on_cards(card, "--fast", "--counters", counters, check_memory=False)
    program = program.with_env(FINETUNE_SELF_CHECK=0)
    score(program, model, rows, "--precision", precision)
    changes = {"training": {"steps": 1, "batch_size": 1}, "memory": {"recompute": "none"}}
    train(program, model=model, data=only(rows), precision=precision, **changes)
    # cuBLAS is not counted, so these are of attention alone, in units of one GEMM over the causal half of the scores.
    one_gemm = heads * head_size * tokens * (tokens + 1)
    forward, both = (
        sum(kernel["tensor_core_flops"] for kernel in line["kernels"].values()) / one_gemm
        for line in read_rows(counters)
    )
    # The scores and the output; then the scores and their gradient in each of two passes, dq, dk and dv. A T4 finds the
    # scores once more for a wide head. The tiles on the diagonal are computed whole, and are larger for a head of 256.
    assert 2 <= forward < 2 * slack
    assert backward_gemms <= both - forward < backward_gemms * slack
