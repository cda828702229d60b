"""An unset key means what `init` would write, or in a run that goes on, what it was."""

import json
import re

import pytest

from data_reading import DataReader, chat, json_lines
from harness import ROOT
from hub_server import serving_hub
from resuming import assert_same_ending, files_in, reopen, rewind, saving
from runs import Run

DATA = {
    "chats.jsonl": json_lines(*(chat(f"Is it {hour}?", "The lamp is lit.") for hour in range(120))),
    "book.txt": " ".join(str(number) for number in range(1500)),
    "texts.jsonl": json_lines(*({"text": f"{number} " * (3 + 400 * (number == 107))} for number in range(100, 130))),
}


@pytest.fixture
def read(finetune, train, tmp_path):
    return DataReader(finetune, train, tmp_path)


def run_with(program, folder, settings):
    folder.mkdir(exist_ok=True)
    (folder / "run.json").write_text(json.dumps({"threads": 1} | settings | {"output": "output"}, default=str))
    return Run(folder / "run.json", folder / "output", "", program.run("--config", folder / "run.json").stderr)


def proposed(read, path, *flags):
    text = read.program.run("init", "--model", read.model, "--data", path, *flags).stdout
    return json.loads(re.sub(r"(?m)^ *//.*", "", text))


@pytest.mark.parametrize("name", DATA)
def test_three_keys_give_the_run_that_init_writes(read, name):
    path = read.write(name, DATA[name])
    written = run_with(read.program, read.folder / "written", proposed(read, path))
    bare = run_with(read.program, read.folder / "bare", {"model": read.model, "data": {"train": path}})
    assert bare.summary["config"] | {"output": ""} == written.summary["config"] | {"output": ""}
    assert_same_ending(bare, written)
    assert "truncated" not in bare.stderr


def test_no_default_depends_on_the_machine(read):
    path = read.write("chats.jsonl", DATA["chats.jsonl"])
    assert proposed(read, path) == proposed(read, path, "--gpus", "3xT4") == proposed(read, path, "--gpus", "8xA100")


def test_the_defaults_follow_the_keys_that_are_set(read):
    data = {"train": read.write("chats.jsonl", DATA["chats.jsonl"])}
    settings = {"model": read.model, "data": data, "lora": {"rank": 1}, "training": {"steps": 40}}
    config = run_with(read.program, read.folder / "run", settings).summary["config"]
    assert (config["optimizer"]["learning_rate"], config["optimizer"]["warmup_steps"]) == (2e-4, 2)
    assert (config["data"]["packing"], config["training"]["batch_size"]) == (False, 2)


def test_the_default_length_holds_long_chats_and_their_end(read):
    config = read.model / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"max_position_embeddings": 32768}))
    rows = [chat(f"{number}?", "no") for number in range(200)] + [chat("why " * 2500, "yes")]
    reading = read.rows(*rows)
    assert reading.texts[-1].rstrip().endswith("[yes<|im_end|>]")
    assert "truncated" not in reading.stderr
    path = read.write("rows.jsonl", json_lines(rows[0], chat("why " * 300, "yes")))
    assert read.program.json("eval", "--model", read.model, "--data", path, "--json")["tokens"] == 3 + 4


def test_the_plan_is_that_of_the_run_or_says_what_it_assumes(read):
    path = read.write("chats.jsonl", DATA["chats.jsonl"])
    config = read.write("run.json", json.dumps({"model": str(read.model), "data": {"train": path.name}, "output": "o"}))
    assert "batch 2 x 64 tokens" in read.program.run("plan", "--config", config).stdout
    path.unlink()
    result = read.program.run("plan", "--config", config)
    assert "batch 8 x 1024 tokens" in result.stdout.replace(",", "") and path.name in result.stderr


@pytest.mark.parametrize("changes", [{"seed": 3, "precision": "bf16"}, {"lora": {"rank": 3, "alpha": 1}}], ids=str)
def test_a_resumed_run_takes_unset_keys_from_its_checkpoint(finetune, train, changes):
    whole = train(finetune, recipe="adamw-unusual", **saving(changes, save_every=8))
    run = rewind(whole, 8)
    given = json.loads(run.config.read_text())
    bare = {key: given[key] for key in ("model", "output", "threads")} | {"data": {"train": given["data"]["train"]}}
    run.config.write_text(json.dumps(bare))
    assert_same_ending(reopen(finetune, run), whole)
    assert "already finished" in reopen(finetune, run).stderr
    assert len(reopen(finetune, run, "training.epochs=4").metrics) == 16


@pytest.mark.parametrize("method", [{}, {"lora": {"rank": 2}}], ids=str)
def test_a_resumed_run_keeps_its_commit_when_the_hubs_branch_moves(finetune, train, models, tmp_path, method):
    with serving_hub() as hub:
        hub.files = files_in(models / "gpt2")
        client = finetune.with_env(**hub.settings(tmp_path))
        whole = train(client, model="owner/tiny", **saving(method, save_every=8))
        hub.older[hub.commit] = hub.files
        hub.commit, hub.files = "d1" * 20, files_in(models / "gpt2-head80")
        elsewhere = finetune.with_env(**hub.settings(tmp_path / "another machine"))
        assert_same_ending(reopen(elsewhere, rewind(whole, 8)), whole)
        assert "already finished" in reopen(client, whole).stderr
        assert "other weights" in reopen(client, rewind(whole, 8), f"model=owner/tiny@{hub.commit}", status=2).stderr


@pytest.mark.full
@pytest.mark.parametrize("section", [{}, {"lora": {"rank": 16}}], ids=["every weight", "LoRA"])
def test_200_short_chats_get_the_144_steps_that_teach_them(finetune, smollm2, tmp_path, section):
    """benchmarks/default_quality.py takes those steps, which is too slow for a test."""
    data = {"train": ROOT / "configs/tutorial/tickets.jsonl"}
    config = tmp_path / "run.json"
    config.write_text(json.dumps({"model": smollm2, "data": data, "output": "output"} | section, default=str))
    assert "in 48 steps an epoch" in finetune.run("data", "--config", config).stdout
    assert '"epochs": 3' in finetune.run("init", "--model", smollm2, "--data", data["train"]).stdout
