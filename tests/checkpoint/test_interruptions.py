"""Kills, signals, rivals and full disks lose nothing that was saved."""

import dataclasses
import itertools
import os
import random
import resource
import signal
import subprocess
import time

import pytest

from harness import DEADLINE_SECONDS, case, family_of, finish, on, threads_of, wait_until
from resuming import FOR_DAYS, assert_same_ending, checkpoints_of, reopen, running, saving, steps_logged, unstarted
from runs import Run


@pytest.mark.parametrize("program, kills, steps", [case("cpu", 50, 100), case("2xT4", 4, 14)], indirect=["program"])
def test_kills_at_random_moments_change_no_bit(program, train, kills, steps):
    changes = saving({"memory": {"shard": "weights"}}, steps=steps, save_every=1, eval_every=5)
    whole, run = train(program, **changes), unstarted(train, program, changes)
    step_seconds = whole.summary["seconds"] / steps
    draw = random.Random(1)
    inside_saves = 0
    for _ in range(kills):
        moment = draw.choice(["starting", "stepping", "saving"])
        with running(program, run, 0 if moment == "starting" else min(steps_logged(run) + 1, steps)) as process:
            if moment == "saving":
                while not any(run.output.glob("checkpoints/*.partial")) and process.poll() is None:
                    pass
            time.sleep(draw.random() * {"starting": 0.03, "stepping": step_seconds, "saving": 0.001}[moment])
        assert process.returncode in (-signal.SIGKILL, 0)
        inside_saves += any(run.output.glob("checkpoints/*.partial"))
    assert inside_saves > 0 or program.device == "cuda"
    assert_same_ending(reopen(program, run), whole)
    assert list(run.output.rglob("*.partial")) == []


@pytest.mark.parametrize(
    "program, sent, to_group",
    [
        case("cpu", signal.SIGTERM, False),
        case("cpu", signal.SIGINT, False),
        case("2xT4", signal.SIGTERM, False),
        case("2xT4", signal.SIGTERM, True),
        case("2xT4", signal.SIGINT, True),
    ],
    indirect=["program"],
)
def test_a_signal_saves_first(program, train, sent, to_group):
    changes = saving({"optimizer": {"schedule": "constant"}}, grace_seconds=DEADLINE_SECONDS, **FOR_DAYS)
    run = unstarted(train, program, changes)
    with running(program, run, until=2) as process:
        (os.killpg if to_group else os.kill)(process.pid, sent)
        stderr = finish(process, status=128 + sent).stderr
    [checkpoint] = checkpoints_of(run)
    saved = steps_logged(run)
    assert int(checkpoint.name.removeprefix("step-")) == saved
    assert stderr.count("Stopped") == 1 and "error" not in stderr

    unbroken = unstarted(train, program, changes)
    for each in (run, unbroken):
        with running(program, each, until=saved + 3):
            pass
    assert run.column("loss")[: saved + 2] == unbroken.column("loss")[: saved + 2]


def test_a_signal_under_mpi_saves_first(mpirun, train):
    run = unstarted(train, mpirun(2), saving({}, grace_seconds=DEADLINE_SECONDS, **FOR_DAYS))
    with running(mpirun(2), run, until=2) as process:
        # As srun does it, and to one rank alone.
        os.kill(max(family_of(process)), signal.SIGTERM)
        finish(process, status=128 + signal.SIGTERM)
    assert [int(path.name.removeprefix("step-")) for path in checkpoints_of(run)] == [steps_logged(run)]


@on("cpu", "2xT4")
@pytest.mark.parametrize("grace", [0, 1e-6])
def test_with_no_time_to_save_the_last_checkpoint_stands(program, train, grace):
    first = train(program, **saving({}, steps=1))
    run = dataclasses.replace(
        first,
        config=train.configure(
            output=first.output, device=program.device, **saving({}, grace_seconds=grace, **FOR_DAYS)
        ),
    )
    with running(program, run, until=3) as process:
        process.terminate()
        finish(process, status=128 + signal.SIGTERM)
    assert [path.name for path in checkpoints_of(run)] == ["step-00000001"]


def test_the_grace_time_ends_a_run_that_cannot_answer(finetune, train):
    program = finetune.on_cards("2xT4")
    run = unstarted(train, program, saving({}, grace_seconds=1, **FOR_DAYS))
    with running(program, run, until=1) as process:
        os.kill(max(family_of(process)), signal.SIGSTOP)
        process.terminate()
        assert "grace_seconds" in finish(process, status=128 + signal.SIGTERM).stderr


def test_a_signal_in_any_phase_is_a_clean_stop(finetune, train):
    changes = saving({}, steps=60, eval_every=1, sample_prompts=["the lamp"])
    whole, run = train(finetune, **changes), unstarted(train, finetune, changes)
    # Ever later, until one run gets to the end.
    delay, status = 0.005, None
    while status != 0:
        with running(finetune, run, until=0) as process:
            time.sleep(delay := delay * 1.15)
            process.terminate()
            result = finish(process, status=None)
        status = result.returncode
        # Before `main` the signal has its default effect, which a shell reports alike.
        assert status in (0, 128 + signal.SIGTERM, -signal.SIGTERM), result.stderr
    assert_same_ending(run, whole)
    assert run.summary["samples"] == whole.summary["samples"]


@pytest.mark.parametrize("threads", [1, 3])
def test_signals_that_land_inside_a_product_change_no_bit(finetune, train, threads):
    changes = saving({"threads": threads}, steps=60, batch_size=27, grace_seconds=DEADLINE_SECONDS)
    whole, run = train(finetune, **changes), unstarted(train, finetune, changes)
    while steps_logged(run) < 59:
        with running(finetune, run, until=steps_logged(run) + 1) as process:
            while process.poll() is None:
                process.terminate()
            result = finish(process, status=None)
        assert result.returncode in (0, 128 + signal.SIGTERM), result.stderr
    assert_same_ending(reopen(finetune, run), whole)


def test_no_thread_that_computes_takes_signals(finetune, train):
    """oneDNN's products move the stack pointer into the heap, where a handler would overwrite live data."""
    run = unstarted(train, finetune, saving({"threads": 3}, **FOR_DAYS))
    with running(finetune, run, until=2) as process:
        threads = threads_of(process)
    for sent in (signal.SIGINT, signal.SIGTERM, signal.SIGALRM, signal.SIGHUP, signal.SIGPROF):
        assert [each["Name"] for each in threads if not int(each["SigBlk"], 16) >> (sent - 1) & 1] == ["signals"]


def test_a_second_run_cannot_take_the_folder(finetune, train):
    run = unstarted(train, finetune, saving({}, **FOR_DAYS))
    with running(finetune, run, until=1) as process:
        assert "another run" in reopen(finetune, run, status=2).stderr
        assert process.poll() is None


@pytest.mark.parametrize(
    "program, first_limited", [case("cpu", 0), case("2xT4", 0), case("2xT4", -1)], indirect=["program"]
)
def test_a_write_that_fails_in_the_middle_of_a_save_leaves_whole_checkpoints(program, train, first_limited):
    run = unstarted(train, program, saving({}, save_every=1, **FOR_DAYS))
    with running(program, run, until=2) as process:
        for member in family_of(process)[first_limited:]:
            resource.prlimit(member, resource.RLIMIT_FSIZE, (150_000, 150_000))
        message = finish(process, status=1).stderr.splitlines()[-1]
    newest = checkpoints_of(run)[-1]
    assert ".safetensors" in message and f"last good state is in {newest}" in message
    assert list(run.output.rglob("*.partial")) == []
    with running(program, run, until=steps_logged(run) + 1) as process:
        process.terminate()
        assert f"Resuming from {newest}" in finish(process, status=128 + signal.SIGTERM).stderr


def test_a_disk_that_fills_loses_nothing(finetune, train, tmp_path):
    disk = tmp_path / "disk"
    disk.mkdir()
    # A small file system that only this shell sees, and that something else fills after the first save.
    script = f"""
        mount -t tmpfs -o size=8m none {disk} || exit 77
        "$@" & run=$!
        until [ -d {disk}/out/checkpoints/step-00000050 ]; do :; done
        kill -STOP $run; cat /dev/zero >{disk}/filler; truncate -s -150K {disk}/filler; kill -CONT $run
        wait $run; [ $? = 1 ] || exit 99
        rm {disk}/filler; "$@" && cp -r {disk}/out {tmp_path}/out
    """
    launcher = ("unshare", "--mount", "--map-root-user", "sh", "-c", script, "sh")
    if subprocess.run([*launcher[:3], "mount", "-t", "tmpfs", "none", disk], capture_output=True).returncode != 0:
        pytest.skip("this system lets no test mount a file system")
    changes = saving({}, steps=600, save_every=50, keep_checkpoints=1)
    config = train.configure(output=disk / "out", **changes)
    stderr = dataclasses.replace(finetune, launcher=launcher).run("--config", config).stderr
    assert "No space left" in stderr and "Resuming" in stderr
    assert_same_ending(Run(config, tmp_path / "out", "", ""), train(finetune, **changes))


@pytest.mark.parametrize(
    "program, sent, to_group",
    [
        case("cpu", signal.SIGHUP, False),
        case("cpu", signal.SIGUSR1, False),
        case("2xT4", signal.SIGHUP, False),
        case("2xT4", signal.SIGHUP, True),
    ],
    indirect=["program"],
)
def test_a_hangup_saves_and_the_run_goes_on(program, train, sent, to_group):
    run = unstarted(train, program, saving({}, **FOR_DAYS))
    with running(program, run, until=1) as process:
        (os.killpg if to_group else os.kill)(process.pid, sent)
        wait_until(lambda: process.poll() is not None or any(not path.suffix for path in checkpoints_of(run)))
        saved = steps_logged(run)
        wait_until(lambda: process.poll() is not None or steps_logged(run) > saved)
        assert process.poll() is None


def test_a_terminal_that_goes_away_does_not_end_the_run(finetune, train):
    run = unstarted(train, finetune, saving({}, **FOR_DAYS))
    master, terminal = os.openpty()
    launcher = ("sh", "-c", f'exec "$@" <>{os.ttyname(terminal)} >&0 2>&0', "sh")
    with running(dataclasses.replace(finetune, launcher=launcher), run, until=1) as process:
        os.close(master)
        os.close(terminal)
        then = steps_logged(run)
        wait_until(lambda: process.poll() is not None or steps_logged(run) > then + 20)
        process.terminate()
        finish(process, status=128 + signal.SIGTERM)
    assert checkpoints_of(run)[-1].name == f"step-{steps_logged(run):08}"


@on("cpu", "2xT4")
def test_ctrl_c_that_also_ends_the_logs_reader_saves(program, train):
    run = unstarted(train, program, saving({}, grace_seconds=DEADLINE_SECONDS, **FOR_DAYS))
    with running(program, run, until=1) as process:
        process.stderr.close()
        process.stderr = None
        os.killpg(process.pid, signal.SIGINT)
        assert process.wait() == 128 + signal.SIGINT
    assert [path.name for path in checkpoints_of(run)] == [f"step-{steps_logged(run):08}"]


@pytest.mark.parametrize("redirection", ["2>/dev/full", "2>&- >&- <&-", "2>&1 | true"])
def test_a_log_that_cannot_be_written_ends_no_run(finetune, train, redirection):
    launcher = ("bash", "-o", "pipefail", "-c", f'"$@" {redirection}', "bash")
    run = train(dataclasses.replace(finetune, launcher=launcher))
    assert_same_ending(run, train(finetune))
    assert (run.output / ".finetune-lock").read_text() == ""


def test_metrics_and_a_report_that_cannot_be_written_end_no_run(finetune, train):
    limited = dataclasses.replace(finetune, launcher=("prlimit", "--fsize=5000"))
    run = unstarted(train, limited, saving({}, **FOR_DAYS))
    with running(limited, run, until=1) as process:
        warnings = b"".join(itertools.islice((line for line in process.stderr if b"The run goes on" in line), 3))
        assert all(name in warnings for name in (b"metrics.jsonl", b"report.html", b"tensorboard"))
        assert b"step" in process.stderr.readline()
        assert process.poll() is None
