"""data.columns, and entries that are objects: their own columns, limits and weights."""

import collections
import json
import re

import pytest

from data_reading import DataReader, chat, json_lines
from resuming import assert_same_ending, reopen, rewind
from runs import only, score

ANSWERED = "<|im_start|>user\nWhy?<|im_end|>\n<|im_start|>assistant\n[42<|im_end|>]\n"
COMPLETED = "Why?[42<|endoftext|>]"


@pytest.fixture
def read(finetune, train, tmp_path):
    return DataReader(finetune, train, tmp_path)


def test_the_usual_pairs_need_no_mapping(read):
    rows = [
        {"question": "Why?", "answer": "42"},
        {"Question": "Why?", "Answer": 42},
        {"instruction": "Why?", "response": "42"},
        {"problem": "Why?", "solution": "42", "answer": "short"},
        chat("Why?", "42", question="other", answer="other"),
    ]
    assert read.rows(*rows).texts == [ANSWERED] * len(rows)
    assert read("a.csv", "Question;Answer\nWhy?;42\n").texts == [ANSWERED]
    assert read.rows({"question": "A", "answer": "B", "text": "C"}).texts == ["[C<|endoftext|>]"]
    assert '"answer" is a JSON array' in read.rows({"question": "A", "answer": ["B"]}, status=2).error


@pytest.mark.parametrize(
    "row, columns, expected",
    [
        ({"question": "Why?", "answer": "42"}, {"prompt": "question", "completion": "answer"}, COMPLETED),
        ({"prompt": "Why?", "Reply": "42"}, {"completion": "reply"}, COMPLETED),
        ({"prompt": "42", "completion": "Why?"}, {"prompt": "completion", "completion": "prompt"}, COMPLETED),
        ({"q": "Why?", "a": {"text": ["42"]}}, {"instruction": "q", "output": "a.text.0"}, ANSWERED),
        (chat("A", "B", q="Why?", a=42), {"instruction": "q", "output": "a", "system": "absent"}, ANSWERED),
        ({"turns": chat("Why?", "42")["messages"], "text": "A"}, {"messages": "turns"}, ANSWERED),
    ],
    ids=["renamed", "half", "swapped", "nested", "over another form", "chat"],
)
def test_columns_give_the_fields(read, row, columns, expected):
    reading = read.rows(row, columns=columns)
    assert reading.texts == [expected]
    assert "not used" not in reading.stderr


def test_columns_of_a_table_and_of_each_entry(read):
    table = read.write("a.csv", "Export of May\nTicket,Reply\nWhy?,42\n")
    other = read.write("b.jsonl", json_lines({"prompt": "Why?", "completion": "42", "label": 0}))
    entries = [table, {"path": other, "columns": {"label": None}}]
    columns = {"instruction": "Ticket", "output": "Reply"}
    assert read.path(entries, columns=columns).texts == [ANSWERED, COMPLETED]
    for path in (table, other):
        assert 'takes "text" from "tikcet"' in read.path(path, columns={"text": "tikcet"}, status=2).error


@pytest.mark.parametrize(
    "entry, cause",
    [
        ({"columns": {"question": "prompt"}}, 'ours comes first, as in {"prompt":"question"}'),
        ({"columns": ["prompt"]}, "must map our fields"),
        ({"weight": 0}, "weight must be a number above 0"),
        ({"limit": 1.5}, "limit must be a whole number"),
        ({"name": "main"}, "unknown key name"),
        ({"split": "train"}, 'has no "subset" or "split"'),
        ({"path": 3}, 'an object with a "path"'),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_entries(read, entry, cause):
    assert cause in read.path([{"path": read.write("a.txt", "text")} | entry], status=2).error


@pytest.mark.parametrize(
    "name, content, columns",
    [
        ("a.jsonl", json_lines({"id": "7", "reply": "42", "query": "Why?", "tag": "A"}), ("query", "reply")),
        ("a.csv", "ticket_id,ticket,queue\n7,Why?,42\n", ("ticket", "queue")),
    ],
    ids=["by name", "by order"],
)
def test_init_proposes_columns_that_work(read, name, content, columns):
    path = read.write(name, content)
    assert '"instruction":"{}","output":"{}"'.format(*columns) in read.path(path, status=2).error
    config = read.write("run.json", read.program.run("init", "--model", read.model, "--data", path).stdout)
    assert "Why?<|im_end|>\n<|im_start|>assistant\n⟦42" in read.program.run("data", "--config", config).stdout


def test_columns_on_the_command_line(read):
    path = read.write("a.jsonl", json_lines({"x": "Why?", "y": "A", "z": "42"}))
    init = ["init", "--model", read.model, "--data", path]
    assert "--columns" in read.program.run(*init, status=2).stderr
    flag = ["--columns", "prompt=x,completion=z"]
    assert '"columns": {"completion":"z","prompt":"x"}' in read.program.run(*init, *flag).stdout
    assert score(read.program, read.model, path, *flag)["tokens"] == 3


def test_a_limit_counts_across_files_and_reads_no_further(read, tmp_path):
    read.write("set/1.jsonl", json_lines({"text": "a"}, {"text": "b"}))
    read.write("set/2.jsonl", json_lines({"text": "c"}) + "not JSON\n")
    read.write("set/3.jsonl", b"\0" * 9)
    entries = [{"path": tmp_path / "set", "limit": 3}, {"path": read.write("a.txt", "d\ne\nf\n"), "limit": 2}]
    assert read.path(entries).texts == [*(f"[{letter}<|endoftext|>]" for letter in "abc"), "[d\ne\n]"]


def test_the_token_cache_tells_columns_and_limits_apart(read):
    path = read.write("a.jsonl", json_lines({"x": "a", "y": "b"}) * 2 + "\n" * 2**21)
    for column, limit, expected in [("x", 2, "aa"), ("y", 2, "bb"), ("y", 1, "b"), ("y", 1, "b")]:
        reading = read.path([{"path": path, "limit": limit, "weight": 1}], columns={"text": column})
        assert "".join(text[1] for text in reading.texts) == expected
    assert "Reusing" in reading.stderr and "100.0% of an epoch" in reading.stderr


def mixture(read, *weights):
    """Two entries, of 12 and 5 rows. A row is known by its number of targets, which run from 1 to 17."""
    groups = {"big.jsonl": range(1, 13), "small.jsonl": range(13, 18)}
    return [
        {"path": read.write(name, json_lines(*({"input_ids": [97] * (n + 1)} for n in sizes))), "weight": weight}
        for (name, sizes), weight in zip(groups.items(), weights, strict=True)
    ]


@pytest.mark.parametrize("shuffle", [True, False])
def test_a_mixture_gives_each_entry_its_share_and_never_a_held_out_row(finetune, train, read, shuffle):
    data = only(mixture(read, None, 3), eval_fraction=0.2, shuffle=shuffle)
    run = train(finetune, data=data, training={"batch_size": 1, "steps": None, "epochs": 1})
    seen = collections.Counter(run.column("tokens"))
    assert len(seen) == 17 - 3
    big, small = ([count for row, count in seen.items() if (row > 12) == is_small] for is_small in (False, True))
    assert set(big) == {1} and sum(small) == 3 * sum(big)
    assert max(small) - min(small) <= 1
    assert re.search(r"75.0% of an epoch is \S+small.jsonl", run.stderr)
    # The rows that no step had are the ones that were scored.
    held_out = read.write("held.jsonl", json_lines(*({"input_ids": [97] * (n + 1)} for n in {*range(1, 18)} - {*seen})))
    assert run.summary["eval_loss"] == pytest.approx(score(finetune, run.model, held_out)["loss"], rel=1e-5)


def test_a_mixture_resumes_with_the_same_batches_and_no_other_weights(finetune, train, read):
    entries = mixture(read, 0.3, 0.7)
    run = train(finetune, data=only(entries, shuffle=True), training={"steps": 4, "save_every": 2})
    assert_same_ending(reopen(finetune, rewind(run, 2)), run)
    for change in ({"weight": 0.5}, {"limit": 4}):
        setting = "data.train=" + json.dumps([entries[0] | change, entries[1]], default=str)
        assert "cannot resume, because data.train had" in reopen(finetune, rewind(run, 2), setting, status=2).stderr


def test_weights_that_cannot_be_met(read):
    assert "give the entry a limit" in read.path(mixture(read, 1e-6, 1), status=2).error
    assert "data.eval has a weight" in read.path(mixture(read, 1, 1), eval=mixture(read, 1, 1), status=2).error
