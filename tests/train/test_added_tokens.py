"""`add_tokens`, and the chat tokens that a base model never learned."""

import json

import numpy as np
import pytest

from data_reading import ROOMY, chat
from exports import export, weights_of
from harness import case
from resuming import assert_same_ending, reopen, rewind
from runs import TOLERANCE, assert_same_course, only, score
from tiny_llamas import FAMILIES, SPECIAL_TOKENS, TURN_END, TURN_START
from tiny_models import read_safetensors, write_model, write_rows, write_safetensors

TOKENS = ["<lamp>", "<oil>"]
FIRST = max(SPECIAL_TOKENS) + 1
EMBEDDING, HEAD = "model.embed_tokens.weight", "lm_head.weight"
ROWS = "base_model.model.{}.token_adapter.trainable_tokens_delta"
BASES = {
    "tied": ROOMY | {"tie_word_embeddings": True, "vocab_size": FIRST},
    "untied": ROOMY | {"tie_word_embeddings": False, "vocab_size": FIRST},
    # As Qwen's has, this embedding has rows that no token uses.
    "padded": ROOMY | {"tie_word_embeddings": False, "vocab_size": FIRST + 7},
}


@pytest.fixture
def texts(tmp_path):
    return write_rows(tmp_path / "texts.jsonl", [{"text": "a<lamp>b <oil><lamp>"}, {"text": "<oil> is low"}])


@pytest.fixture
def grow(finetune, train, texts, tmp_path):
    def run(base, program=finetune, **changes):
        model = write_model(tmp_path / base, BASES[base])
        return train(program, model=model, **{"data": only(texts), "add_tokens": TOKENS} | changes)

    return run


@pytest.mark.parametrize("base", BASES)
def test_the_tokenizer_grows_and_new_rows_start_at_the_mean(finetune, grow, tmp_path, base):
    # The first step of a warm-up changes nothing.
    run = grow(base, training={"steps": 1}, optimizer={"warmup_steps": 1})
    (tmp_path / "text.txt").write_text("a<oil><lamp>")
    assert finetune.json("tokenize", "--model", run.model, "--file", tmp_path / "text.txt") == [97, FIRST + 1, FIRST]
    before, after = weights_of(tmp_path / base), weights_of(run.model)
    size = json.loads((run.model / "config.json").read_text())["vocab_size"]
    assert size == max(FIRST + 2, BASES[base]["vocab_size"])
    for name in {EMBEDDING, HEAD} & before.keys():
        assert len(after[name]) == size
        np.testing.assert_array_equal(after[name][:FIRST], before[name][:FIRST])
        np.testing.assert_allclose(after[name][FIRST : FIRST + 2], [before[name].mean(0)] * 2, atol=1e-6)


@pytest.mark.parametrize("base", BASES)
def test_under_lora_only_their_rows_are_trained_and_merging_keeps_them(finetune, grow, texts, tmp_path, base):
    run = grow(base, lora={"rank": 2})
    export(finetune, tmp_path / base, tmp_path / "merged", "--adapter", run.adapter)
    before, after = weights_of(tmp_path / base), weights_of(tmp_path / "merged")
    for name in {EMBEDDING, HEAD} & before.keys():
        np.testing.assert_array_equal(after[name][:FIRST], before[name][:FIRST])
        assert np.abs(after[name][FIRST] - after[name][FIRST + 1]).max() > 1e-3
    adapted = score(finetune, tmp_path / base, texts, "--adapter", run.adapter)
    assert score(finetune, tmp_path / "merged", texts)["loss"] == pytest.approx(adapted["loss"], rel=1e-5)


@pytest.mark.parametrize("lora", [None, {"rank": 2}], ids=str)
def test_such_a_run_resumes(finetune, grow, lora):
    run = grow("untied", lora=lora, training={"save_every": 3, "keep_checkpoints": 5})
    assert_same_ending(reopen(finetune, rewind(run, 3)), run)


@pytest.mark.parametrize(
    "program, base", [case("2xT4", "tied"), case("2xT4", "untied", full=True)], indirect=["program"]
)
def test_sharded_cards_train_the_rows_as_the_cpu_does(program, grow, base):
    changes = {"lora": {"rank": 2, "dropout": 0.2}, "precision": "fp32", "training": {"steps": 3}}
    on_cards = grow(base, program, memory={"shard": "weights", "recompute": "full"}, **changes)
    assert_same_course(on_cards, grow(base, **changes), TOLERANCE["fp32"])


@pytest.mark.parametrize(
    "changes, words",
    [
        ({"add_tokens": ["a"]}, "is a token already"),
        ({"add_tokens": ["<a>", "<a>"]}, "listed twice"),
        ({"add_tokens": [""]}, "add_tokens"),
        ({"lora": {"targets": ["lm_head"]}}, "remove lm_head"),
    ],
)
def test_tokens_that_cannot_be_added(grow, changes, words):
    assert words in grow("untied", status=2, **changes).stderr


def test_lora_trains_the_chat_tokens_that_the_base_never_learned(finetune, train, texts, tmp_path):
    model = write_model(tmp_path / "base", FAMILIES["llama"])
    weights = weights_of(model)
    weights[EMBEDDING] = embedding = weights[EMBEDDING].copy()
    embedding[TURN_START] *= 1e-20
    write_safetensors(model / "model.safetensors", weights)

    def adapt(data):
        training = {"save_every": 3, "keep_checkpoints": 5}
        return train(finetune, model=model, data=only(data), lora={"rank": 2}, training=training)

    def trained_rows(run):
        return read_safetensors(run.adapter / "adapter_model.safetensors").get(ROWS.format("model.embed_tokens"))

    run = adapt(write_rows(tmp_path / "chats.jsonl", [chat("Hi", "Yes?")]))
    assert SPECIAL_TOKENS[TURN_START] in run.stderr and SPECIAL_TOKENS[TURN_END] not in run.stderr
    assert len(trained_rows(run)) == 1 and np.abs(trained_rows(run)).max() > 1e-3
    assert_same_ending(reopen(finetune, rewind(run, 3)), run)
    assert trained_rows(adapt(texts)) is None


@pytest.mark.full
@pytest.mark.parametrize("lora", [None, {"rank": 2}], ids=str)
@pytest.mark.parametrize("base", BASES)
def test_transformers_and_peft_load_the_result_and_get_our_loss(finetune, grow, reference, texts, tmp_path, base, lora):
    from peft import PeftModel

    run = grow(base, lora=lora)
    if lora:
        model = reference.load(tmp_path / base)
        model.resize_token_embeddings(max(FIRST + 2, BASES[base]["vocab_size"]))
        model = PeftModel.from_pretrained(model, run.adapter).eval()
    else:
        model = reference.load(run.model)
    ids = reference.encode(run.adapter if lora else run.model, "a<lamp>b <oil><lamp>")
    assert [token for token in ids if token >= FIRST] == [FIRST, FIRST + 1, FIRST]
    rows = [{"input_ids": ids}]
    ours = [tmp_path / base, "--adapter", run.adapter] if lora else [run.model]
    scored = score(finetune, ours[0], write_rows(tmp_path / "ids.jsonl", rows), *ours[1:])
    assert scored["loss"] == pytest.approx(reference.score(model, rows)["loss"], rel=1e-5)


@pytest.mark.full
@pytest.mark.parametrize("base", ["tied", "untied"])
def test_the_rows_learn_as_they_do_in_peft(finetune, grow, reference, tmp_path, base):
    from peft import PeftModel

    from recipes import RECIPES

    rows = [{"input_ids": [5, FIRST, 9, FIRST + 1, FIRST, index]} for index in range(5)]
    changes = {"lora": {"rank": 2}, "data": only(write_rows(tmp_path / "ids.jsonl", rows))}
    start = grow(base, training={"steps": 1}, optimizer={"warmup_steps": 1}, **changes)
    model = reference.load(tmp_path / base)
    model.resize_token_embeddings(FIRST + 2)
    model = PeftModel.from_pretrained(model, start.adapter, is_trainable=True).eval()
    expected, run = reference.train(model, rows, RECIPES["adamw"]), grow(base, **changes)
    for column in ("loss", "grad_norm"):
        np.testing.assert_allclose(run.column(column), expected[column], rtol=TOLERANCE["fp32"], err_msg=column)
