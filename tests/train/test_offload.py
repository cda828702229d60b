"""Whatever is in host RAM, a run gives PyTorch's results and the very same bits."""

import json

import pytest

from harness import case, on
from resuming import FOR_DAYS, STEPS, assert_same_ending, reopen, rewind, running, saving, unstarted
from runs import TOLERANCE, assert_same_course, assert_trained_like_pytorch, generate, only, score
from tiny_llamas import family
from tiny_models import draw_rows, write_model, write_rows

KINDS = ["optimizer", "gradients", "weights", "activations"]
ACCUMULATING = {"micro_batch_size": 1}
DEEP = family("Llama", 6, 64, 2, 1, 128, 300)


@pytest.fixture
def t4(finetune):
    """For limits that are worked out for a T4, and so do not suit any real card."""
    return finetune.on_cards("1xT4")


@pytest.fixture
def deep(tmp_path):
    """Settings for a model with enough blocks to offload some and not others."""
    rows = write_rows(tmp_path / "rows.jsonl", draw_rows(DEEP, 8, seed=3))
    training = {"steps": 2, "batch_size": 4, "micro_batch_size": 1, "dropout": 0.1}
    return {"model": write_model(tmp_path / "deep", DEEP), "data": only(rows), "training": training}


@pytest.mark.parametrize(
    "program, name, precision, shard, offload",
    [
        *(case("cpu", "llama", "fp32", "none", [kind]) for kind in KINDS),
        *(case("cpu", "gpt2", "bf16", "weights", [kind]) for kind in KINDS),
        case("1xT4", "gpt2", "fp16", "none", KINDS),
        case("1xT4", "llama", "fp32", "none", ["weights"], full=True),
        case("1xP100", "ctrl", "fp16", "none", ["gradients", "activations"]),
        case("2xT4", "ctrl", "fp16", "none", KINDS, full=True),
        case("2xT4", "gpt2", "fp32", "optimizer", ["gradients", "weights"]),
        case("2xT4", "ctrl", "fp16", "gradients", ["optimizer", "weights"], full=True),
        case("2xT4", "llama", "fp16", "weights", KINDS),
    ],
    indirect=["program"],
    ids=str,
)
def test_offload_matches_pytorch_and_changes_no_bit(finetune, program, train, name, precision, shard, offload):
    changes = {"precision": precision, "training": ACCUMULATING}
    run = train(program, name, memory={"shard": shard, "offload": offload}, **changes)
    assert run.summary["memory"]["offload"] == ("optimizer" if offload == ["optimizer"] else offload)
    assert_trained_like_pytorch(finetune, run, name, precision=precision)
    assert_same_ending(run, train(program, name, memory={"shard": shard, "offload": "none"}, **changes))


@pytest.mark.parametrize("shard", ["none", "optimizer", "gradients", "weights"])
def test_offload_changes_no_bit_on_three_ranks(mpirun, train, deep, shard):
    run, plain = (
        train(mpirun(3), precision="fp16", memory={"shard": shard, "offload": offload}, **deep)
        for offload in (KINDS, "none")
    )
    assert_same_ending(run, plain)


@pytest.mark.parametrize(
    "program, base", [case("cpu", "original"), case("1xT4", "nf4"), case("2xT4", "nf4")], indirect=["program"]
)
def test_frozen_weights_stream_and_change_no_bit(program, train, deep, base):
    run, plain = (
        train(program, lora={"rank": 2, "base": base}, memory={"shard": "weights", "offload": offload}, **deep)
        for offload in (KINDS, "none")
    )
    assert_same_ending(run, plain)


def test_auto_offloads_only_what_the_card_cannot_hold(finetune, t4, train, deep):
    def plan(memory):
        return finetune.json("plan", "--config", train.configure(memory=memory, **deep), "--gpus", "1xT4", "--json")

    fixed = {"recompute": "full", "feed_forward_tokens": 0}
    whole, least = plan(fixed), plan(fixed | {"offload": KINDS})
    assert whole["memory"]["offload"] == "none"
    plain = train(t4, memory=fixed, **deep)
    # These limits fall within the optimizer's state and within the gradients.
    for share, kind in [(0.8, "optimizer"), (0.2, "gradients")]:
        limit = least["device_bytes"] + share * (whole["device_bytes"] - least["device_bytes"])
        memory = fixed | {"limit_gib": limit / 2**30}
        pinned = plan(memory)["memory"]["host"]
        assert 0 < pinned[kind] < least["memory"]["host"][kind] and pinned["weights"] == 0
        run = train(t4, memory=memory, **deep)
        assert run.summary["planned_bytes"] <= limit
        assert_same_course(run, plain, TOLERANCE["fp16"])


@pytest.mark.parametrize(
    "program, name, precision",
    [case("cpu", "llama", "fp32"), case("cpu", "gpt2", "fp32"), case("1xT4", "qwen3", "fp16")],
    indirect=["program"],
)
def test_a_feed_forward_in_chunks_matches_pytorch(finetune, program, train, name, precision):
    run = train(program, name, precision=precision, memory={"feed_forward_tokens": 13})
    assert run.summary["memory"]["feed_forward_tokens"] == 13 and run.summary["memory"]["recompute"] > 0
    assert_trained_like_pytorch(finetune, run, name, precision=precision)


@pytest.mark.parametrize("changes", [{}, {"lora": {"rank": 2, "base": "nf4"}}], ids=str)
def test_chunks_keep_each_token_s_dropout(finetune, train, deep, changes):
    chunked, plain = (train(finetune, memory={"feed_forward_tokens": count}, **deep, **changes) for count in (5, 0))
    assert_same_course(chunked, plain, TOLERANCE["fp32"])


@on("cpu", "2xT4")
def test_an_overflowing_step_is_redone_with_gradients_in_host_ram(finetune, program, train):
    training = ACCUMULATING | {"initial_loss_scale": 2**22}
    run = train(program, precision="fp16", training=training, memory={"offload": KINDS})
    assert run.metrics[0]["retries"] > 0
    assert_trained_like_pytorch(finetune, run, precision="fp16")


@pytest.mark.parametrize("before, after", [(KINDS, "none"), ("none", KINDS)], ids=str)
@on("cpu", "2xT4")
def test_a_checkpoint_resumes_under_another_placement_with_the_same_bits(program, train, before, after):
    changes = {"memory": {"shard": "weights", "offload": before}, "training": {"steps": 4}}
    whole = train(program, **saving(changes, save_every=2))
    resumed = reopen(program, rewind(whole, 2), f"memory.offload={json.dumps(after)}")
    assert "Resuming" in resumed.stderr and resumed.summary["memory"]["offload"] == after
    assert_same_ending(resumed, whole)


@pytest.mark.parametrize("program, master", [case("cpu", "fp32"), case("2xT4", "16bit")], indirect=["program"])
def test_a_killed_run_ends_with_the_same_bits(program, train, master):
    changes = {"precision": "fp16", "memory": {"shard": "weights", "offload": KINDS}, "optimizer": {"master": master}}
    settings = saving(changes, save_every=2)
    killed = unstarted(train, program, settings)
    with running(program, killed, STEPS // 2):
        pass
    assert_same_ending(reopen(program, killed), train(program, **settings))


def test_a_run_pins_what_its_plan_says_and_is_refused_by_a_smaller_host(finetune, train, deep, card_report):
    def on_host(gib):
        return finetune.on_cards("1xT4", "--host-gib", gib, "--report", card_report.path, check_memory=False)

    for offload in ("none", KINDS):
        run = train(on_host(2), memory={"offload": offload}, **deep)
    plain, offloaded = (json.loads(line)["pinned_peak_bytes"] for line in card_report.path.read_text().splitlines())
    plan = finetune.json("plan", "--config", run.config, "--gpus", "1xT4", "--json")
    assert offloaded - plain == sum(plan["memory"]["host"].values()) > 0
    assert "host RAM" in train(on_host(1), memory={"offload": KINDS}, status=3, **deep).stderr


def test_memory_that_cannot_be_pinned_is_an_error_before_step_1(finetune, train, tmp_path):
    model = tmp_path / "model"
    model.mkdir()
    (model / "config.json").write_text(json.dumps(family("Llama", 4, 512, 8, 8, 1024, 300)))
    program = finetune.on_cards("1xT4", "--no-execute", "--pinned-mib", 32, check_memory=False)
    run = train(program, model=model, init="random", training=FOR_DAYS, memory={"offload": KINDS}, status=3)
    assert "would not pin" in run.stderr and "memory.offload" in run.stderr
    assert not (run.output / "metrics.jsonl").exists()


@pytest.mark.parametrize("offload", ["all", ["weights", "everything"], [["weights"]], ["none"], True, {}], ids=str)
def test_an_unknown_kind_of_offload_is_named(finetune, train, offload):
    config = train.configure()
    stderr = finetune.run("--config", config, "--set", f"memory.offload={json.dumps(offload)}", status=2).stderr
    assert "memory.offload" in stderr and '"activations"' in stderr


# The workspace of a T4, which every limit includes.
WORKSPACE = 8 * 2**20


def test_generate_and_eval_stream_what_the_card_cannot_hold(t4, deep):
    model, rows = deep["model"], deep["data"]["train"]
    weights = (model / "model.safetensors").stat().st_size // 2

    def flags(share):
        return "--limit-gib", (WORKSPACE + share * weights) / 2**30

    whole = generate(t4, model, tokens=3)
    for share in (0.9, 0.6):
        assert generate(t4, model, *flags(share), tokens=3)["logits"] == whole["logits"]
    arguments = ["eval", "--model", model, "--data", rows, "--device", "cuda", "--json"]
    needed = next(share for share in range(1, 99) if t4.run(*arguments, *flags(share / 2), status=None).stdout)
    streamed = t4.run(*arguments, *flags(needed / 2))
    assert "stream from host RAM" in streamed.stderr
    assert json.loads(streamed.stdout)["loss"] == pytest.approx(score(t4, model, rows)["loss"], rel=1e-5)


def test_generate_takes_a_4_bit_base_only_when_the_host_cannot_help(t4, deep):
    model = deep["model"]
    weights = (model / "model.safetensors").stat().st_size // 2
    flags = ["--limit-gib", (WORKSPACE + 0.8 * weights) / 2**30, "--host-gib", 1]
    assert generate(t4, model, *flags)["logits"] == generate(t4, model, "--base", "nf4")["logits"]
    arguments = ["generate", "--model", model, "--prompt", "a", "--max-new-tokens", 1, *flags]
    assert "4 bits" in t4.run(*arguments).stderr
    assert "--base nf4" in t4.run(*arguments, "--base", "original", status=3).stderr
