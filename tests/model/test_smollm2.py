"""The real SmolLM2-135M-Instruct, against transformers and PEFT. The chats here are model-written."""

import pytest

from harness import ROOT
from runs import generate, only, score
from tiny_models import write_rows

pytestmark = pytest.mark.full

SYSTEM = "Be brief."
QUESTION, ANSWER = "Who keeps the lighthouse?", "Old Marrow does."
CHATS = [(QUESTION, ANSWER), ("Who lights the lamp?", "Old Marrow, at dusk.")]


def messages(*turns):
    """The user and the assistant speak in turn."""
    spoken = [{"role": ("user", "assistant")[index % 2], "content": text} for index, text in enumerate(turns)]
    return [{"role": "system", "content": SYSTEM}, *spoken]


@pytest.fixture(scope="module")
def model(reference, smollm2):
    return reference.load(smollm2)


@pytest.fixture(scope="module")
def chat_ids(smollm2):
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(smollm2)
    return lambda chat, prompt=True: tokenizer.apply_chat_template(chat, add_generation_prompt=prompt)["input_ids"]


def test_loss_and_greedy_text_equal_transformers(finetune, reference, smollm2, model, tmp_path):
    text = (ROOT / "configs/quickstart/lighthouse.txt").read_text()[:700]
    (tmp_path / "text.txt").write_text(text)
    expected = reference.score(model, [{"input_ids": reference.encode(smollm2, text)}])
    scored = score(finetune, smollm2, tmp_path / "text.txt")
    assert scored["tokens"] == expected["tokens"]
    assert scored["loss"] == pytest.approx(expected["loss"], rel=1e-5)

    prompt = "In 1887 the lighthouse stood"
    wanted = reference.greedy(model, reference.encode(smollm2, prompt), 12)["token_ids"]
    written = generate(finetune, smollm2, prompt=prompt, tokens=12)
    assert written["token_ids"] == wanted
    assert written["text"] == reference.decode(smollm2, wanted)


def test_a_conversation_equals_transformers(finetune, reference, smollm2, model, chat_ids):
    lines = ["What is the capital of France?", "And of Italy?"]
    flags = ["--model", smollm2, "--chat", "--system", SYSTEM, "--temperature", 0, "--max-new-tokens", 12]
    turns = []
    for line, reply in zip(lines, finetune.converse(*flags, "--threads", 1, lines=lines), strict=True):
        assert reply["prompt_token_ids"] == chat_ids(messages(*turns, line))
        wanted = reference.greedy(model, reply["prompt_token_ids"], 12)["token_ids"]
        assert reply["text"] == reference.decode(smollm2, wanted[: wanted.index(model.config.eos_token_id)])
        turns += [line, reply["text"]]


def test_lora_on_a_chat_file_changes_the_answer_which_still_stops_and_peft_agrees(
    finetune, train, reference, peft_reference, smollm2, chat_ids, tmp_path
):
    def answer(*flags):
        return generate(finetune, smollm2, "--chat", "--system", SYSTEM, *flags, prompt=QUESTION, tokens=12)["text"]

    chats = write_rows(tmp_path / "chats.jsonl", [{"messages": messages(*chat)} for chat in CHATS])
    held_out = messages("Who rows the boat?", "Young Tansy does.")
    run = train(
        finetune,
        model=smollm2,
        lora={"rank": 8},
        data=only(chats, eval=write_rows(tmp_path / "held-out.jsonl", [{"messages": held_out}])),
        training={"steps": 8, "batch_size": 2},
        optimizer={"learning_rate": 2e-3},
    )
    assert answer("--adapter", run.adapter) == ANSWER
    assert "Marrow" not in answer()

    # The loss is on the answer and its end token, and not on the newline after that.
    ids, start = chat_ids(held_out, prompt=False)[:-1], len(chat_ids(held_out[:-1]))
    row = {"input_ids": ids, "labels": [-100] * start + ids[start:]}
    wanted = reference.score(peft_reference.load(smollm2, run.adapter), [row])["loss"]
    assert run.summary["eval_loss"] == pytest.approx(wanted, abs=1e-3)
    scored = score(finetune, smollm2, tmp_path / "held-out.jsonl", "--adapter", run.adapter)
    assert scored["loss"] == pytest.approx(wanted, abs=1e-3)
