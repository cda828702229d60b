"""Several ranks, in every layout, give PyTorch's single-device results."""

import itertools
import re

import pytest

from harness import case, on
from resuming import assert_same_ending
from runs import EXPECTED, TOLERANCE, assert_same_course, assert_trained_like_pytorch, only
from tiny_llamas import FAMILIES
from tiny_models import draw_rows, read_rows, write_model, write_rows

SHARDS = ["none", "optimizer", "gradients", "weights"]
OFFLOADS = ["none", "optimizer"]
# Every pair of values of card count, shard, offload and precision appears here. The rest wait for --full.
PAIRWISE = {
    (1, "none", "none", "fp32"),
    (1, "optimizer", "optimizer", "fp16"),
    (1, "gradients", "none", "fp16"),
    (1, "weights", "optimizer", "fp32"),
    (2, "none", "optimizer", "fp16"),
    (2, "optimizer", "none", "fp32"),
    (2, "gradients", "optimizer", "fp32"),
    (2, "weights", "none", "fp16"),
    (3, "none", "optimizer", "fp32"),
    (3, "optimizer", "none", "fp16"),
    (3, "gradients", "none", "fp32"),
    (3, "weights", "optimizer", "fp16"),
}
LAYOUTS = [
    case(f"{layout[0]}xT4", *layout, full=layout not in PAIRWISE)
    for layout in itertools.product([1, 2, 3], SHARDS, OFFLOADS, ["fp32", "fp16"])
]


@pytest.mark.parametrize(
    "program, ranks, shard, offload, precision",
    [*LAYOUTS, case("2xP100", 2, "weights", "none", "fp16"), case("2xA100", 2, "gradients", "optimizer", "bf16")],
    indirect=["program"],
)
def test_every_layout_matches_pytorch(finetune, program, train, ranks, shard, offload, precision):
    layout = {"shard": shard, "offload": offload}
    run = train(program, "ctrl", precision=precision, memory=layout)
    assert run.summary["world_size"] == ranks
    assert run.summary["memory"]["offload"] == offload
    assert ranks == 1 or run.summary["memory"]["shard"] == shard
    assert_trained_like_pytorch(finetune, run, "ctrl", precision=precision)


@pytest.mark.parametrize("shard", SHARDS)
def test_two_mpi_ranks_match_pytorch(finetune, mpirun, train, shard):
    run = train(mpirun(2), "ctrl", memory={"shard": shard})
    assert (run.summary["device"], run.summary["world_size"]) == ("cpu", 2)
    assert_trained_like_pytorch(finetune, run, "ctrl")


@pytest.mark.parametrize(
    "program, name, recipe, shard, offload",
    [
        case("2xT4", "gpt2", "adamw-unusual", "weights", "none"),
        case("2xT4", "ctrl", "adagrad", "gradients", "optimizer"),
        case("3xT4", "gpt2", "adamw", "optimizer", "none", full=True),
        case("2xT4", "gpt2", "adamw", "none", "optimizer", full=True),
    ],
    indirect=["program"],
)
def test_ranks_that_accumulate_and_recompute_match_pytorch(finetune, program, train, name, recipe, shard, offload):
    memory = {"shard": shard, "offload": offload, "recompute": "full"}
    run = train(program, name, recipe, precision="fp32", training={"micro_batch_size": 1}, memory=memory)
    assert_trained_like_pytorch(finetune, run, name, recipe)


@pytest.mark.parametrize(
    "program, shard, offload",
    [case("3xT4", "weights", "none"), case("2xT4", "none", "optimizer")],
    indirect=["program"],
)
def test_the_same_layout_twice_gives_the_same_bits(program, train, shard, offload):
    changes = {"training": {"steps": 3, "dropout": 0.1}, "memory": {"shard": shard, "offload": offload}}
    assert train(program, "ctrl", **changes).bits() == train(program, "ctrl", **changes).bits()


def test_mpi_ranks_twice_give_the_same_bits(mpirun, train):
    first, second = (train(mpirun(3), "ctrl", memory={"shard": "weights"}) for _ in range(2))
    assert first.bits() == second.bits()


@pytest.mark.parametrize("changes", [{}, {"lora": {"rank": 2}}], ids=str)
def test_a_head_that_takes_several_slices_of_tokens_stays_whole_if_there_is_room(mpirun, train, tmp_path, changes):
    # So many tokens in a micro-batch always need several slices.
    rows = write_rows(tmp_path / "rows.jsonl", draw_rows(FAMILIES["llama"] | {"vocab_size": 9}, 120, seed=2))
    model = write_model(tmp_path / "model", FAMILIES["llama"] | {"vocab_size": 2000})
    settings = {"model": model, "data": only(rows), "profile": True, **changes}
    settings["training"] = {"steps": 2, "batch_size": 120, "micro_batch_size": 60}
    roomy = train(mpirun(2), memory={"shard": "weights"}, **settings)
    limit = (roomy.summary["planned_bytes"] - 1000) / 2**30
    tight = train(mpirun(2), memory={"shard": "weights", "limit_gib": limit}, **settings)
    # Each gather starts by copying the rank's own shard.
    roomy_copies, tight_copies = (int(re.search(r"\n  copy +(\d+)", run.stderr)[1]) for run in (roomy, tight))
    assert roomy_copies < tight_copies
    assert_same_ending(roomy, tight)


@on("2xT4")
def test_random_numbers_do_not_depend_on_the_ranks(finetune, program, train):
    changes = {"init": "random", "precision": "fp32", "data": {"shuffle": True}, "training": {"dropout": 0.2}}
    run = train(program, "ctrl", memory={"shard": "weights"}, **changes)
    assert_same_course(run, train(finetune, "ctrl", **changes), TOLERANCE["fp32"])


@pytest.mark.parametrize("count", [1, 2, 4])
@on("3xT4")
def test_an_epoch_of_few_rows_ends_and_counts_each_once(finetune, program, train, models, tmp_path, count):
    rows = write_rows(tmp_path / "rows.jsonl", read_rows(models / "ctrl-train.jsonl")[:count])
    changes = {
        "precision": "fp32",
        "data": {"train": rows, "eval": rows},
        "training": {"steps": None, "epochs": 2, "batch_size": 3},
    }
    run, alone = train(program, "ctrl", memory={"shard": "weights"}, **changes), train(finetune, "ctrl", **changes)
    targets = sum(label != -100 for row in read_rows(rows) for label in row.get("labels", row["input_ids"])[1:])
    assert sum(run.column("tokens")) == 2 * targets
    assert_same_course(run, alone, TOLERANCE["fp32"])
    assert run.summary["eval_loss"] == pytest.approx(alone.summary["eval_loss"], rel=TOLERANCE["fp32"])


@pytest.mark.parametrize(
    "program, shard, offload",
    [case("1xT4", "none", "none"), case("3xT4", "weights", "none"), case("2xT4", "optimizer", "optimizer")],
    indirect=["program"],
)
def test_adamw8bit_follows_adamw_and_is_the_same_in_every_layout(finetune, program, train, shard, offload):
    changes = {"precision": "fp32", "optimizer": {"name": "adamw8bit"}}
    on_cpu = train(finetune, "ctrl", **changes)
    assert on_cpu.column("loss") == pytest.approx(EXPECTED["ctrl"]["adamw"]["loss"], rel=1e-2)
    run = train(program, "ctrl", memory={"shard": shard, "offload": offload}, **changes)
    # A last-bit difference can move a moment to the next 8-bit value, so fp32's tolerance does not apply.
    assert_same_course(run, on_cpu, 1e-3)


@on("2xT4")
def test_bad_data_on_several_ranks_is_one_message(program, train, tmp_path):
    (tmp_path / "rows.jsonl").write_text('{"input_ids": [1, 2]}\n{"input_ids": [1, 999]}\n')
    assert train(program, data=only(tmp_path / "rows.jsonl"), status=2).stderr.count("rows.jsonl:2") == 1
