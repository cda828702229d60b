"""The forms of DPO's rows, and what `data` and `init` make of them."""

import csv
import io
import json

import pytest

from data_reading import DataReader, json_lines, spelled
from runs import only

USER, GOOD, BAD = (
    {"role": role, "content": text} for role, text in (("user", "A"), ("assistant", "B"), ("assistant", "C"))
)
ASKED = "<|im_start|>user\nA<|im_end|>\n<|im_start|>assistant\n"
AS_CHATS = [f"{ASKED}[B<|im_end|>\n]", f"{ASKED}[C<|im_end|>\n]"]
PLAIN = {"prompt": "Sky is", "chosen": " blue", "rejected": " red"}


def shared_gpt(speaker, text):
    return {"from": speaker, "value": text}


@pytest.fixture
def show(finetune, train, tmp_path):
    reader = DataReader(finetune, train, tmp_path)

    def run(content, *flags, name="rows.jsonl", status=0, dpo=True, **data):
        source = reader.write(name, content if isinstance(content, str) else json_lines(*content))
        config = train.configure(model=reader.model, data=only(source, **data), dpo={} if dpo else None)
        return reader.program.run("data", "--config", config, *flags, status=status)

    return run


def texts_of(result):
    pairs = [json.loads(line) for line in result.stdout.splitlines()]
    return [spelled(pair[side]) for pair in pairs for side in ("chosen", "rejected")]


@pytest.mark.parametrize(
    "row",
    [
        {"prompt": [USER], "chosen": [GOOD], "rejected": [BAD]},
        {"chosen": [USER, GOOD], "rejected": [USER, BAD]},
        {"prompt": "A", "chosen": [USER, GOOD], "rejected": [USER, BAD], "messages": [USER, GOOD]},
        {"prompt": [USER], "chosen": [USER, GOOD], "rejected": [USER, BAD]},
        {"prompt": "A", "chosen": [GOOD], "rejected": [BAD]},
        {"prompt": [USER], "chosen": "B", "rejected": "C"},
        {"messages": [USER], "chosen": GOOD, "rejected": BAD},
        {"messages": [USER, GOOD], "chosen": [GOOD], "rejected": [BAD]},
        {
            "conversations": [shared_gpt("human", "A")],
            "chosen": shared_gpt("gpt", "B"),
            "rejected": shared_gpt("gpt", "C"),
        },
        {"instruction": "A", "input": "", "chosen": "B", "rejected": "C"},
        {"System": "", "Question": "A", "Chosen": "B", "Rejected": "C", "label": 0},
    ],
)
def test_every_form_of_a_chat_gives_the_same_pair_also_from_a_table(show, row):
    assert texts_of(show([row], "--json")) == AS_CHATS
    table = io.StringIO()
    csv.writer(table).writerows([row, row.values()])
    assert texts_of(show(table.getvalue(), "--json", name="rows.csv")) == AS_CHATS


@pytest.mark.parametrize(
    "row, expected",
    [
        (PLAIN, ["Sky is[ blue<|endoftext|>]", "Sky is[ red<|endoftext|>]"]),
        (
            {"chosen": "Sky is blue", "rejected": "Sky is red"},
            ["Sky is [blue<|endoftext|>]", "Sky is [red<|endoftext|>]"],
        ),
        ({"chosen": "xé", "rejected": "xè"}, ["x[é<|endoftext|>]", "x[è<|endoftext|>]"]),
        ({"chosen": "Yes", "rejected": "Yes but"}, ["Yes[<|endoftext|>]", "Yes[ but<|endoftext|>]"]),
        ({"prompt": "2+2=", "chosen": 4, "rejected": 5}, ["2+2=[4<|endoftext|>]", "2+2=[5<|endoftext|>]"]),
    ],
)
def test_plain_texts_are_joined_or_parted(show, row, expected):
    assert texts_of(show([row], "--json")) == expected


@pytest.mark.parametrize(
    "row",
    [
        {"chosen": [USER, BAD, USER, GOOD], "rejected": [USER, BAD, USER, BAD]},
        {"history": [["A", "C"]], "instruction": "A", "chosen": "B", "rejected": "C"},
    ],
)
def test_earlier_answers_are_part_of_the_prompt(show, row):
    assert texts_of(show([row], "--json")) == [f"{ASKED}C<|im_end|>\n{text}" for text in AS_CHATS]


def test_columns_can_be_named(show):
    columns = {"prompt": "q", "chosen": "j", "rejected": "k"}
    result = show([{"q": "Sky is", "j": " blue", "k": " red"}], "--json", columns=columns)
    assert texts_of(result) == texts_of(show([PLAIN], "--json"))


def test_each_text_has_the_sequence_length_and_a_pair_goes_or_stays_whole(show):
    rows = [PLAIN | {"rejected": " far too long"}, PLAIN | {"prompt": "A very long prompt"}, PLAIN]
    result = show(rows, "--json", sequence_length=12)
    assert texts_of(result)[:2] == ["Sky is[ blue<|endoftext|>]", "Sky is[ far t]"] and len(texts_of(result)) == 4
    assert "leaves no room for an answer" in result.stderr
    assert len(texts_of(show(rows, "--json", sequence_length=12, overlong="drop"))) == 2
    assert "rows.jsonl:1: has 20 tokens" in show(rows, sequence_length=12, overlong="error", status=2).stderr


@pytest.mark.parametrize("prompts, held_out", [(4, 10), (1, 4)])
def test_the_pairs_of_a_prompt_are_held_out_together_if_there_are_other_prompts(show, prompts, held_out):
    rows = [{"prompt": f"{index % prompts}?", "chosen": "yes", "rejected": f"no {index}"} for index in range(40)]
    assert f"{held_out} pairs held out" in show(rows, eval_fraction=0.1).stdout


def test_both_answers_are_shown(show):
    result = show([PLAIN, PLAIN | {"rejected": " blue"}])
    assert "Data: 2 pairs" in result.stdout and "teach nothing" in result.stderr
    assert "Pair 1, chosen" in result.stdout and "Sky is⟦ blue" in result.stdout and "Sky is⟦ red" in result.stdout


@pytest.mark.parametrize(
    "row, words",
    [
        ({"prompt": "A", "completion": "B"}, 'needs "chosen" and "rejected"'),
        ({"prompt": "A", "chosen": "B", "rejected": None}, 'needs "chosen" and "rejected"'),
        ({"prompt": "A", "chosen": [], "rejected": "B"}, 'needs "chosen" and "rejected"'),
        ({"prompt": "", "chosen": "B", "rejected": "C"}, 'has no "prompt"'),
        ({"ask": "A", "chosen": "B", "rejected": "C"}, 'has no "prompt"'),
        ({"chosen": [GOOD], "rejected": [BAD]}, 'a "prompt"'),
        ({"chosen": [USER, GOOD], "rejected": [USER | {"content": "Z"}, BAD]}, "the same prompt"),
        ({"chosen": [USER], "rejected": [USER, BAD]}, "the same prompt"),
    ],
)
def test_a_row_that_is_no_pair_is_refused_by_its_place(show, row, words):
    error = show([PLAIN, row], status=2).stderr
    assert "rows.jsonl:2" in error and words in error


def test_plain_text_is_refused(show):
    assert "is plain text" in show("Some prose.", name="notes.txt", status=2).stderr


@pytest.mark.parametrize(
    "name, content",
    [
        ("rows.jsonl", [PLAIN]),
        ("rows.jsonl", [{"chosen": [USER, GOOD], "rejected": [USER, BAD]}]),
        ("rows.jsonl", [{"conversations": [shared_gpt("human", "A")], "chosen": GOOD, "rejected": BAD}]),
        ("rows.csv", "prompt,chosen,rejected\nA,B,C\n"),
    ],
)
def test_pairs_need_a_dpo_section_and_init_writes_one(show, finetune, tmp_path, name, content):
    assert '"dpo": {}' in show(content, name=name, dpo=False, status=2).stderr
    config = tmp_path / "run.json"
    config.write_text(finetune.run("init", "--model", tmp_path / "model", "--data", tmp_path / name).stdout)
    assert '"dpo": {"beta": 0.1}' in config.read_text()
    assert "Pair 1, rejected" in finetune.run("data", "--config", config).stdout


def test_a_whole_chat_beside_a_pair_is_still_learned_without_the_section(show):
    result = show([{"messages": [USER, GOOD], "chosen": [USER, GOOD], "rejected": [USER, BAD]}], dpo=False)
    assert "Row 1" in result.stdout and 'a "dpo" section would train on those' in result.stderr
