"""Runs that are broken off and taken up again."""

import contextlib
import dataclasses
import itertools
import os
import shutil
import signal
import time

from harness import DEADLINE_SECONDS, family_of, wait_until
from runs import Run, merged

# The tiny data has six steps in an epoch.
STEPS = 11
FOR_DAYS = {"steps": 10**6, "save_minutes": 0}


def saving(changes, **training):
    """Settings under which a lost step, draw or row would show."""
    base = {"data": {"shuffle": True}, "training": {"steps": STEPS, "dropout": 0.1, "eval_every": 4, **training}}
    return {key: value for key, value in changes.items() if key not in base} | {
        key: base[key] | changes.get(key, {}) for key in base
    }


def checkpoints_of(run):
    return sorted((run.output / "checkpoints").glob("step-*"))


def rewind(run, step):
    """A copy of a finished run, as if it had been killed some steps after saving `step`."""
    parent = run.config.parent
    folder = next(path for n in itertools.count() if not (path := parent.with_name(f"{parent.name}-{n}")).exists())
    shutil.copytree(parent, folder, ignore=shutil.ignore_patterns("summary.json", "model", "adapter"))
    copy = dataclasses.replace(run, config=folder / "run.json", output=folder / "output")
    for path in checkpoints_of(copy):
        if int(path.name.removeprefix("step-")) > step:
            shutil.rmtree(path)
    return copy


def reopen(program, run, *settings, status=0):
    """Gives the same command again, with any settings overridden."""
    overrides = [word for setting in settings for word in ("--set", setting)]
    result = program.run("--config", run.config, *overrides, status=status)
    return dataclasses.replace(run, stderr=result.stderr)


def assert_same_ending(run, other):
    def ending(run):
        [weights] = [*run.model.glob("*.safetensors"), *run.adapter.glob("*.safetensors")]
        return [merged(line, {"seconds": None}) for line in run.metrics], weights.read_bytes()

    (metrics, weights), (other_metrics, other_weights) = ending(run), ending(other)
    assert metrics == other_metrics
    assert weights == other_weights
    assert run.summary.get("initial_eval_loss") == other.summary.get("initial_eval_loss")


def files_in(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def unstarted(train, program, changes):
    config = train.configure(device=program.device, **changes)
    return Run(config, config.parent / "output", "", "")


def steps_logged(run):
    path = run.output / "metrics.jsonl"
    return path.read_bytes().count(b"\n") if path.exists() else 0


@contextlib.contextmanager
def running(program, run, until, *settings):
    """The run's process, once it has logged that many steps."""
    process = program.start("--config", run.config, *(word for setting in settings for word in ("--set", setting)))
    try:
        deadline = time.monotonic() + DEADLINE_SECONDS
        while steps_logged(run) < until and process.poll() is None:
            assert time.monotonic() < deadline
            time.sleep(0.0005)
        yield process
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.communicate()
        wait_until(lambda: not family_of(process))
