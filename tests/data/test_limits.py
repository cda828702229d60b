"""The limits that docs/limits.md states: input beyond one is refused, and input just inside it is read."""

import gzip
import json
import os

import pytest

from data_reading import DataReader

MIB = 2**20
ROW = '{"text": "ab"}\n'


@pytest.fixture
def read(finetune, train, tmp_path):
    return DataReader(finetune, train, tmp_path)


@pytest.mark.parametrize(
    "name, opening, filling",
    [
        ("a.jsonl", ROW + '{"text": "', "a"),
        ("a.json", f'[{ROW},{{"text": "', "a"),
        ("a.csv", 'text\n"', "a" * 1023 + "\n"),
    ],
    ids=["line", "array", "quote"],
)
def test_a_row_that_never_ends(read, name, opening, filling):
    path = read.write(name, opening + filling * (65 * MIB // len(filling)))
    error = read.path(path, status=2).error
    path.unlink()
    assert f"{name}:2: runs on for more than 64" in error


def test_gzip_that_grows_too_much(read):
    def packed(mebibytes):
        return gzip.compress(ROW.encode()) + gzip.compress(b"\n" * MIB) * mebibytes

    assert len(read("a.jsonl.gz", packed(31)).rows) == 1
    assert "more than 200 times" in read("a.jsonl.gz", packed(1000), status=2).error


def test_nesting(read):
    def nested(depth):
        return f'{ROW}{{"text": "ab", "more": {"[" * (depth - 1)}{"]" * (depth - 1)}}}'

    assert len(read("a.jsonl", nested(200)).rows) == 2
    for depth in (201, 100_000):
        assert "a.jsonl:2: JSON is nested more than 200" in read("a.jsonl", nested(depth), status=2).error


def test_keys_and_columns(read):
    def row(keys):
        return {"text": "ab"} | dict.fromkeys(map(str, range(keys - 1)), "")

    def table(columns):
        return ",".join(row(columns)) + "\n" + ",".join(row(columns).values())

    assert len(read.rows(row(10_000)).rows) == 1
    assert "rows.jsonl:1: a JSON object has more than 10,000 keys" in read.rows(row(10_001), status=2).error
    assert len(read("a.csv", table(1000)).rows) == 1
    assert "a.csv:1: names more than 1,000 columns" in read("a.csv", table(1001), status=2).error


def test_a_long_list_of_objects_in_a_row_is_read(read):
    assert len(read("a.jsonl", json.dumps({"text": "ab", "more": [{}] * 300_000})).rows) == 1


def test_a_config_and_a_models_file(read):
    path = read.write("run.json", " " * (64 * MIB + 1))
    assert "run.json: holds more than 64" in read.program.run("--config", path, status=2).stderr
    path.unlink()
    os.truncate(read.model / "config.json", 256 * MIB + 1)
    assert "at most" in read("a.jsonl", ROW, status=2).error


def test_a_tokenizer_with_more_ids_than_its_model(read):
    config = read.model / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"vocab_size": 301}))
    for name, content, place in (
        ("a.txt", "a<|im_end|>", "a.txt"),
        ("a.jsonl", f'{ROW}{{"text": "<|im_end|>"}}', "a.jsonl:2"),
    ):
        assert f"{place}: the tokenizer gives id 302" in read(name, content, status=2).error
