"""Which files are the data, and which of their rows are held out."""

import dataclasses
import json
import os
import re
import threading

import pytest

from data_reading import DataReader, chat, json_lines
from harness import on
from resuming import assert_same_ending, reopen, rewind
from runs import Run, only
from tiny_llamas import CHAT_TEMPLATE
from tiny_models import write_rows

ROWS = [{"text": f"row {number}"} for number in range(3)]


@pytest.fixture
def read(finetune, train, tmp_path):
    return DataReader(finetune, train, tmp_path)


@pytest.mark.parametrize("pattern", ["set", "set/*"])
@pytest.mark.parametrize("name, content", [("rows.jsonl", json_lines(*ROWS)), ("book.txt", "the lamp is lit")])
def test_files_that_describe_the_data_are_left_out(read, pattern, name, content):
    alone = read.path(read.write(f"set/{name}", content))
    for other in (
        "README.md",
        "readme.txt",
        "README_zh.md",
        "LICENSE",
        "dataset_info.json",
        "more/Readme",
        "nohup.out",
    ):
        read.write(f"set/{other}", "About this data")
    reading = read.path(read.folder / pattern)
    assert reading.rows == alone.rows
    assert "Left out 7 files" in reading.stderr


def test_a_readme_that_is_asked_for_is_data(read):
    path = read.write("set/README.md", "About")
    assert read.path(path).texts == read.path(path.parent).texts == read.path(path.parent / "*.md").texts == ["[About]"]


@pytest.mark.parametrize("outputs, pattern", [(["a", "a", "b", "a"], "."), ([".", "."], "."), (["runs/a"] * 2, "*")])
def test_what_runs_write_in_the_data_folder_is_left_out(read, outputs, pattern):
    folder = read.write("set/rows.jsonl", json_lines(*ROWS)).parent
    config = read.write("set/run.json", json.dumps({"model": str(read.model), "data": {"train": pattern}}))
    logging = dataclasses.replace(read.program, launcher=("sh", "-c", f'exec "$@" 2>>{folder}/train.log', "sh"))
    for steps, output in enumerate(outputs, 1):
        logging.run("--config", config, "--set", f"output={output}", "--set", f"training.steps={steps}")
    log = (folder / "train.log").read_text()
    assert set(re.findall(r"Data: (\d+) rows", log)) == {"3"}
    assert "warning" not in log


def sized_rows(sizes):
    """A row's number of targets is a power of two, so a sum of them tells which rows it is over."""
    return [{"input_ids": [1] * (1 + 2**size)} for size in sizes]


def targets_trained(read, **data):
    training = {"steps": 1, "batch_size": 1000}
    return read.train(read.program, model=read.model, data=data, training=training).column("tokens")[0]


def test_held_out_rows_are_not_trained_on_wherever_they_lie(read):
    folder = read.write("set/a.jsonl", json_lines(*sized_rows([0, 1, 2, 2]))).parent
    held_out = read.write("set/valid.jsonl", json_lines(*sized_rows([2, 3])))
    assert targets_trained(read, train=folder, eval=held_out) == 1 + 2
    assert targets_trained(read, train=folder / "*.jsonl", eval=folder / "v*") == 1 + 2
    assert targets_trained(read, train=folder / "a.jsonl", eval=folder) == 1 + 2
    assert targets_trained(read, train=[folder / "a.jsonl", held_out], eval=held_out) == 1 + 2
    copy = read.write("copy.jsonl", held_out.read_text())
    refused = read.train(read.program, model=read.model, data={"train": copy, "eval": held_out}, status=2)
    assert "data.eval holds every row" in refused.stderr


def test_one_file_named_as_both_is_trained_on_and_nothing_is_held_out(read):
    path = read.write("rows.jsonl", json_lines(*sized_rows([2, 3])))
    run = read.train(read.program, model=read.model, data={"train": path, "eval": path}, training={"steps": 1})
    assert run.column("tokens") == [4 + 8] and "nothing is held out" in run.stderr


@pytest.mark.parametrize("seed", range(4))
def test_a_row_that_is_given_twice_is_held_out_twice(read, seed):
    path = write_rows(read.folder / "rows.jsonl", sized_rows([0, 2, 4, 6]))
    data = {"train": [path, path], "eval": None, "eval_fraction": 0.25, "shuffle": True}
    run = read.train(read.program, model=read.model, seed=seed, data=data, training={"steps": 1, "batch_size": 8})
    assert run.column("tokens")[0] in [2 * (1 + 4 + 16 + 64 - held) for held in (1, 4, 16, 64)]


def test_a_few_rows_repeated_many_times_are_all_trained_on(read):
    path = write_rows(read.folder / "rows.jsonl", sized_rows([0, 1, 2]) * 40)
    assert targets_trained(read, train=path, eval=None) == 7 * 40


def test_with_no_evaluation_no_row_is_withheld_even_if_it_is_turned_on_later(read):
    path = write_rows(read.folder / "rows.jsonl", [{"input_ids": [number, 1]} for number in range(40)])
    training = {"steps": 1, "batch_size": 40, "eval_every": 0}
    run = read.train(read.program, model=read.model, data={"train": path, "eval": None}, training=training)
    assert reopen(read.program, run, "training.steps=2", "training.eval_every=1").column("tokens") == [40, 40]


@on("cpu", "2xT4")
def test_pipes_serve_as_files_do(program, read):
    rows = read.write("rows.jsonl", json_lines(*(chat(f"{number}", "a") for number in range(3))))
    held_out = read.write("held.jsonl", json_lines(chat("x", "b")))
    template = read.write("own.jinja", CHAT_TEMPLATE.replace("message.role", "message.role | lower"))
    data = {"train": rows, "eval": held_out, "chat_template": template}
    whole = read.train(program, model=read.model, data=data, training={"steps": 2, "save_every": 1})
    script = f"""cat {held_out} | "$@" --set data.train=<(gzip <{rows}) --set data.eval=/dev/stdin \
        --set data.chat_template=<(cat {template})"""
    piped = dataclasses.replace(program, launcher=(*program.launcher, "bash", "-c", script, "bash"))
    fresh = read.train(piped, model=read.model, training={"steps": 2, "save_every": 1})
    assert_same_ending(fresh, whole)
    assert_same_ending(reopen(piped, rewind(fresh, 1)), whole)
    assert "already finished" in reopen(piped, fresh).stderr


def test_a_named_pipe_is_scored_by_two_models(read):
    os.mkfifo(pipe := read.folder / "rows")
    threading.Thread(target=pipe.write_text, args=[json_lines(*ROWS)], daemon=True).start()
    scores = read.program.json("eval", "--model", read.model, "--baseline", read.model, "--data", pipe, "--json")
    assert scores["baseline"]["loss"] == scores["loss"]


def test_a_changed_file_is_named_and_one_saved_again_is_no_change(read):
    folder = read.write("set/a.jsonl", json_lines(*ROWS)).parent
    second = read.write("set/b.jsonl", json_lines({"text": "more"}))
    whole = read.train(read.program, model=read.model, data=only(folder), training={"save_every": 3})
    for run in (rewind(whole, 3), whole):
        second.write_text(json_lines({"text": "less"}))
        assert "b.jsonl" in reopen(read.program, run, status=2).stderr.splitlines()[-1]
        second.write_text('{"text": 1}')
        assert "b.jsonl:1" in reopen(read.program, run, status=2).stderr.splitlines()[-1]
        second.write_text(json_lines({"text": "more"}), newline="\r\n")
        assert "warning" not in reopen(read.program, run).stderr


def test_control_codes_reach_no_terminal_or_file(read):
    codes = "\x1b]0;title\x07\x1b[2J\x9b1m\r\x7f"
    path = read.write(f"rows{codes}.jsonl", json_lines({"text": f"a{codes}b", f"field{codes}": 1}))
    config = read.train.configure(model=read.model, data=only(path), training={"steps": 1, "sample_prompts": [codes]})
    shown, trained = read.program.run("data", "--config", config), read.program.run("--config", config)
    assert r"a⟦\x1b]0;title\x07\x1b[2J\x9b1m\x0d\x7fb" in shown.stdout
    proposed = read.program.run("init", "--model", read.model, "--data", path)
    refused = read.program.run("data", "--config", config, "--set", f"data.text_field={codes}", status=2)
    output = Run(config, config.parent / "output", "", "")
    assert output.summary["samples"][0]["prompt"] == codes
    texts = [text for result in (shown, trained, proposed, refused) for text in (result.stdout, result.stderr)]
    texts += [path.read_bytes().decode() for name in ("*.json", "*.html") for path in output.output.rglob(name)]
    assert [text for text in texts if re.search("[\x00-\x08\x0b-\x1f\x7f-\x9f]", text)] == []


def test_generate_spells_out_control_codes_on_a_terminal(read):
    master, terminal = os.openpty()
    launcher = ("sh", "-c", f'exec "$@" >{os.ttyname(terminal)}', "sh")
    flags = ("--model", read.model, "--prompt", "a\x1b[2Jb", "--max-new-tokens", 1)
    dataclasses.replace(read.program, launcher=launcher).run("generate", *flags)
    assert os.read(master, 1000).startswith(rb"a\x1b[2Jb")
    os.close(master)
    os.close(terminal)
