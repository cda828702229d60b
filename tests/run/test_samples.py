"""The samples of a run are what `generate` writes, before and after."""

import json

import pytest

from harness import case, on
from runs import generate, only
from tiny_models import write_rows

PROMPTS = ["the lamp is lit", "the cat"]


def assert_samples_like_generate(finetune, run, before, after):
    def text(arguments, prompt):
        return generate(finetune, *arguments, prompt=prompt, tokens=5)["text"]

    assert run.summary["samples"] == [
        {"prompt": p, "before": text(before, p), "after": text(after, p)} for p in PROMPTS
    ]


@pytest.mark.parametrize(
    "program, name, memory",
    [case("cpu", "gpt2", {}), case("2xT4", "llama", {"shard": "weights", "offload": "optimizer"})],
    indirect=["program"],
    ids=str,
)
def test_samples_continue_the_prompts_and_change_nothing(finetune, program, train, models, name, memory):
    changes = {"precision": "fp32", "memory": memory}
    run = train(program, name, training={"steps": 2, "sample_prompts": PROMPTS, "sample_tokens": 5}, **changes)
    assert_samples_like_generate(finetune, run, [models / name], [run.model])
    assert run.bits() == train(program, name, training={"steps": 2}, **changes).bits()


def test_with_chat_data_a_prompt_is_a_message(finetune, train, models, tmp_path):
    chat = {"messages": [{"role": "user", "content": "a"}, {"role": "assistant", "content": "b"}]}
    data = only(write_rows(tmp_path / "chat.jsonl", [chat]))
    run = train(finetune, "llama", data=data, lora={}, training={"sample_prompts": PROMPTS, "sample_tokens": 5})
    base = [models / "llama", "--chat"]
    assert_samples_like_generate(finetune, run, base, [*base, "--adapter", run.adapter])


@on("cpu", "2xT4")
def test_the_device_applies_the_models_penalties_and_bans(finetune, program, train, gpt2_copy):
    plain = generate(finetune, gpt2_copy, prompt=PROMPTS[0], tokens=5)["token_ids"]
    settings = {"repetition_penalty": 1.7, "no_repeat_ngram_size": 2, "suppress_tokens": plain[:1]}
    (gpt2_copy / "generation_config.json").write_text(json.dumps(settings))
    training = {"steps": 1, "sample_prompts": PROMPTS, "sample_tokens": 5}
    run = train(program, model=gpt2_copy, precision="fp32", training=training)
    assert_samples_like_generate(finetune, run, [gpt2_copy], [run.model])


def test_by_default_the_prompts_are_those_of_held_out_rows(finetune, train, models, tmp_path):
    rows = [{"prompt": prompt, "completion": " ok"} for prompt in PROMPTS]
    data = {
        "train": write_rows(tmp_path / "train.jsonl", [{"prompt": "a", "completion": " b"}]),
        "eval": write_rows(tmp_path / "held-out.jsonl", rows),
    }
    run = train(finetune, "qwen2", data=data, training={"sample_tokens": 5})
    assert_samples_like_generate(finetune, run, [models / "qwen2"], [run.model])
    assert "samples" not in train(finetune, "qwen2", data=data, training={"sample_prompts": []}).summary
