"""`finetune eval` gives PyTorch's loss."""

import math

import pytest

from harness import case
from runs import EXPECTED, TOLERANCE
from tiny_models import CONFIGS, write_rows


@pytest.mark.parametrize("name", CONFIGS)
@pytest.mark.parametrize("program, precision", [case("cpu", "fp32"), case("1xT4", "fp16")], indirect=["program"])
def test_loss_matches_pytorch(program, models, name, precision):
    arguments = ["--model", models / name, "--data", models / f"{name}-eval.jsonl", "--device", program.device]
    result = program.json("eval", *arguments, "--precision", precision, "--json")
    assert result["tokens"] == EXPECTED[name]["eval"]["tokens"]
    assert result["loss"] == pytest.approx(EXPECTED[name]["eval"]["loss"], rel=TOLERANCE[precision])
    assert result["perplexity"] == pytest.approx(math.exp(result["loss"]), rel=1e-6)


def test_text_is_scored_in_windows_of_the_given_length(finetune, models, tmp_path):
    (tmp_path / "text.txt").write_text("the lamp burned")
    write_rows(tmp_path / "rows.jsonl", [{"input_ids": list(part)} for part in (b"the la", b"amp bu", b"urned")])
    text, rows = (
        finetune.json("eval", "--model", models / "gpt2", "--data", tmp_path / file, "--sequence-length", 6, "--json")
        for file in ("text.txt", "rows.jsonl")
    )
    assert text["tokens"] == rows["tokens"] == 14
    assert text["loss"] == pytest.approx(rows["loss"], rel=1e-6)


def test_a_baseline_is_scored_beside_the_model(finetune, train, models):
    arguments = ["--model", train(finetune).model, "--baseline", models / "gpt2", "--data", models / "gpt2-eval.jsonl"]
    result = finetune.json("eval", *arguments, "--json")
    assert result["loss"] == pytest.approx(EXPECTED["gpt2"]["adamw"]["eval_loss"], rel=TOLERANCE["fp32"])
    assert result["baseline"]["loss"] == pytest.approx(EXPECTED["gpt2"]["eval"]["loss"], rel=TOLERANCE["fp32"])
    assert "perplexity" in finetune.run("eval", *arguments).stdout


def test_wrong_input_is_named(finetune, models):
    model = ["eval", "--model", models / "gpt2"]
    assert "absent.txt" in finetune.run(*model, "--data", "absent.txt", status=2).stderr
    too_long = finetune.run(*model, "--data", models / "gpt2-eval.jsonl", "--sequence-length", 38, status=2)
    assert "37" in too_long.stderr
