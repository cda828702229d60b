"""Training with attention on tensor cores, which the other tiny models' heads are mostly too small for."""

import pytest

from runs import TOLERANCE, assert_same_course, only
from tiny_llamas import family
from tiny_models import GPT2, draw_rows, write_model, write_rows

# Both have heads of 64. Only GPT-2 has dropout in its attention, and only Mistral a window and grouped queries.
CONFIGS = {
    "gpt2": GPT2 | dict(n_layer=1, n_embd=128, n_head=2, n_inner=48, n_positions=90, layer_norm_epsilon=1e-5),
    "mistral": family("Mistral", 1, 48, 2, 1, 48, 90, head_dim=64, sliding_window=40),
}


@pytest.mark.parametrize(
    "card, precision, name", [("1xT4", "fp16", "gpt2"), ("1xT4", "fp16", "mistral"), ("1xA100", "bf16", "mistral")]
)
def test_training_matches_the_cpu(finetune, train, card_report, tmp_path, card, precision, name):
    changes = {
        "model": write_model(tmp_path / "model", CONFIGS[name]),
        "data": only(write_rows(tmp_path / "rows.jsonl", draw_rows(CONFIGS[name], 9, seed=2))),
        "training": {"steps": 3, "batch_size": 3, "dropout": 0.1},
    }
    run = train(finetune.on_cards(card, "--report", card_report.path), precision=precision, **changes)
    assert_same_course(run, train(finetune, precision="fp32", **changes), TOLERANCE[precision])
    (used,) = card_report.cards_used()
    for kernel in ("strip_attention_kernel", "strip_query_gradient_kernel", "strip_key_gradient_kernel"):
        assert any(kernel in launched for launched in used["kernels"])
