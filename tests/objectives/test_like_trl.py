"""DPO and GRPO against TRL's trainers."""

import json
from pathlib import Path

import numpy as np
import pytest

from harness import case
from objectives import answer_ids, dpo_settings, grpo_settings, judged_answers, write_letter_adapter
from runs import TOLERANCE
from tiny_models import LETTERS, read_rows

pytestmark = pytest.mark.full
FP16 = {"precision": "fp16"}
# Some of LFM2's gradients are rounding noise, which AdamW would otherwise turn into whole steps.
CALM = {"optimizer": {"epsilon": 1e-4}}


@pytest.fixture
def trl(reference, peft_reference):
    import trl_reference

    return trl_reference


def load_as_run(config, reference, peft_reference):
    if "lora" not in config:
        return reference.load(config["model"])
    return peft_reference.load(config["model"], Path(config["lora"]["init"]), config["lora"].get("base") == "nf4")


def assert_close(ours, theirs, tolerance, name):
    """Margins and GRPO's losses pass through zero, so each is compared on the scale of the largest."""
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance * np.abs(theirs).max(), err_msg=name)


@pytest.mark.parametrize(
    "program, changes",
    [
        case("cpu", {}),
        case("cpu", {"chats": True, "name": "qwen3", "training": {"micro_batch_size": 1}}),
        case("cpu", {"data": {"packing": True, "sequence_length": 20}, "training": {"micro_batch_size": 2}}),
        case("cpu", {"name": "lfm2", "data": {"packing": True}} | CALM),
        case("cpu", {"lora": {"init": "llama-lora"}}),
        case("cpu", {"lora": {"init": "llama-qlora", "base": "nf4"}}),
        case("2xT4", FP16),
        case("2xT4", FP16 | {"lora": {"init": "llama-qlora", "base": "nf4"}, "memory": {"shard": "weights"}}),
    ],
    indirect=["program"],
)
def test_dpo_matches_trl(program, train, models, tmp_path, trl, reference, peft_reference, changes):
    if "lora" in changes:
        changes = changes | {"lora": changes["lora"] | {"init": models / changes["lora"]["init"]}}
    run = train(program, **dpo_settings(tmp_path, **changes))
    config = json.loads(run.config.read_text())
    model = load_as_run(config, reference, peft_reference)
    rows = [read_rows(tmp_path / name) for name in ("pairs.jsonl", "new-pairs.jsonl")]
    frozen = None if "lora" in config else reference.load(config["model"])
    theirs, evaluation = trl.train_dpo(model, frozen, config, *rows, tmp_path / "trl")

    tolerance = TOLERANCE[changes.get("precision", "fp32")]
    for name in ("loss", "grad_norm"):
        np.testing.assert_allclose(run.column(name), theirs[name], rtol=tolerance, err_msg=name)
    np.testing.assert_allclose(run.summary["eval_loss"], evaluation["eval_loss"], rtol=tolerance)
    if program.device == "cpu":
        assert_close(run.column("margin"), theirs["rewards/margins"], 1e-3, "margin")
        assert_close(run.column("reward"), theirs["rewards/chosen"], 1e-3, "reward")
        assert run.column("accuracy")[1:] == pytest.approx(theirs["rewards/accuracies"][1:])
        assert run.summary["eval_accuracy"] == pytest.approx(evaluation["eval_rewards/accuracies"])


@pytest.mark.parametrize(
    "program, changes",
    [
        case("cpu", {}),
        case("cpu", {"grpo": {"beta": 0.5, "temperature": 1.3}, "training": {"micro_batch_size": 3}}),
        case("cpu", {"family": "gemma2", "grpo": {"temperature": 0.7}, "data": {"packing": True}}),
        # TRL pads prompts on the left, which a convolution with a bias would see.
        case("cpu", {"family": "lfm2-unadjusted"} | CALM),
        case("cpu", {"grpo": {"beta": 0.3}, "lora": {}}),
        case("cpu", {"grpo": {"beta": 0.3}, "lora": {"base": "nf4"}}),
        case("2xT4", FP16 | {"grpo": {"beta": 0.5, "temperature": 1.3}, "memory": {"shard": "optimizer"}}),
    ],
    indirect=["program"],
)
def test_grpo_matches_trl_on_the_same_answers(program, train, tmp_path, trl, reference, peft_reference, changes):
    settings = grpo_settings(tmp_path, **changes)
    if "lora" in settings:
        settings["lora"]["init"] = write_letter_adapter(tmp_path / "adapter", settings["model"])
    run = train(program, **settings)
    config = json.loads(run.config.read_text())
    answers = [(answer_ids(row["completion"]), row["reward"]) for row in judged_answers(run)]
    model = load_as_run(config, reference, peft_reference)
    theirs = trl.train_grpo(model, config, read_rows(tmp_path / "prompts.jsonl"), answers, tmp_path / "trl")

    tolerance = TOLERANCE[changes.get("precision", "fp32")]
    np.testing.assert_allclose(run.column("grad_norm"), theirs["grad_norm"], rtol=tolerance)
    assert_close(run.column("loss"), theirs["loss"], tolerance, "loss")
    assert run.column("reward") == pytest.approx(theirs["reward"])
    assert run.column("length") == pytest.approx(theirs["completions/mean_length"])
    if "beta" in config["grpo"]:
        assert_close(run.column("kl"), theirs["kl"], 10 * tolerance, "kl")


def test_answers_are_drawn_from_the_whole_softmax_at_the_temperature(finetune, train, tmp_path, reference):
    import torch

    draws = 4000
    grpo = {"generations": draws, "max_new_tokens": 1, "temperature": 0.6}
    settings = grpo_settings(tmp_path, grpo=grpo, training={"steps": 1, "batch_size": 1})
    (settings["model"] / "generation_config.json").write_text('{"do_sample": true, "top_k": 2, "temperature": 3}')
    answers = judged_answers(train(finetune, **settings))
    ids = torch.tensor([[LETTERS.index(letter) for letter in answers[0]["prompt"]]])
    with torch.no_grad():
        expected = (reference.load(settings["model"])(ids).logits[0, -1] / 0.6).softmax(-1).numpy()
    counts = np.bincount([answer_ids(row["completion"])[0] for row in answers], minlength=len(expected))
    assert np.all(np.abs(counts - draws * expected) < 4 * np.sqrt(draws * expected) + 2)
