"""The samples of a run are what `generate` writes, before and after."""

import pytest

from harness import case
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
