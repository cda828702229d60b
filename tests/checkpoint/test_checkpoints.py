"""A run that is stopped and started again ends as if it never had been, or says why it cannot go on."""

import json
import shutil
import time
import zlib

import pytest

from harness import case, on
from resuming import STEPS, assert_same_ending, checkpoints_of, reopen, rewind, saving
from runs import EXPECTED, TOLERANCE, assert_same_course, assert_trained_like_pytorch, generate, only, score
from tiny_models import read_rows, read_safetensors, write_rows, write_safetensors

EVERY_STEP = {"save_every": 1, "keep_checkpoints": 100}


@pytest.mark.parametrize(
    "program, name, changes",
    [
        case("cpu", "gpt2", {}),
        case("cpu", "ctrl", {"optimizer": {"name": "adagrad"}, "init": "random"}),
        case("cpu", "qwen3", {"optimizer": {"name": "adamw8bit"}, "data": {"packing": True}}),
        case("cpu", "gpt2", {"precision": "fp16", "training": {"initial_loss_scale": 2**24}}),
        case("cpu", "mistral", {"lora": {"rank": 3, "base": "nf4", "targets": ["q_proj", "lm_head"]}}),
        case("2xT4", "ctrl", {"memory": {"shard": "weights"}, "optimizer": {"name": "adamw8bit"}}),
        case("2xT4", "gpt2", {"memory": {"shard": "optimizer", "offload": "optimizer"}}, full=True),
    ],
    indirect=["program"],
    ids=str,
)
def test_resuming_in_the_middle_of_epoch_2_ends_with_the_same_bits(program, train, name, changes):
    whole = train(program, name, **saving(changes, save_every=8))
    resumed = reopen(program, rewind(whole, 8))
    assert "Resuming" in resumed.stderr
    assert_same_ending(resumed, whole)


@pytest.mark.parametrize(
    "program, memory",
    [
        case("cpu", {}),
        case("1xT4", {"offload": "optimizer"}),
        case("3xT4", {"shard": "gradients"}),
        case("4xT4", {"shard": "weights"}, full=True),
    ],
    indirect=["program"],
    ids=str,
)
@pytest.mark.cards
def test_a_two_gpu_checkpoint_resumes_elsewhere_and_still_matches_pytorch(finetune, program, train, memory):
    changes = {"precision": "fp32", "training": {"save_every": 3}, "memory": {"shard": "weights"}}
    first = rewind(train(finetune.on_cards("2xT4"), "ctrl", **changes), 3)
    resumed = reopen(program, first, f"device={program.device}", f"memory={json.dumps(memory)}")
    assert "Resuming" in resumed.stderr
    assert_trained_like_pytorch(finetune, resumed, "ctrl")


@on("2xT4")
def test_8_bit_state_in_fp16_resumes_on_the_cpu(finetune, program, train):
    changes = {"training": {"save_every": 3}, "optimizer": {"name": "adamw8bit"}, "memory": {"shard": "optimizer"}}
    whole = train(program, "ctrl", **changes)
    resumed = reopen(finetune, rewind(whole, 3), "device=cpu", "memory={}")
    assert "was fp16 and is now fp32" in resumed.stderr
    assert_same_course(resumed, whole, TOLERANCE["fp16"])


def test_the_recorded_order_of_sums_is_kept_while_it_fits(finetune, train):
    whole = train(finetune, **saving({"memory": {"recompute": 2}}, micro_batch_size=2, save_every=8))
    resumed = reopen(finetune, rewind(whole, 8), "training.micro_batch_size=auto", "memory.recompute=auto")
    assert resumed.summary["micro_batch_size"] == 2
    assert_same_ending(resumed, whole)
    limit = (whole.summary["planned_bytes"] - 1) / 2**30
    settings = ["training.micro_batch_size=auto", "memory.recompute=auto", f"memory.limit_gib={limit}"]
    assert reopen(finetune, rewind(whole, 8), *settings).summary["planned_bytes"] < whole.summary["planned_bytes"]


@pytest.mark.parametrize(
    "settings, kept",
    [
        ({}, [STEPS]),
        ({"save_every": 4}, [8, STEPS]),
        ({"save_every": 2, "keep_checkpoints": 1}, [STEPS]),
        ({"save_minutes": 1e-9, "keep_checkpoints": 3}, [STEPS - 2, STEPS - 1, STEPS]),
        ({"save_minutes": 0}, []),
    ],
    ids=str,
)
def test_which_checkpoints_are_kept(finetune, train, settings, kept):
    assert [int(path.name[5:]) for path in checkpoints_of(train(finetune, **saving({}, **settings)))] == kept


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) * 3 // 4] ^= 1
    path.write_bytes(content)


DAMAGE = {
    "flipped": flip_a_bit,
    "cut": lambda path: path.write_bytes(path.read_bytes()[:-9]),
    "emptied": lambda path: path.write_bytes(b""),
    "gone": lambda path: path.unlink(),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_damage_to_any_file_falls_back_to_the_checkpoint_before(finetune, train, damage):
    whole = train(finetune, **saving({}, save_every=4, keep_checkpoints=3))
    for file in sorted(checkpoints_of(whole)[1].iterdir()):
        run = rewind(whole, 8)
        DAMAGE[damage](checkpoints_of(run)[-1] / file.name)
        resumed = reopen(finetune, run)
        assert "Falling back to step-00000004" in resumed.stderr, file.name
        assert_same_ending(resumed, whole)
        names = [path.name for path in checkpoints_of(whole)]
        assert [path.name for path in checkpoints_of(resumed)] == sorted([*names, "step-00000008.damaged"])


def test_with_every_checkpoint_damaged_nothing_is_thrown_away(finetune, train):
    run = rewind(train(finetune, **saving({}, save_every=8)), 8)
    flip_a_bit(checkpoints_of(run)[0] / "optimizer.safetensors")
    message = reopen(finetune, run, status=2).stderr.splitlines()[-1]
    assert "optimizer.safetensors" in message and "delete" in message
    assert len(checkpoints_of(run)) == 1


def test_a_newer_format_is_not_taken_for_damage(finetune, train):
    run = rewind(train(finetune, **saving({}, save_every=4, keep_checkpoints=3)), 8)
    (checkpoints_of(run)[-1] / "checkpoint.json").write_text('{"format": 2}')
    assert "newer finetune" in reopen(finetune, run, status=2).stderr


def test_the_checksums_are_zlibs(finetune, train):
    [folder] = checkpoints_of(train(finetune))
    listed = json.loads((folder / "checkpoint-checksums.json").read_text())
    files = {path.name: path.read_bytes() for path in folder.iterdir() if path.name != "checkpoint-checksums.json"}
    assert listed == {name: {"bytes": len(data), "crc32": zlib.crc32(data)} for name, data in files.items()}


@pytest.mark.parametrize("finished", [False, True])
@pytest.mark.parametrize(
    "setting",
    [
        "optimizer.learning_rate=0.5",
        "optimizer.name=adagrad",
        "seed=7",
        "training.batch_size=4",
        "training.dropout=0.3",
        "training.steps=7",
        "data.sequence_length=20",
        "data.packing=true",
        "lora.rank=2",
    ],
)
def test_changed_mathematics_is_named_and_refused(finetune, train, setting, finished):
    run = train(finetune, **saving({}, save_every=8))
    run = run if finished else rewind(run, 8)
    before = {path: path.read_bytes() for path in run.output.rglob("*") if path.is_file()}
    assert setting.split("=")[0] in reopen(finetune, run, setting, status=2).stderr.splitlines()[-1]
    assert {path: path.read_bytes() for path in run.output.rglob("*") if path.is_file()} == before


@pytest.mark.parametrize("finished", [False, True])
def test_inputs_count_by_their_contents(finetune, train, models, gpt2_copy, tmp_path, finished):
    whole = train(finetune, **saving({}, save_every=8))
    run = whole if finished else rewind(whole, 8)
    rows = read_rows(models / "gpt2-train.jsonl")
    moved = write_rows(tmp_path / "moved.jsonl", rows)
    edited = write_rows(tmp_path / "edited.jsonl", [{"input_ids": [1, 2, 3]}, *rows[1:]])
    other = shutil.copytree(gpt2_copy, tmp_path / "other")
    weights = read_safetensors(other / "model.safetensors")
    write_safetensors(
        other / "model.safetensors", weights | {"transformer.ln_f.bias": weights["transformer.ln_f.bias"] + 1}
    )
    for key, value in [("data.train", edited), ("data.eval", edited), ("model", other)]:
        assert key in reopen(finetune, run, f"{key}={value}", status=2).stderr.splitlines()[-1].split("; ")[0]
    assert_same_ending(reopen(finetune, run, f"data.train={moved}", f"model={gpt2_copy}"), whole)


def test_a_template_that_prints_the_time_resumes_later(finetune, train, tmp_path):
    chat = {"messages": [{"role": "user", "content": "a"}, {"role": "assistant", "content": "b"}]}
    template = "{{ strftime_now('%M:%S') }}{% for message in messages %}{{ message.content + eos_token }}{% endfor %}"
    data = only(write_rows(tmp_path / "chat.jsonl", [chat]), chat_template=template)
    whole = train(finetune, data=data, training={"save_every": 3})
    time.sleep(1)
    assert "already finished" in reopen(finetune, whole).stderr
    assert_same_ending(reopen(finetune, rewind(whole, 3)), whole)


def test_a_finished_run_needs_its_inputs_no_more(finetune, train, gpt2_copy):
    run = train(finetune, model=gpt2_copy)
    (gpt2_copy / "model.safetensors").unlink()
    assert "already finished" in reopen(finetune, run).stderr


def test_a_finished_run_can_be_lengthened(finetune, train):
    constant = {"optimizer": {"schedule": "constant"}, "data": {"eval": None, "eval_fraction": 0}}
    short = train(finetune, **saving(constant, steps=4))
    assert_same_ending(reopen(finetune, short, f"training.steps={STEPS}"), train(finetune, **saving(constant)))
    unsaved = train(finetune, training={"save_minutes": 0})
    assert "no checkpoint" in reopen(finetune, unsaved, "training.steps=7", status=2).stderr


def test_a_checkpoint_is_a_model_to_the_other_commands(finetune, train, models, tmp_path):
    run = train(finetune)
    [checkpoint] = checkpoints_of(run)
    assert generate(finetune, checkpoint)["logits"] == generate(finetune, run.model)["logits"]
    assert score(finetune, checkpoint, models / "gpt2-eval.jsonl")["loss"] == pytest.approx(run.summary["eval_loss"])
    finetune.run("export", "--model", checkpoint, "--format", "hf", "--output", tmp_path / "hf")
    assert (tmp_path / "hf/model.safetensors").read_bytes() == (run.model / "model.safetensors").read_bytes()
    assert "overwrite" in reopen(finetune, run, f"model={checkpoint}", status=2).stderr
    flip_a_bit(checkpoint / "model.safetensors")
    assert "damaged" in finetune.run("generate", "--model", checkpoint, status=2).stderr


def test_a_lora_checkpoint_is_an_adapter(finetune, train, models):
    run = train(finetune, "llama", lora={"rank": 2})
    ours, final = (generate(finetune, models / "llama", "--adapter", a) for a in (*checkpoints_of(run), run.adapter))
    assert ours["logits"] == final["logits"] != generate(finetune, models / "llama")["logits"]


@on("cpu", "2xT4")
def test_divergence_keeps_the_last_good_state(finetune, program, train, models):
    # The first step of a warm-up changes nothing, and the second ruins the weights.
    optimizer = {"learning_rate": 1e30, "warmup_steps": 2}
    run = train(program, optimizer=optimizer, training={"save_every": 1, "keep_checkpoints": 1}, status=1)
    good = run.output / "checkpoints/step-00000001"
    assert f"last good state is in {good}" in run.stderr.splitlines()[-1]
    assert [path for path in checkpoints_of(run) if not path.suffix] == [good]
    loss = score(finetune, good, models / "gpt2-eval.jsonl")["loss"]
    assert loss == pytest.approx(EXPECTED["gpt2"]["eval"]["loss"], rel=TOLERANCE["fp32"])
    assert not run.model.exists()
    assert "diverged" in (run.output / "report.html").read_text()


def test_other_peoples_files_stay(finetune, train, tmp_path):
    theirs = [tmp_path / "output" / name for name in ("notes.txt", "checkpoints/best/weights", "checkpoints/step-1/x")]
    for path in theirs:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("mine")
    train(finetune, output=tmp_path / "output", training={"save_every": 1, "keep_checkpoints": 1})
    assert [path.read_text() for path in theirs] == ["mine"] * 3
    for name in ("report.html", "metrics.jsonl", "summary.json", "model"):
        (tmp_path / name).mkdir()
        (tmp_path / name / name).write_text("mine")
        assert name in train(finetune, output=tmp_path / name, status=2).stderr.splitlines()[-1]
        assert [path.read_text() for path in (tmp_path / name).iterdir()] == ["mine"]


def test_too_little_disk_is_reported_before_step_1(finetune, train, tmp_path):
    rows = write_rows(tmp_path / "rows.jsonl", [{"input_ids": [1, 2, 3]}])
    training = {"steps": 10**8, "save_every": 1, "keep_checkpoints": 10**8}
    run = train(finetune, data=only(rows), training=training, status=3)
    assert all(word in run.stderr.splitlines()[-1] for word in ("needs", "keep_checkpoints", "save_minutes"))
    assert not run.output.exists()


def test_the_plan_covers_what_is_written(finetune, train):
    run = train(finetune, training=EVERY_STEP)
    plan = finetune.json("plan", "--config", run.config, "--json")
    written = sum(path.stat().st_size for path in run.output.rglob("*.safetensors"))
    assert written <= plan["disk_bytes"] <= 1.2 * written
