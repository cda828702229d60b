"""Chat templates give transformers' ids."""

import json

import pytest

import make_template_fixtures
from runs import only
from tiny_models import write_rows

pytestmark = pytest.mark.full

CHATS = [
    [("user", "What is 12 + 30?"), ("assistant", "42.")],
    [
        ("system", "Be brief."),
        ("user", " Naïve 東京 🙂?\n"),
        ("assistant", "Yes."),
        ("user", "So?\n\nSay why."),
        ("assistant", "No."),
    ],
]
ROWS = [{"messages": [{"role": role, "content": content} for role, content in chat]} for chat in CHATS]


@pytest.fixture
def chats(tmp_path):
    write_rows(tmp_path / "chats.jsonl", ROWS)
    return tmp_path / "chats.jsonl"


def our_ids(finetune, config):
    lines = finetune.run("data", "--config", config, "--json").stdout.splitlines()
    return [json.loads(line)["input_ids"] for line in lines]


def their_ids(model):
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(model)
    return [tokenizer.apply_chat_template(row["messages"], return_dict=False) for row in ROWS]


def test_the_fixture_is_not_stale():
    assert json.loads(make_template_fixtures.EXPECTED.read_text()) == make_template_fixtures.expected()


def test_smollm2s_template_gives_transformers_ids(finetune, train, smollm2, chats):
    assert our_ids(finetune, train.configure(model=smollm2, data=only(chats))) == their_ids(smollm2)


@pytest.mark.parametrize("settings", [{}, {"chat_template": "alpaca"}], ids=["default", "alpaca"])
def test_transformers_renders_a_saved_built_in_template_as_it_was_trained(finetune, train, gpt2_copy, chats, settings):
    config = json.loads((gpt2_copy / "config.json").read_text())
    (gpt2_copy / "config.json").write_text(json.dumps(config | {"n_positions": 256}))
    run = train(finetune, model=gpt2_copy, init="random", data=only(chats, **settings), training={"steps": 1})
    assert our_ids(finetune, run.config) == their_ids(run.model)
