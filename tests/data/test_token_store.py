"""Tokens go to a file on disk, the same from any number of threads, and are reused only while they are current."""

import dataclasses
import os
import random
import subprocess
import time

import pytest

from data_reading import DataReader, chat, json_lines, model_with_tokenizer
from harness import finish
from runs import only
from tiny_llamas import CHAT_TEMPLATE

MIB = 2**20
# Only data of 2 MiB or more is cached. Blank lines make up the size and cost nothing to read.
CACHED = json_lines(chat("Qa?", "one"), chat("<|im_end|>", "two")) + "\n" * (2 * MIB)
REUSED = "Reusing the tokens"


@pytest.fixture
def read(finetune, train, tmp_path):
    return DataReader(finetune, train, tmp_path)


def prose(words):
    choices = ["the", "keeper's", "1984", "nai\u0308ve", "東京", "🙂", "\n", "\r\n", "  ", "lamp,", "<|im_end|>"]
    return " ".join(random.Random(words).choices(choices, k=words))


@pytest.mark.parametrize("name", ["llama2", "qwen2"])
def test_plain_text_in_pieces_on_threads_has_the_ids_of_the_whole(read, name):
    read.model = model_with_tokenizer(read.folder / name, name)
    text = prose(130_000)
    whole = read.write("whole.txt", text.replace("\r\n", "\n"))
    expected = read.program.json("tokenize", "--model", read.model, "--file", whole)
    rows = [row["input_ids"] for row in read("book.txt", text, threads=3).rows]
    ids = rows[0] + [token for row in rows[1:] for token in row[1:]]
    assert ids[name == "llama2" :] == expected


def test_rows_warnings_and_the_first_error_are_the_same_for_any_number_of_threads(read):
    rows = [chat(prose(number % 40), f"{number}", note="." * 1500) for number in range(600)]
    read.write("set/b.txt", prose(500))
    folder = read.write("set/a.jsonl", json_lines(*rows)).parent
    one, *others = (read.path(folder, threads=threads, sequence_length=200) for threads in (1, 2, 7))
    assert len(one.rows) > 600 and "truncated" in one.stderr
    assert others == [one, one]
    rows[290] = rows[450] = rows[590] = {"text": 1}
    assert all("rows.jsonl:291:" in read.rows(*rows, threads=threads, status=2).error for threads in (1, 7))


def test_a_restart_does_not_tokenize_again(read):
    path = read.write("rows.jsonl", CACHED)
    first = read.path(path)
    (store,) = read.cache.iterdir()
    inode = store.stat().st_ino
    os.utime(path)
    again = read.path(path, threads=2, shuffle=True)
    assert REUSED in again.stderr and REUSED not in first.stderr
    assert [one.stat().st_ino for one in read.cache.iterdir()] == [inode]
    assert again.rows == first.rows
    assert again.line_about("special token") == first.line_about("special token")


def edit_unseen(path, old, new):
    """Keeps the time, and the size too where the two texts are as long."""
    status, text = path.stat(), path.read_text()
    assert old in text
    path.write_text(text.replace(old, new))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


@pytest.mark.parametrize(
    "file, old, new, settings",
    [
        ("rows.jsonl", "one", "uno", {}),
        ("model/tokenizer.json", '"Q a", ', "", {}),
        ("model/tokenizer_config.json", "message.role", "message.role | upper", {}),
        ("own.jinja", "message.role", "message.role | upper", {}),
        (None, None, None, {"train_on": "all"}),
        (None, None, None, {"sequence_length": 24}),
        (None, None, None, {"control_code": "x"}),
    ],
)
def test_a_stale_token_cache_is_not_reused(read, file, old, new, settings):
    path = read.write("rows.jsonl", CACHED)
    template = {"chat_template": read.write("own.jinja", CHAT_TEMPLATE)} if file == "own.jinja" else {}
    before = read.path(path, **template)
    if file:
        edit_unseen(read.folder / file, old, new)
    after = read.path(path, **template, **settings)
    assert REUSED not in after.stderr
    assert after.rows != before.rows
    assert after.rows == read("small.jsonl", path.read_text().strip(), **template, **settings).rows


@pytest.mark.parametrize("damage", [lambda old: old[:-9], lambda old: b"\7" + old[1:], lambda old: b""])
def test_a_damaged_store_is_made_again(read, damage):
    path = read.write("rows.jsonl", CACHED)
    first = read.path(path)
    (store,) = read.cache.iterdir()
    store.write_bytes(damage(store.read_bytes()))
    again = read.path(path)
    assert again.rows == first.rows
    assert "damaged" in again.stderr
    assert REUSED in read.path(path).stderr


def test_a_new_store_removes_those_unused_for_a_month_and_abandoned_ones(read):
    read.cache.mkdir(parents=True)
    for name, days in (("old.tokens", 31), ("recent.tokens", 29), ("killed.partial", 0), ("notes.txt", 99)):
        os.utime(read.write(f"cache/tokens/{name}", "x"), (time.time() - days * 86400,) * 2)
    read("rows.jsonl", CACHED)
    assert sorted(path.name for path in read.cache.iterdir() if len(path.name) < 64) == ["notes.txt", "recent.tokens"]


def test_a_pipe_is_read_once_and_not_cached(read):
    process = read.program.start("data", "--config", read.configure("/dev/stdin"), "--json", stdin=subprocess.PIPE)
    process.stdin.write(CACHED.encode())
    assert len(finish(process).stdout.splitlines()) == 2
    assert not read.cache.exists()


def test_a_refused_file_leaves_nothing_in_the_cache(read):
    read("rows.jsonl", CACHED + "{", status=2)
    assert list(read.cache.iterdir()) == []


def test_processes_that_start_together_tokenize_once(read):
    config = read.configure(read.write("rows.jsonl", CACHED))
    results = [finish(one) for one in [read.program.start("data", "--config", config, "--json") for _ in range(3)]]
    assert len({result.stdout for result in results}) == 1
    assert sorted(REUSED in result.stderr for result in results) == [False, True, True]


def test_a_cache_that_cannot_be_written_only_costs_the_reuse(read):
    read.write("cache", "a file where the folder should be")
    reading = read("rows.jsonl", CACHED)
    assert len(reading.rows) == 2
    assert "FINETUNE_CACHE" in reading.stderr


def test_a_corpus_larger_than_ram_trains(read):
    if b"__asan_init" in (read.program.build / "finetune").read_bytes():
        pytest.skip("the address sanitizer cannot start under a limit on memory")
    limit = 96 * MIB
    path = read.write("book.txt", "lighthousekeeper " * (limit // 60))
    # This limit covers all memory that is written to, and so not a file that is mapped for reading.
    limited = dataclasses.replace(read.program, launcher=("prlimit", f"--data={limit}"))
    data = only(path, sequence_length=64, shuffle=True, packing=True)
    run = read.train(limited, model=read.model, data=data, training={"steps": 2})
    assert run.column("tokens") == [5 * 63] * 2
    (store,) = read.cache.iterdir()
    assert store.stat().st_size > limit
    plan = read.program.json("plan", "--config", run.config, "--json")
    assert plan["disk_bytes"] > path.stat().st_size
    for large in (store, path):
        large.unlink()
