"""What is particular to the families with recurrent mixers. test_families.py compares their plain runs with PyTorch."""

import json

import numpy as np
import pytest

from exports import export, model_with_tokenizer, weights_of
from harness import case
from recipes import PROMPT
from runs import EXPECTED, TOLERANCE, assert_logits_close, assert_trained_like_pytorch, generate, only, score
from tiny_hybrids import FAMILIES
from tiny_models import read_safetensors, write_model, write_rows, write_safetensors


@pytest.mark.parametrize(
    "program, name, precision, memory",
    [
        case("cpu", "lfm2", "fp32", {"recompute": "full"}),
        case("2xT4", "lfm2", "fp16", {"shard": "gradients", "offload": "optimizer"}, full=True),
        case("1xP100", "lfm2", "fp16", {}),
        case("cpu", "qwen3_5-long", "fp32", {"recompute": 1}),
        case("cpu", "qwen3_5", "bf16", {}),
        case("2xT4", "qwen3_5", "fp16", {"shard": "weights", "recompute": "full"}),
        case("1xP100", "qwen3_5", "fp16", {}),
        case("1xA100", "qwen3_5", "bf16", {}, full=True),
    ],
    indirect=["program"],
    ids=str,
)
def test_other_layouts_and_cards_match_pytorch(finetune, program, train, name, precision, memory):
    run = train(program, name, precision=precision, memory=memory, training={"micro_batch_size": 2})
    assert run.summary["memory"]["shard"] == memory.get("shard", "none")
    assert_trained_like_pytorch(finetune, run, name, precision=precision)


@pytest.mark.parametrize("name", FAMILIES)
def test_packed_rows_give_the_loss_that_they_give_alone(finetune, train, models, name):
    data = only(models / f"{name}-eval.jsonl", packing=True)
    run = train(finetune, name, data=data, training={"steps": None, "epochs": 1, "batch_size": 4})
    assert run.column("tokens") == [EXPECTED[name]["eval"]["tokens"]]
    assert run.column("loss") == pytest.approx([EXPECTED[name]["eval"]["loss"]], rel=1e-5)


@pytest.fixture(params=FAMILIES)
def roomy(request, tmp_path):
    return write_model(tmp_path / "model", FAMILIES[request.param] | {"max_position_embeddings": 700})


def test_decoding_after_a_prompt_of_several_chunks_equals_a_full_pass(finetune, roomy, tmp_path):
    reply = generate(finetune, roomy, "--ignore-eos", prompt=PROMPT * 40, tokens=6)
    prompt, tokens = list((PROMPT * 40).encode()), reply["token_ids"]
    assert len(prompt) > 512
    row = {"input_ids": prompt + tokens, "labels": [-100] * len(prompt) + tokens}
    logits = np.array(reply["logits"])
    decoded = np.mean(np.logaddexp.reduce(logits, axis=1) - logits.max(axis=1))
    full = score(finetune, roomy, write_rows(tmp_path / "row.jsonl", [row]), "--sequence-length", 700)
    assert (full["tokens"], full["loss"]) == (6, pytest.approx(decoded, rel=1e-5))


def test_a_prompt_that_departs_from_the_cached_text_starts_the_state_afresh(finetune, roomy):
    lines = [f"{PROMPT} at dusk", f"{PROMPT} by hand", "no lamp"]
    flags = ["--model", roomy, "--temperature", 0, "--max-new-tokens", 3, "--ignore-eos", "--logits"]
    for line, reply in zip(lines, finetune.converse(*flags, lines=lines), strict=True):
        afresh = generate(finetune, roomy, "--ignore-eos", prompt=line, tokens=3)
        assert_logits_close(reply["logits"], afresh["logits"], TOLERANCE["fp32"])


def test_an_overflow_is_blamed_on_its_own_block_and_not_on_a_state_that_it_spoiled(finetune, roomy):
    weights = read_safetensors(roomy / "model.safetensors")
    loud = ("model.layers.1.mlp.", "model.layers.1.feed_forward.")
    weights = {name: values * 1000 if name.startswith(loud) else values for name, values in weights.items()}
    write_safetensors(roomy / "model.safetensors", weights)
    stderr = finetune.run("generate", "--model", roomy, "--prompt", PROMPT, "--precision", "fp16", status=1).stderr
    assert "model.layers.1 overflows" in stderr


@pytest.mark.parametrize(
    "wrong, operation, name",
    [
        ("convolve_kernel", "convolve", "lfm2"),
        ("convolve_backward", "convolve_backward", "lfm2"),
        ("delta_scan_kernel", "delta_rule", "qwen3_5"),
        ("delta_gradients", "delta_rule_backward", "qwen3_5"),
    ],
)
def test_a_wrong_kernel_stops_the_run_before_step_1(finetune, train, wrong, operation, name):
    run = train(finetune.on_cards("1xT4", "--wrong", wrong), name, status=1)
    assert f"computes wrong results, so nothing was trained: {operation} gave" in run.stderr


@pytest.mark.parametrize(
    "name, changes",
    [
        ("lfm2", {"conv_L_cache": 5}),
        ("lfm2", {"layer_types": ["conv", "conv", "sliding_attention", "conv"]}),
        ("lfm2", {"layer_types": ["conv"]}),
        ("lfm2", {"block_ffn_dim_multiplier": 1e-3}),
        ("qwen3_5", {"linear_key_head_dim": 256}),
        ("qwen3_5", {"linear_num_key_heads": 3}),
        ("qwen3_5", {"linear_conv_kernel_dim": 1}),
    ],
    ids=str,
)
def test_what_is_not_implemented_is_refused_by_name(finetune, tmp_path, name, changes):
    (tmp_path / "config.json").write_text(json.dumps(FAMILIES[name] | changes))
    [key] = changes
    assert f": {key} is" in finetune.run("generate", "--model", tmp_path, "--prompt", PROMPT, status=2).stderr


@pytest.mark.parametrize(
    "name, changes, named",
    [
        ("lfm2", {}, "conv_bias"),
        ("qwen3_5", {}, "attention_bias"),
        ("qwen3_5", {"attention_bias": False}, "linear_key_head_dim"),
        ("qwen3_5", {"attention_bias": False, "linear_key_head_dim": 7, "full_attention_interval": 1}, "layer_types"),
    ],
)
def test_what_llama_cpp_cannot_run_is_not_exported(finetune, tmp_path, name, changes, named):
    model = model_with_tokenizer(tmp_path / "model", name, "qwen2", **changes)
    assert named in export(finetune, model, tmp_path / "out.gguf", status=2).stderr


def test_nf4_is_refused_where_a_block_of_it_would_span_a_query_and_its_gate(finetune, tmp_path):
    model = write_model(tmp_path / "model", FAMILIES["qwen3_5"] | {"head_dim": 24})
    stderr = finetune.run("generate", "--model", model, "--base", "nf4", "--prompt", PROMPT, status=2).stderr
    assert "q_proj: NF4 needs head_dim x hidden_size" in stderr


def test_the_layer_that_drafts_tokens_is_copied_through(finetune, train, tmp_path):
    model, drafting = write_model(tmp_path / "base", FAMILIES["qwen3_5"]), np.arange(6, dtype=np.float32).reshape(2, 3)
    write_safetensors(model / "model.safetensors", weights_of(model) | {"mtp.layers.0.mlp.up_proj.weight": drafting})
    trained = weights_of(train(finetune, "qwen3_5", model=model, training={"steps": 1}).model)
    assert trained.keys() == weights_of(model).keys()
    np.testing.assert_array_equal(trained["mtp.layers.0.mlp.up_proj.weight"], drafting)
