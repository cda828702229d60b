"""Files become the rows that `finetune data` shows. In the tiny GPT-2's vocabulary a byte's id is its value."""

import json

import pytest

from runs import only
from tiny_models import CTRL_CODE, GPT2_END, ctrl_ids, read_rows, write_rows

TEXT = "the lamp burned till dawn,\r\n\tand the cat slept \N{CAT} by the stove.\n"


@pytest.fixture
def rows_of(finetune, train):
    def rows(source, name="gpt2", **settings):
        result = finetune.run("data", "--config", train.configure(name, data=only(source, **settings)), "--json")
        return [json.loads(line) for line in result.stdout.splitlines()]

    return rows


def targets(rows):
    return [label for row in rows for label in row["labels"][1:] if label != -100]


@pytest.mark.parametrize("length", [2, 12, 37])
def test_plain_text_makes_every_token_but_the_first_a_target_once(rows_of, tmp_path, length):
    (tmp_path / "text.txt").write_bytes(TEXT.encode())
    rows = rows_of(tmp_path / "text.txt", sequence_length=length)
    # Line ends are read as Python's text mode reads them, so a file from Windows teaches no carriage returns.
    ids = list(TEXT.replace("\r\n", "\n").encode())
    assert [row["input_ids"] for row in rows] == [ids[at : at + length] for at in range(0, len(ids) - 1, length - 1)]
    assert targets(rows) == ids[1:]


def test_text_rows_end_with_the_end_token(rows_of, tmp_path):
    path = write_rows(tmp_path / "rows.jsonl", [{"text": "one"}, {"text": "two\nlines", "other": 1}])
    rows = rows_of(path)
    assert [row["input_ids"] for row in rows] == [[*b"one", GPT2_END], [*b"two\nlines", GPT2_END]]
    assert targets(rows) == [*b"ne", GPT2_END, *b"wo\nlines", GPT2_END]


def test_text_field_names_the_column(rows_of, tmp_path):
    path = write_rows(tmp_path / "rows.jsonl", [{"text": "not this", "body": "this"}])
    assert [row["input_ids"] for row in rows_of(path, text_field="body")] == [[*b"this", GPT2_END]]


def test_token_rows_are_used_as_they_are(rows_of, models):
    given = read_rows(models / "gpt2-train.jsonl")
    rows = rows_of(models / "gpt2-train.jsonl", shuffle=True)
    assert [row["input_ids"] for row in rows] == [row["input_ids"] for row in given]
    assert [row["labels"][1:] for row in rows] == [row.get("labels", row["input_ids"])[1:] for row in given]


def test_files_come_from_folders_globs_and_lists_in_order(rows_of, tmp_path):
    folder = tmp_path / "corpus"
    folder.mkdir()
    for name in "cab":
        write_rows(folder / f"{name}.jsonl", [{"text": name}])

    def order(source):
        return "".join(chr(row["input_ids"][0]) for row in rows_of(source))

    assert order(folder) == "abc"
    assert order(folder / "[bc]*.jsonl") == "bc"
    assert order([folder / "c.jsonl", folder / "a.jsonl"]) == "ca"


def test_overlong_rows(finetune, train, rows_of, tmp_path):
    path = write_rows(tmp_path / "rows.jsonl", [{"input_ids": [1, 2, 3]}, {"input_ids": [4, 5, 6, 7, 8, 9]}])
    assert [row["input_ids"] for row in rows_of(path, sequence_length=4)] == [[1, 2, 3], [4, 5, 6, 7]]
    assert [row["input_ids"] for row in rows_of(path, sequence_length=4, overlong="drop")] == [[1, 2, 3]]
    assert "truncat" in train(finetune, data=only(path, sequence_length=4)).stderr
    refused = train(finetune, data=only(path, sequence_length=4, overlong="error"), status=2)
    assert "rows.jsonl:2" in refused.stderr


@pytest.mark.parametrize(
    "line",
    [
        b'{"text": "unfinished',
        b'{"text": 5}',
        b'{"txet": "misspelt"}',
        b'"not an object"',
        b'{"text": "bad \xff byte"}',
        b'{"input_ids": [1, 301]}',
        b'{"input_ids": [1, -2]}',
        b'{"input_ids": [1, 2.5]}',
        b'{"input_ids": [1, 4294967298]}',
        b'{"input_ids": [1, 2], "labels": [1]}',
        b'{"input_ids": [1, 2], "labels": [1, 301]}',
    ],
)
def test_a_malformed_row_is_named_before_training(finetune, train, tmp_path, line):
    (tmp_path / "rows.jsonl").write_bytes(b'{"text": "fine"}\n\n' + line + b'\n{"text": "fine"}\n')
    run = train(finetune, data=only(tmp_path / "rows.jsonl"), status=2)
    assert "rows.jsonl:3" in run.stderr.splitlines()[-1]
    assert not (run.output / "metrics.jsonl").exists()


@pytest.mark.parametrize(
    "file, content",
    [
        ("empty.txt", b""),
        ("one-token.txt", b"a"),
        ("not-utf8.txt", b"caf\xe9 au lait"),
        ("no-targets.jsonl", b'{"input_ids": [1, 2], "labels": [-100, -100]}\n'),
    ],
)
def test_data_with_nothing_to_learn_is_refused(finetune, train, tmp_path, file, content):
    (tmp_path / file).write_bytes(content)
    stderr = train(finetune, data=only(tmp_path / file), status=2).stderr
    assert file in stderr or "data.train" in stderr


def test_show_prints_that_many_rows_as_text(finetune, train, tmp_path):
    path = write_rows(tmp_path / "rows.jsonl", [{"text": f"a {word}"} for word in ("heron", "goose", "puffin")])
    shown = finetune.run("data", "--config", train.configure(data=only(path)), "--show", 2).stdout
    assert [word in shown for word in ("heron", "goose", "puffin")] == [True, True, False]


def test_every_window_starts_with_the_control_code(rows_of, tmp_path):
    text = "the keeper climbs the ninety nine stairs"
    (tmp_path / "text.txt").write_text(text)
    rows = rows_of(tmp_path / "text.txt", "ctrl", control_code="Moby", sequence_length=8)
    ids = ctrl_ids(text)
    assert [row["input_ids"] for row in rows] == [[CTRL_CODE, *ids[at : at + 7]] for at in range(0, len(ids), 7)]
    assert targets(rows) == ids


def test_a_control_code_must_be_one_token(finetune, train, tmp_path):
    (tmp_path / "text.txt").write_text("the lamp")
    run = train(finetune, "ctrl", data=only(tmp_path / "text.txt", control_code="whale"), status=2)
    assert "whale" in run.stderr.splitlines()[-1]


def test_tokenize_needs_only_the_tokenizer_and_adds_nothing(finetune, gpt2_copy, tmp_path):
    (gpt2_copy / "model.safetensors").unlink()
    (gpt2_copy / "config.json").unlink()
    (tmp_path / "text.txt").write_bytes(f"{TEXT}Qb<|endoftext|> ".encode())
    ids = finetune.json("tokenize", "--model", gpt2_copy, "--file", tmp_path / "text.txt")
    assert ids == [*TEXT.encode(), 257, GPT2_END, ord(" ")]
