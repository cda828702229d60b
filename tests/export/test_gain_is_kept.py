"""On the real SmolLM2-135M-Instruct, which is stored in bf16, other programs see the gain that a run reported.
The chats here are model-written. `pytest -s` prints the losses."""

import itertools
import shutil

import pytest

from exports import export
from llama_cpp import llama_cpp
from runs import only
from tiny_models import write_rows

pytestmark = pytest.mark.full

THINGS = ["lamp", "boat", "door", "bell", "stove", "clock", "pump"]
FAULTS = ["is broken", "is missing", "leaks", "is too loud", "is stuck", "smells"]
STEPS, BATCH, HELD_OUT = 6, 2, 4


def chats():
    for thing, fault in itertools.product(THINGS, FAULTS):
        turns = [("system", "File it."), ("user", f"The {thing} {fault}."), ("assistant", f"ITEM={thing}; {fault}")]
        yield [{"role": role, "content": content} for role, content in turns]


@pytest.mark.parametrize(
    ("lora", "rate"),
    [(None, 1e-5), ({"rank": 8, "alpha": 16}, 2e-4), ({"rank": 8, "alpha": 16, "base": "nf4"}, 2e-4)],
    ids=["full", "lora", "qlora"],
)
def test_transformers_and_llama_cpp_keep_the_fall_in_held_out_loss(
    finetune, train, reference, smollm2, tmp_path, lora, rate
):
    from transformers import AutoTokenizer

    everything = list(chats())
    held_out = everything[::11]
    assert len(held_out) == HELD_OUT
    trained = [chat for chat in everything if chat not in held_out][: STEPS * BATCH]
    files = [
        write_rows(tmp_path / f"{name}.jsonl", [{"messages": chat} for chat in part])
        for name, part in (("train", trained), ("held-out", held_out))
    ]
    run = train(
        finetune,
        model=smollm2,
        lora=lora,
        precision="fp32",
        data=only(files[0], eval=files[1], sequence_length=64, shuffle=True),
        training={"steps": STEPS, "batch_size": BATCH, "eval_every": STEPS, "save_every": 0, "save_minutes": 0},
        optimizer={"learning_rate": rate, "weight_decay": 0, "schedule": "constant"},
    )
    folder, gguf = tmp_path / "merged" if lora else run.model, tmp_path / "model.gguf"
    for output in (folder, gguf) if lora else (gguf,):
        export(finetune, smollm2 if lora else run.model, output, *(["--adapter", run.adapter] if lora else []))

    tokenizer, rows = AutoTokenizer.from_pretrained(folder), []
    for chat in held_out:
        # The loss is on the answer and its end token, and not on the newline after that.
        ids = tokenizer.apply_chat_template(chat)["input_ids"][:-1]
        start = len(tokenizer.apply_chat_template(chat[:-1], add_generation_prompt=True)["input_ids"])
        rows.append({"input_ids": ids, "labels": [-100] * start + ids[start:]})
    with llama_cpp(gguf) as server:
        losses = {"transformers": reference.score(reference.load(folder), rows)["loss"], "llama.cpp": server.loss(rows)}
    sizes = [path.stat().st_size for path in (folder / "model.safetensors", gguf)]
    shutil.rmtree(folder)
    gguf.unlink()

    before, after = run.summary["initial_eval_loss"], run.summary["eval_loss"]
    print(f"\nreported {before:.4f} to {after:.4f}; {losses}")
    assert sizes == pytest.approx([2 * 134.5e6] * 2, rel=0.01)
    assert after < before - 1
    assert all(before - loss >= 0.95 * (before - after) for loss in losses.values()), losses
