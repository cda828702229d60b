"""Nothing hangs: when a rank dies or stalls, the run ends with one message and leaves no process behind."""

import os
import signal

import pytest

from harness import family_of, finish, wait_until
from runs import assert_trained_like_pytorch


def last_words(process):
    """Waits for a failed run, checks that it left nothing running, and gives its one error message."""
    stderr = finish(process, status=1).stderr
    assert family_of(process) == []
    messages = [line for line in stderr.splitlines() if line.startswith("error")]
    assert len(messages) == 1, stderr
    return messages[0]


@pytest.fixture
def start(finetune, train):
    """Starts a run on two cards that would go on for days. With `stepped`, waits until it has made a step."""
    started = []

    def start(*faults, stepped=False, **deadlines):
        config = train.configure(device="cuda", training={"steps": 10**6, "save_minutes": 0}, distributed=deadlines)
        process = finetune.on_cards("2xT4", *faults).start("--config", config)
        started.append(process)
        if stepped:
            metrics = config.parent / "output/metrics.jsonl"
            wait_until(lambda: process.poll() is not None or (metrics.exists() and metrics.stat().st_size > 0))
            assert process.poll() is None, finish(process, status=None).stderr
        return process

    yield start
    for process in started:
        if family_of(process):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def workers_of(process):
    return [member for member in family_of(process) if member != process.pid]


@pytest.mark.parametrize("victim", [0, 1])
def test_a_killed_rank_ends_the_run(start, victim):
    process = start(stepped=True)
    os.kill(workers_of(process)[victim], signal.SIGKILL)
    assert "killed" in last_words(process)


def test_a_stalled_rank_ends_the_run(start):
    process = start(stepped=True, timeout_seconds=5)
    os.kill(workers_of(process)[-1], signal.SIGSTOP)
    assert "timeout_seconds" in last_words(process)


@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda sent: sent.name)
def test_the_workers_go_when_the_launcher_does(start, sent):
    process = start(stepped=True)
    assert len(workers_of(process)) == 2
    process.send_signal(sent)
    # A shell reports both as 128 + the signal.
    assert finish(process, status=None).returncode in (128 + sent, -sent)
    wait_until(lambda: not family_of(process))


@pytest.mark.parametrize("collective", [8, 80], ids=["while planning", "while training"])
def test_a_collective_that_never_returns_ends_the_run(start, collective):
    assert "_seconds" in last_words(start("--hang-collective", collective, timeout_seconds=3, startup_seconds=5))


def test_a_start_up_that_hangs_both_ways_ends_with_the_remedy(start):
    assert "NCCL_DEBUG" in last_words(start("--hang-collective", 1, startup_seconds=1))


def test_a_hang_at_start_up_is_retried_without_peer_to_peer(finetune, train):
    run = train(finetune.on_cards("2xT4", "--hang-p2p"), precision="fp32", distributed={"startup_seconds": 5})
    assert "NCCL_P2P_DISABLE" in run.stderr
    assert_trained_like_pytorch(finetune, run)
