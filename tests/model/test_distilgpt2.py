"""The real distilgpt2, against transformers and on the virtual cards."""

import re

import pytest

from harness import ROOT
from runs import TOLERANCE, assert_same_course, generate, only

pytestmark = pytest.mark.full

SAMPLE = ROOT / "configs/quickstart/lighthouse.txt"
PROMPT = "The lighthouse stood"
# A speaker's name on a line of its own, then the speech.
SPEECH = re.compile(r"\n\n[A-Z][A-Za-z ]+:\n[A-Z']")


def test_loss_and_greedy_text_equal_transformers(finetune, reference, distilgpt2, tmp_path):
    model, text = reference.load(distilgpt2), SAMPLE.read_text()[:2500]
    (tmp_path / "text.txt").write_text(text)
    ids = reference.encode(distilgpt2, text)
    expected = reference.score(model, [{"input_ids": ids[at : at + 300]} for at in range(0, len(ids) - 1, 299)])
    scored = finetune.json(
        "eval", "--model", distilgpt2, "--data", tmp_path / "text.txt", "--sequence-length", 300, "--json"
    )
    assert scored["tokens"] == expected["tokens"]
    assert scored["loss"] == pytest.approx(expected["loss"], rel=1e-5)

    wanted = reference.greedy(model, reference.encode(distilgpt2, PROMPT), 24)["token_ids"]
    written = generate(finetune, distilgpt2, prompt=PROMPT, tokens=24)
    assert written["token_ids"] == wanted
    assert written["text"] == reference.decode(distilgpt2, wanted)


def test_fine_tuning_on_shakespeare_lowers_the_held_out_loss_and_writes_speeches(
    finetune, train, distilgpt2, shared_data
):
    def speeches(model):
        arguments = ["--model", model, "--max-new-tokens", 60, "--seed", 1, "--threads", 1]
        replies = finetune.converse(*arguments, lines=["Good morrow, sir."] * 6)
        return sum(len(SPEECH.findall(reply["text"])) for reply in replies)

    run = train(
        finetune,
        model=distilgpt2,
        threads=None,
        data=only(shared_data / "shakespeare.txt", sequence_length=128, shuffle=True, eval_fraction=0.003),
        training={"steps": 60, "batch_size": 2, "save_minutes": 0},
        optimizer={"learning_rate": 2e-4},
    )
    assert run.summary["eval_loss"] < run.summary["initial_eval_loss"] - 0.2
    assert speeches(run.model) >= 5
    assert speeches(distilgpt2) < 2


@pytest.mark.parametrize("gpus", ["1xT4", "1xP100"])
@pytest.mark.cards
def test_fp16_on_a_card_follows_the_cpu(finetune, train, distilgpt2, gpus):
    card = finetune.on_cards(gpus, "--fast", check_memory=False)
    changes = {
        "model": distilgpt2,
        "data": only(SAMPLE, sequence_length=16),
        # So few tokens would overflow the usual first scale, and each retry is slow here.
        "training": {"steps": 3, "batch_size": 2, "initial_loss_scale": 256, "save_minutes": 0},
        "optimizer": {"learning_rate": 5e-5},
    }
    on_card, on_cpu = train(card, precision="fp16", **changes), train(finetune, **changes)
    assert_same_course(on_card, on_cpu, TOLERANCE["fp16"])
    written, wanted = (generate(program, on_card.model, prompt=PROMPT, tokens=3) for program in (card, finetune))
    assert written["token_ids"] == wanted["token_ids"]
