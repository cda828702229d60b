"""`finetune init` prints a run.json that works as it is."""

import json
import re
import shutil

import pytest

from data_reading import DataReader, chat, json_lines
from harness import FIXTURES
from tiny_models import read_rows


@pytest.fixture
def read(finetune, train, tmp_path):
    return DataReader(finetune, train, tmp_path)


def settings_in(text):
    return json.loads(re.sub(r"(?m)^ *//.*", "", text))


@pytest.mark.parametrize(
    "name, content, flags",
    [
        ("my chats é.jsonl", json_lines(*(chat(f"Is it {hour}?", "The lamp is lit.") for hour in range(8))), []),
        ("book.txt", "the lamp is lit. " * 30, []),
        ("one.csv", "Body\nCafé\n".encode("latin-1"), ["--text-field", "body", "--encoding", "latin-1"]),
    ],
)
def test_what_it_prints_trains_from_another_folder(read, name, content, flags):
    read.write(name, content)
    text = read.program.run("init", "--model", "model", "--data", name, *flags, cwd=read.folder).stdout
    config = read.write("elsewhere/run.json", text)
    stderr = read.program.run("--config", config, "--set", "threads=1").stderr
    assert "truncated" not in stderr
    output = config.parent / settings_in(text)["output"]
    assert len(read_rows(output / "metrics.jsonl")) >= 3
    assert (output / "model/model.safetensors").exists()


def test_the_length_holds_every_row_that_the_model_can_take(read):
    def length(*sizes):
        path = read.write("rows.jsonl", json_lines(*({"input_ids": [1] * size} for size in sizes)))
        return settings_in(read.program.run("init", "--model", read.model, "--data", path).stdout)["data"][
            "sequence_length"
        ]

    assert length(10, 129) == 192
    assert length(*[100] * 200, 900) == 960
    assert length(5000) == 1024


@pytest.mark.parametrize(
    "model, gpus, host_gib, lora",
    [("qwen2.5-1.5b", "2xT4", 28, None), ("llama3-8b", "1xT4", 28, "auto"), ("llama3-8b", "1xT4", 2, "nf4")],
)
def test_the_method_is_the_fullest_that_fits(read, model, gpus, host_gib, lora):
    path = read.write("rows.jsonl", json_lines({"input_ids": [1] * 500}))
    machine = ["--gpus", gpus, "--host-gib", host_gib]
    text = read.program.run("init", "--model", FIXTURES / "full-size" / model, "--data", path, *machine).stdout
    settings = settings_in(text)
    assert (settings["lora"].get("base", "auto") if "lora" in settings else None) == lora
    assert read.program.json("plan", "--config", read.write("run.json", text), *machine, "--json")["fits"]


def test_bad_data_is_named_and_nothing_is_printed(read):
    result = read.program.run("init", "--model", read.model, "--data", read.write("a.jsonl", "{}\n"), status=2)
    assert "a.jsonl:1" in result.stderr
    assert result.stdout == ""


def test_it_never_proposes_the_folder_that_its_model_lies_in(read):
    read.write("book.txt", "the lamp is lit. " * 30)
    shutil.copytree(read.folder / "model", read.folder / "finetuned/model")
    text = read.program.run("init", "--model", "finetuned/model", "--data", "book.txt", cwd=read.folder).stdout
    assert settings_in(text)["output"] == "finetuned-2"
