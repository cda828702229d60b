"""A run deletes and replaces only what it wrote, and no finished result."""

import dataclasses
import json
import os
import random
import shutil
import signal

import pytest

from harness import finish
from resuming import (
    FOR_DAYS,
    STEPS,
    assert_same_ending,
    checkpoints_of,
    files_in,
    reopen,
    rewind,
    running,
    saving,
    steps_logged,
    unstarted,
)
from runs import generate
from tiny_models import read_rows

METHODS = pytest.mark.parametrize("method", [{}, {"lora": {"rank": 2}}], ids=["every weight", "LoRA"])


def result_of(run):
    return run.adapter if "lora" in json.loads(run.config.read_text()) else run.model


def drop(path, content="mine"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content)
    return path


@METHODS
def test_lengthening_keeps_the_users_files_the_earlier_result_and_its_checkpoint(finetune, train, method):
    run = train(finetune, **saving(method, steps=3, keep_checkpoints=1))
    (result_of(run) / "README.md").unlink()
    result, first = result_of(run), files_in(result_of(run))
    theirs = [drop(result / name) for name in ("README.md", ".git/HEAD", "model.gguf")]
    longer = reopen(finetune, run, "training.steps=5")
    kept = run.output / "earlier/step-00000003" / result.name
    assert str(kept) in longer.stderr and "warning" not in longer.stderr
    assert files_in(kept) == first
    assert len(read_rows(kept.parent / "metrics.jsonl")) == 3
    assert [path.read_text() for path in theirs] == ["mine"] * 3
    assert files_in(result).keys() == first.keys() | {"README.md", ".git/HEAD", "model.gguf"}

    second = files_in(result)
    reopen(finetune, run, "training.steps=7")
    assert files_in(run.output / "earlier/step-00000005" / result.name) == {name: second[name] for name in first}
    assert files_in(kept) == first
    assert [int(path.name[5:]) for path in checkpoints_of(run)] == [3, 5, 7]


def test_the_result_stays_in_place_while_the_run_is_lengthened(finetune, train):
    run = train(finetune, **saving({}, steps=3))
    first = files_in(run.model)
    with running(finetune, run, 5, "training.steps=2000000"):
        assert files_in(run.model) == first
    assert files_in(reopen(finetune, run).model) == first


def test_an_edit_to_the_result_is_kept(finetune, train):
    run = train(finetune, **saving({}, steps=3))
    edited = json.dumps(json.loads((run.model / "config.json").read_text()) | {"note": "mine"})
    (run.model / "config.json").write_text(edited)
    assert "already finished" in reopen(finetune, run).stderr
    reopen(finetune, run, "training.steps=4")
    assert (run.output / "earlier/step-00000003/model/config.json").read_text() == edited


def test_a_model_in_the_way_is_set_aside_whole(finetune, train):
    run = train(finetune)
    (run.model / "README.md").unlink()
    first = files_in(run.model)
    shutil.rmtree(run.output / "checkpoints")
    (run.output / "summary.json").unlink()
    assert "model.set-aside" in reopen(finetune, run, "optimizer.learning_rate=0.1").stderr
    assert files_in(run.output / "model.set-aside") == first != files_in(run.model)


def test_a_mistyped_length_can_be_any_from_the_present_step_on(finetune, train):
    run = unstarted(train, finetune, saving({}, **FOR_DAYS))
    with running(finetune, run, until=3) as process:
        process.terminate()
        finish(process, status=128 + signal.SIGTERM)
    step = steps_logged(run)
    assert f"give {step} or more" in reopen(finetune, run, f"training.steps={step - 1}", status=2).stderr
    for steps in (step, step + 2):
        shorter = reopen(finetune, rewind(run, step), f"training.steps={steps}")
        assert (shorter.summary["steps"], len(shorter.metrics)) == (steps, steps)
        assert "eval_loss" in shorter.summary
        assert "already finished" in reopen(finetune, shorter, f"training.steps={steps}").stderr
        generate(finetune, shorter.model)


HARM = {
    "deleted": shutil.rmtree,
    "no weights": lambda result: next(result.glob("*.safetensors")).unlink(),
    "no tokenizer": lambda result: (result / "merges.txt").unlink(),
    "weights cut short": lambda result: os.truncate(next(result.glob("*.safetensors")), 999),
    "config emptied": lambda result: min(result.glob("*config.json")).write_text(""),
}


@METHODS
@pytest.mark.parametrize("harm", HARM)
def test_a_result_that_is_not_whole_is_written_again(finetune, train, method, harm):
    run = train(finetune, **method)
    before, metrics = files_in(result_of(run)), run.metrics
    HARM[harm](result_of(run))
    again = reopen(finetune, run)
    assert (files_in(result_of(run)), again.metrics) == (before, metrics)
    assert "already finished" in reopen(finetune, run).stderr
    HARM[harm](result_of(run))
    shutil.rmtree(run.output / "checkpoints")
    assert "no checkpoint" in reopen(finetune, run, status=2).stderr


@pytest.mark.parametrize("name", ["checkpoint.json", "checkpoint-checksums.json", "model.safetensors", "metrics.jsonl"])
def test_a_checkpoint_that_cannot_be_opened_for_now_is_not_damaged(finetune, train, tmp_path, name):
    whole = train(finetune, **saving({}, save_every=4, keep_checkpoints=3))
    run = rewind(whole, 8)
    file = checkpoints_of(run)[-1] / name
    # As if it lay on a disk that is not mounted yet.
    file.rename(tmp_path / "unmounted")
    file.symlink_to(tmp_path / "mounted")
    before = files_in(run.output)
    assert name in reopen(finetune, run, status=2).stderr.splitlines()[-1]
    assert files_in(run.output) == before
    (tmp_path / "unmounted").rename(tmp_path / "mounted")
    assert "after step 8" in (resumed := reopen(finetune, run)).stderr
    assert_same_ending(resumed, whole)


@pytest.mark.parametrize("finished", [False, True])
def test_what_a_kill_left_is_cleared(finetune, train, finished):
    run = train(finetune, **saving({}))
    run = run if finished else rewind(run, STEPS)
    [checkpoint] = checkpoints_of(run)
    for name in ("checkpoints/step-00000002.old.partial", "checkpoints/step-00000012.partial", "model.partial"):
        shutil.copytree(checkpoint, run.output / name)
    drop(run.output / "report.html.77.partial")
    assert "warning" not in reopen(finetune, run).stderr
    assert list(run.output.rglob("*.partial*")) == []


def test_pruning_leaves_what_the_run_did_not_write(finetune, train):
    run = rewind(train(finetune, **saving({}, save_every=4, keep_checkpoints=3)), 8)
    older = checkpoints_of(run)[0]
    copy = shutil.copytree(older, older.with_name("step-00000001"))
    before, theirs = files_in(copy), drop(older / "model.gguf")
    reopen(finetune, run, "training.keep_checkpoints=1")
    assert list(older.iterdir()) == [theirs]
    assert files_in(copy) == before


PLACES = [
    *("notes.txt", "report.html", "metrics.jsonl", "tensorboard/events.out.tfevents.1.host", "earlier/notes.txt"),
    *("{result}/README.md", "{result}/.git/HEAD", "{result}/model.gguf", "{result}/generation_config.json"),
    *("{result}/merges.txt", "{result}.partial/notes.txt", "checkpoints/best/weights", "checkpoints/{step}/notes.txt"),
    *("checkpoints/{step}/README.md", "checkpoints/{step}.partial/notes.txt", "checkpoints/{step}.old.partial/x"),
]


@pytest.mark.parametrize("seed", range(6))
def test_no_order_of_events_loses_a_foreign_file_or_a_finished_result(finetune, train, seed):
    draw = random.Random(seed)
    method = {"lora": {"rank": 2}} if seed % 2 else {}
    run = unstarted(train, finetune, saving(method, steps=2, save_every=1, keep_checkpoints=1, grace_seconds=900))
    cramped = dataclasses.replace(finetune, launcher=("prlimit", "--fsize=3000"))
    foreign, results = set(), set()

    def present_step():
        names = [path.name for path in checkpoints_of(run) if os.path.exists(path / "checkpoint-checksums.json")]
        return max([int(name[5:]) for name in names if name[5:].isdigit()], default=0)

    def train_to(steps, program=finetune, status=0):
        program.run("--config", run.config, "--set", f"training.steps={steps}", status=status)
        if status == 0:
            assert json.loads((run.output / "summary.json").read_text())["steps"] == steps
            [weights] = result_of(run).glob("*.safetensors")
            results.add(weights.read_bytes())

    def interrupt(sent):
        step = present_step()
        with running(finetune, run, 0, "training.steps=2000000") as process:
            while process.poll() is None and present_step() <= step:
                pass
            process.send_signal(sent)
            assert finish(process, status=None).returncode in (128 + sent, -sent)

    def drop_a_file():
        step = f"step-{max(present_step() + draw.randint(-1, 2), 1):08}"
        path = run.output / draw.choice(PLACES).format(result=result_of(run).name, step=step)
        foreign.discard(path.read_bytes() if path.is_file() else b"")
        path.unlink(missing_ok=True)
        foreign.add(drop(path, f"mine {draw.random()}").read_bytes())

    events = [
        *[drop_a_file] * 6,
        lambda: train_to(present_step()),
        lambda: train_to(present_step() + draw.randint(1, 3)),
        lambda: train_to(present_step() - 1, status=2),
        lambda: train_to(present_step() + 2, cramped, status=1),
        lambda: interrupt(signal.SIGTERM),
        lambda: interrupt(signal.SIGKILL),
    ]
    foreign |= {drop(folder / "README.md", folder.name).read_bytes() for folder in (run.output, result_of(run))}
    interrupt(signal.SIGKILL) if seed % 3 else train_to(2)
    for event in [*draw.choices(events, k=30), lambda: train_to(present_step() + 1)]:
        event()
        files = files_in(run.output)
        assert foreign <= set(files.values())
        assert results <= {data for name, data in files.items() if "checkpoints/" not in name}
    assert list(run.output.rglob("*.partial")) == []
