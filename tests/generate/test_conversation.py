"""`finetune generate --chat`, alone and with --interactive."""

import fcntl
import os
import signal
import subprocess

import numpy as np
import pytest

from harness import finish, threads_of, wait_until
from runs import generate
from tiny_llamas import FAMILIES, chat_ids
from tiny_models import read_safetensors, write_model, write_safetensors


@pytest.fixture(scope="module")
def monotone(tmp_path_factory):
    """A model that says "x" for ever. Its attention is a short window, so a long reply is cheap."""
    model = write_model(tmp_path_factory.mktemp("monotone"), FAMILIES["mistral"] | {"max_position_embeddings": 2**16})
    weights = {name: values.copy() for name, values in read_safetensors(model / "model.safetensors").items()}
    weights["model.embed_tokens.weight"][:, 0] = 50
    weights["lm_head.weight"][ord("x"), 0] = 10
    write_safetensors(model / "model.safetensors", weights)
    return model


def test_a_chat_prompt_is_the_models_template(finetune, monotone):
    reply = generate(finetune, monotone, "--chat", "--system", "Be brief.", prompt="Hello", tokens=2)
    assert reply["prompt_token_ids"] == chat_ids(("system", "Be brief."), ("user", "Hello"))
    assert reply["text"] == "xx"


def test_an_interactive_chat_keeps_the_conversation(finetune, monotone):
    flags = ["--model", monotone, "--chat", "--system", "Be brief.", "--temperature", 0, "--max-new-tokens", 3]
    replies = finetune.converse(*flags, "--logits", lines=["one", "two", "three"])
    turns = [("system", "Be brief.")]
    for line, reply in zip(["one", "two", "three"], replies, strict=True):
        assert reply["prompt_token_ids"] == chat_ids(*turns, ("user", line))
        turns += [("user", line), ("assistant", "xxx")]
    spelled = (
        "".join(f"<|im_start|>{role}\n{text}<|im_end|>\n" for role, text in turns[:-1]) + "<|im_start|>assistant\n"
    )
    afresh = generate(finetune, monotone, prompt=spelled, tokens=3)
    np.testing.assert_allclose(replies[-1]["logits"], afresh["logits"], atol=1e-4)


def test_ctrl_c_ends_the_reply_and_not_the_program(finetune, monotone):
    flags = ["--model", monotone, "--chat", "--interactive", "--temperature", 0, "--threads", 1]
    page = os.sysconf("SC_PAGE_SIZE")
    process = finetune.start("generate", *flags, "--max-new-tokens", page + 100, stdin=subprocess.PIPE)
    # The first reply is longer than the pipe holds, so it cannot end before the signal comes.
    fcntl.fcntl(process.stdout, fcntl.F_SETPIPE_SZ, page)
    os.write(process.stdin.fileno(), b"one\ntwo\n")
    assert os.read(process.stdout.fileno(), 1) == b"x"
    process.send_signal(signal.SIGINT)
    # The signal wakes a thread, which has handled it once it sleeps again.
    wait_until(lambda: all(each["State"][0] == "S" and int(each["ShdPnd"], 16) == 0 for each in threads_of(process)))
    cut_short, whole = ("x" + finish(process).stdout).split()
    assert len(cut_short) < page + 100
    assert whole == "x" * (page + 100)
