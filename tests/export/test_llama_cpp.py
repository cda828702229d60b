"""Exported GGUF files in llama.cpp, against this program on the folders that they came from."""

import numpy as np
import pytest

from exports import (
    LLAMA3_TEMPLATE,
    NO_SYSTEM_TEMPLATE,
    checked_losses,
    export,
    model_with_form,
    model_with_tokenizer,
    read_gguf,
)
from harness import ROOT
from llama_cpp import llama_cpp
from runs import generate
from tiny_adapters import write_adapter
from tiny_llamas import CHAT_TEMPLATE, YARN

pytestmark = pytest.mark.full

TEXT = (ROOT / "configs/quickstart/lighthouse.txt").read_text()[:3000] + (
    "na\u00efve \u65e5\u672c\u8a9e \U0001f469\u200d\U0001f467 I'LL we've 1234567 3.14"
    "\u00a0x\r\n\r\n\t  camelCase a/b   "
)
PROMPT = "The keeper"
# The family, the tokenizer's form, the template and changes to config.json.
TINY = {
    "llama3": ("llama", "llama3", LLAMA3_TEMPLATE, {}),
    "llama-linear": ("llama", "llama2", None, dict(rope_scaling={"type": "linear", "factor": 3.0})),
    "llama-biases": ("llama", "qwen2", None, dict(attention_bias=True, mlp_bias=True, tie_word_embeddings=True)),
    "mistral": ("mistral", "llama2", NO_SYSTEM_TEMPLATE, dict(sliding_window=30, head_dim=8)),
    "qwen2": ("qwen2", "qwen2", CHAT_TEMPLATE, {}),
    "qwen3": ("qwen3", "qwen2", CHAT_TEMPLATE, dict(head_dim=32)),
    "smollm3": ("smollm3", "llama3", CHAT_TEMPLATE, {}),
    "granite": ("granite", "llama3", None, {}),
    "qwen3-yarn": ("qwen3", "qwen2", None, dict(head_dim=32, rope_scaling=YARN | {"attention_factor": 1.3})),
    "ministral3": ("ministral3", "llama3", None, {}),
    # llama.cpp takes LongRoPE's long factors whenever its context is longer than the original one.
    "phi3": (
        "phi3",
        "llama2",
        None,
        dict(num_attention_heads=2, sliding_window=None, original_max_position_embeddings=2),
    ),
    "gemma2": ("gemma2", "gemma", None, dict(query_pre_attn_scalar=16)),
    "gemma3": ("gemma3", "gemma", None, dict(query_pre_attn_scalar=24, sliding_window_pattern=6, num_hidden_layers=7)),
    "gemma4": ("gemma4", "gemma", None, dict(vocab_size_per_layer_input=560)),
    "lfm2": ("lfm2", "llama3", CHAT_TEMPLATE, dict(conv_bias=False)),
    "qwen3_5": (
        "qwen3_5",
        "qwen2",
        CHAT_TEMPLATE,
        dict(attention_bias=False, linear_key_head_dim=8, linear_value_head_dim=8, linear_num_value_heads=6),
    ),
}


def assert_same_tokens(finetune, server, model, tmp_path, text=TEXT):
    (tmp_path / "text.txt").write_bytes(text.encode())
    assert server.tokenize(text) == finetune.json("tokenize", "--model", model, "--file", tmp_path / "text.txt")


def largest_difference(server, ours):
    """Between the log-probabilities of the first new token, over the 50 likeliest."""
    logits = np.array(ours["logits"][0])
    expected = logits - np.logaddexp.reduce(logits)
    theirs = server.log_probabilities(PROMPT, 50)
    return np.abs(expected[list(theirs)] - list(theirs.values())).max()


def assert_same_continuation(finetune, server, model, *flags, tolerance=1e-4):
    ours = generate(finetune, model, "--threads", 1, *flags, prompt=PROMPT, tokens=16)
    # A token at a time, because the server refuses to return text that is not UTF-8, as a random model's is.
    prompt, tokens = server.tokenize(PROMPT, add_special=True), ours["token_ids"]
    assert [next(iter(server.log_probabilities(prompt + tokens[:at], 1))) for at in range(len(tokens))] == tokens
    assert largest_difference(server, ours) < tolerance
    return ours


@pytest.mark.parametrize("name", TINY)
def test_each_family_at_f32_with_an_adapter(finetune, tmp_path, name):
    family, form, template, options = TINY[name]
    model, adapter = model_with_tokenizer(tmp_path / "model", family, form, template, **options), tmp_path / "adapter"
    targets = ["q_proj", "k_proj", "qkv_proj", "down_proj", "in_proj_qkv", "out_proj"]
    write_adapter(adapter, model, dict(rank=3, alpha=5, targets=targets))
    (tmp_path / "check.txt").write_text(TEXT[:60])
    before, after = checked_losses(finetune, model, tmp_path / "out.gguf", tmp_path / "check.txt", "--adapter", adapter)
    assert after == pytest.approx(before, abs=2e-4)
    with llama_cpp(tmp_path / "out.gguf") as server:
        assert_same_tokens(finetune, server, model, tmp_path, TEXT + "<think>a<|im_end|><|eot_id|>b")
        # llama.cpp looks GELU up in a table of fp16 values.
        tolerance = 1e-2 if family.startswith("gemma") else 1e-4
        assert_same_continuation(finetune, server, model, "--adapter", adapter, tolerance=tolerance)


# The names of the model and of the split, and text with the form's own tokens.
VOCABULARIES = {
    "Gemma 2": ("llama", "default", "<bos><start_of_turn>user\n\n\n\n     a\t<table><end_of_turn>\n the a"),
    "Gemma 3": ("llama", "default", "<bos><start_of_turn>user\n\n\n\n     a\t<table><end_of_turn>\n the a"),
    "Gemma 4": ("gemma4", "gemma4", "<bos><|turn>user\n\n\n\n     a\t<|channel> b<turn|>\n the a"),
    "Phi-3": ("llama", "default", "<|user|>\nHello<|end|>\n<|assistant|>\n a<|endoftext|>\n b"),
    "Phi-4": ("gpt2", "dbrx", "a<|im_start|>user<|im_sep|>Hello<|im_end|>"),
    "Phi-4-mini": ("gpt2", "gpt-4o", "<|user|>Hello, it's DON'T<|end|>"),
    "Ministral 3": ("gpt2", "tekken", " lighthouses<|eot_id|>"),
    "LFM2": ("gpt2", "dbrx", " lighthouses<|eot_id|>"),
    "Qwen3.5": ("gpt2", "qwen35", " the\u0316 \u0939\u093f\u0928\u094d\u0926\u0940!\u0316<think>"),
}


@pytest.mark.parametrize("form", VOCABULARIES)
def test_each_familys_vocabulary(finetune, tmp_path, form):
    *names, text = VOCABULARIES[form]
    model = model_with_form(tmp_path / "model", form)
    log = export(finetune, model, tmp_path / "out.gguf").stderr
    assert log.count("warning") == log.count("ignores lstrip, rstrip") == form.startswith("Phi-4")
    metadata = read_gguf(tmp_path / "out.gguf").metadata
    assert [metadata[f"tokenizer.ggml.{key}"] for key in ("model", "pre")] == names
    with llama_cpp(tmp_path / "out.gguf") as server:
        assert_same_tokens(finetune, server, model, tmp_path, TEXT + text)
        assert server.ask("/detokenize", tokens=server.tokenize(TEXT))["content"].endswith(TEXT)
        assert len(server.tokenize("", add_special=True)) == metadata["tokenizer.ggml.add_bos_token"]


# Eight, and for q8_0 sixteen, times the type's rounding step, since llama.cpp rounds activations to it too.
@pytest.mark.parametrize(("dtype", "tolerance"), [("f16", 2**-7), ("bf16", 2**-4), ("q8_0", 2**-3)])
def test_narrower_dtypes_stay_close(finetune, tmp_path, dtype, tolerance):
    model = model_with_tokenizer(tmp_path / "model", "llama", "llama3")
    export(finetune, model, tmp_path / "out.gguf", "--dtype", dtype)
    with llama_cpp(tmp_path / "out.gguf") as server:
        assert largest_difference(server, generate(finetune, model, prompt=PROMPT)) < tolerance


def test_tiny_gpt2(finetune, models, tmp_path):
    export(finetune, models / "gpt2", tmp_path / "out.gguf", "--adapter", models / "gpt2-lora")
    with llama_cpp(tmp_path / "out.gguf") as server:
        assert_same_tokens(finetune, server, models / "gpt2", tmp_path, TEXT + "Qa<|endoftext|>")
        # llama.cpp looks GELU up in a table of fp16 values.
        assert_same_continuation(finetune, server, models / "gpt2", "--adapter", models / "gpt2-lora", tolerance=1e-2)


def test_distilgpt2(finetune, distilgpt2, tmp_path):
    assert "warning" not in export(finetune, distilgpt2, tmp_path / "out.gguf").stderr
    with llama_cpp(tmp_path / "out.gguf") as server:
        assert_same_tokens(finetune, server, distilgpt2, tmp_path)
        ours = assert_same_continuation(finetune, server, distilgpt2, tolerance=1e-2)
        theirs = server.greedy(PROMPT, 16)
    assert ours["text"] == theirs["content"]


def test_smollm2_chats_and_stops(finetune, smollm2, tmp_path):
    assert "warning" not in export(finetune, smollm2, tmp_path / "out.gguf", "--dtype", "f32").stderr
    question = "What is the capital of France?"
    reply = generate(finetune, smollm2, "--chat", "--threads", 1, prompt=question, tokens=40)
    with llama_cpp(tmp_path / "out.gguf") as server:
        assert_same_tokens(finetune, server, smollm2, tmp_path)
        ours = assert_same_continuation(finetune, server, smollm2, tolerance=1e-3)
        theirs = server.greedy(PROMPT, 16)
        answer = server.greedy(server.render([{"role": "user", "content": question}]), 40)
    assert ours["text"] == theirs["content"]
    assert (answer["content"], answer["stop_type"]) == (reply["text"], "eos")
