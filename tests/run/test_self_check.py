"""Before step 1, a wrong result on a card is replaced by a plainer path, or stops the run."""

import json

import pytest

from runs import TOLERANCE, assert_same_course, assert_trained_like_pytorch, only
from tiny_llamas import family
from tiny_models import draw_rows, write_model, write_rows

WARNING = "a fast path is wrong"


def assert_stopped_before_step_1(run, operation):
    message = run.stderr.splitlines()[-1]
    assert f"computes wrong results, so nothing was trained: {operation} gave" in message
    assert "sm_" in message and "finetune doctor" in message
    assert not (run.output / "metrics.jsonl").exists()


@pytest.mark.parametrize(
    "wrong, operation, name, changes",
    [
        ("cublasGemmEx", "matmul", "gpt2", {}),
        ("spread_row", "matmul", "gpt2", {}),
        ("gather_kernel", "gather_rows", "gpt2", {}),
        ("norm_by_warps", "norm", "gpt2", {}),
        ("norm_backward", "norm_backward", "gpt2", {}),
        ("activate_backward", "activate_backward", "gpt2", {}),
        ("dropout_kernel", "dropout", "gpt2", {}),
        ("cross_entropy", "cross_entropy", "gpt2", {}),
        ("key_gradient", "attention_backward", "gpt2", {}),
        ("scatter_add", "scatter_add_rows", "gpt2", {}),
        ("adamw_kernel", "update", "gpt2", {}),
        ("adamw8bit_kernel", "update", "gpt2", {"optimizer": {"name": "adamw8bit"}}),
        ("glu_kernel", "glu", "llama", {}),
        ("add_splits", "attention_backward", "llama", {}),
        ("rope_backward", "rotate", "qwen3", {}),
        ("dequantise", "dequantise", "llama", {"lora": {"base": "nf4"}}),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@pytest.mark.parametrize("card", ["1xT4", pytest.param("1xA100", marks=pytest.mark.full)])
def test_a_wrong_plain_path_stops_the_run(finetune, train, card, wrong, operation, name, changes):
    run = train(finetune.on_cards(card, "--wrong", wrong, "--no-epilogues"), name, status=1, **changes)
    assert_stopped_before_step_1(run, operation)


def test_a_wrong_card_stops_every_rank(finetune, train):
    run = train(finetune.on_cards("2xT4", "--wrong", "cross_entropy"), status=1)
    assert_stopped_before_step_1(run, "cross_entropy")


def test_a_wrong_epilogue_gives_way_to_the_plain_gemm(finetune, train):
    run = train(finetune.on_cards("1xA100", "--wrong", "cublasLtMatmul"))
    assert WARNING in run.stderr and "matmul gave" in run.stderr
    assert_trained_like_pytorch(finetune, run, precision="bf16")
    plain = train(finetune.on_cards("1xA100", "--no-epilogues"))
    assert WARNING not in plain.stderr
    assert run.bits() == plain.bits()


@pytest.mark.parametrize("wrong", ["mma_attention", "mma_key_gradient"])
def test_wrong_attention_on_tensor_cores_gives_way_to_the_plain_kernels(finetune, train, tmp_path, wrong):
    config = family("Llama", 1, 48, 2, 1, 48, 30, head_dim=64)
    changes = {
        "model": write_model(tmp_path / "model", config),
        "data": only(write_rows(tmp_path / "rows.jsonl", draw_rows(config, 4, seed=2))),
        "training": {"steps": 2, "batch_size": 2},
    }
    run = train(finetune.on_cards("1xT4", "--wrong", wrong), **changes)
    assert WARNING in run.stderr
    assert_same_course(run, train(finetune, **changes), TOLERANCE["fp16"])


def test_a_kernel_that_the_run_does_not_use_may_be_wrong(finetune, train):
    assert WARNING not in train(finetune.on_cards("1xT4", "--wrong", "glu"), training={"steps": 1}).stderr


def test_the_check_changes_no_bit_and_can_be_skipped(finetune, train, tmp_path):
    counters = tmp_path / "counters.jsonl"
    program = finetune.on_cards("1xT4", "--fast", "--counters", counters, check_memory=False)
    checked = train(program, training={"steps": 2})
    unchecked = train(program.with_env(FINETUNE_SELF_CHECK=0), training={"steps": 2})
    assert checked.bits() == unchecked.bits()
    with_check, without = (json.loads(line)["gemms"] for line in counters.read_text().splitlines())
    assert with_check > without
