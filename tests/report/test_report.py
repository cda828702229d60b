"""What a run shows of itself: report.html, the samples, and TensorBoard's event files."""

import html.parser
import re
import signal
import time

import numpy as np
import pytest

from harness import DEADLINE_SECONDS, finish
from runs import EXPECTED
from tiny_models import read_rows

PROMPTS = ["the quick", '</p><script>alert("é & 日本")</script>']


class Page(html.parser.HTMLParser):
    """A report as a browser's parser takes it apart."""

    def __init__(self, output):
        super().__init__()
        self.elements = []
        self.texts = []
        self.feed((output / "report.html").read_bytes().decode())
        self.close()

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.texts.append(data)

    @property
    def refreshes(self):
        return any(attributes.get("http-equiv") == "refresh" for _, attributes in self.elements)

    @property
    def lines(self):
        points = [attributes["points"] for tag, attributes in self.elements if tag == "polyline"]
        return [np.array([pair.split(",") for pair in text.split()], dtype=float) for text in points]


def as_shown(text):
    """Control characters appear as their pictures."""
    return re.sub("[\0-\x08\x0b\x0c\x0e-\x1f]|\r(?!\n)", lambda match: chr(0x2400 + ord(match[0])), text)


def assert_draws(line, steps, values):
    """The line has the values' shape, to the hundredth of a percent that it is written with."""
    np.testing.assert_allclose(line[:, 0], 100 * np.array(steps) / steps[-1], atol=0.01)
    slope, offset = np.polyfit(values, line[:, 1], 1)
    assert slope < 0
    np.testing.assert_allclose(line[:, 1], slope * np.array(values) + offset, atol=0.02)


def scalars(output):
    """By tag, the steps and values that TensorBoard's own reader finds, with nothing dropped."""
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    events = EventAccumulator(str(output / "tensorboard"), {"scalars": 0}, purge_orphaned_data=False).Reload()
    return {tag: [(event.step, event.value) for event in events.Scalars(tag)] for tag in events.Tags()["scalars"]}


def stop_after(steps, finetune, config, while_running=lambda: None):
    process = finetune.start("--config", config)
    metrics, deadline = config.parent / "output/metrics.jsonl", time.monotonic() + DEADLINE_SECONDS
    try:
        while not metrics.exists() or metrics.read_text().count("\n") < steps:
            assert process.poll() is None and time.monotonic() < deadline
            time.sleep(0.005)
        while_running()
    finally:
        process.send_signal(signal.SIGTERM)
        finish(process, 128 + signal.SIGTERM)
    return len(read_rows(metrics))


def test_the_report_draws_the_metrics_and_needs_nothing_else(finetune, train):
    run = train(finetune, training={"eval_every": 2}, optimizer={"schedule": "cosine"})
    page = Page(run.output)
    assert "Finished" in page.texts and "step 6 of 6" in page.texts and not page.refreshes
    loss, held_out, rate, norm = page.lines
    for line, name in ((loss, "loss"), (rate, "learning_rate"), (norm, "grad_norm")):
        assert_draws(line, run.column("step"), run.column(name))
    evaluated = [run.summary["initial_eval_loss"], *(line["eval_loss"] for line in run.metrics[1::2])]
    assert_draws(held_out, [0, 2, 4, 6], evaluated)
    total, unit = page.texts[page.texts.index("Total") + 1].split()
    assert total == f"{run.summary['planned_bytes'] / {'KiB': 2**10, 'MiB': 2**20}[unit]:.1f}"
    assert not [tag for tag, attributes in page.elements if tag == "script" or {"src", "href"} & attributes.keys()]


def test_samples_show_the_model_before_and_after_as_text(finetune, train):
    run = train(finetune, training={"sample_prompts": PROMPTS})
    page = Page(run.output)
    assert [sample["prompt"] for sample in run.summary["samples"]] == PROMPTS
    assert "script" not in [tag for tag, _ in page.elements]
    for sample in run.summary["samples"]:
        assert sample["before"] != sample["after"]
        assert [text for text in sample.values() if text and as_shown(text) not in page.texts] == []


def test_the_report_of_a_diverged_run_gives_the_cause(finetune, train):
    run = train(finetune, status=1, optimizer={"learning_rate": 1e30, "clip_norm": 0})
    page = Page(run.output)
    assert "Failed" in page.texts and not page.refreshes
    assert [text for text in page.texts if text.startswith("training diverged") and text in run.stderr]


def test_the_report_follows_a_run_until_it_is_stopped(finetune, train):
    config = train.configure(training={"steps": 1_000_000})
    output = config.parent / "output"

    def check_running():
        page = Page(output)
        assert "Running" in page.texts and page.refreshes

    steps = stop_after(3, finetune, config, check_running)
    page = Page(output)
    assert "Stopped" in page.texts and f"step {steps:,} of 1,000,000" in page.texts and not page.refreshes


@pytest.mark.full
def test_tensorboard_reads_each_step_once_after_resuming(finetune, train):
    config = train.configure(training={"steps": 1_000_000, "eval_every": 2})
    output = config.parent / "output"
    steps = stop_after(stop_after(3, finetune, config) + 3, finetune, config)
    found, metrics = scalars(output), read_rows(output / "metrics.jsonl")
    assert [step for step, _ in found["train/loss"]] == list(range(1, steps + 1))
    for name in ("loss", "grad_norm", "learning_rate"):
        np.testing.assert_allclose(found[f"train/{name}"], [(line["step"], line[name]) for line in metrics], rtol=1e-6)
    evaluated = [(line["step"], line["eval_loss"]) for line in metrics if "eval_loss" in line]
    np.testing.assert_allclose(found["eval/loss"], [(0, EXPECTED["gpt2"]["eval"]["loss"]), *evaluated], rtol=1e-4)
    assert len(list((output / "tensorboard").iterdir())) == 1
