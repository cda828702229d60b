"""The Llama-like families give PyTorch's numbers, and what is not implemented is refused."""

import json
import math

import numpy as np
import pytest

from harness import case
from recipes import GREEDY_TOKENS, PROMPT
from runs import EXPECTED, TOLERANCE, assert_logits_close, assert_trained_like_pytorch, generate, only, score
from tiny_llamas import LLAMA3_SCALING, in_transformers_5_form
from tiny_models import FAMILIES, VARIANTS, read_safetensors, write_model, write_safetensors

CPU_AND_T4 = [case("cpu", "fp32"), case("1xT4", "fp16")]


@pytest.mark.parametrize("name", FAMILIES)
@pytest.mark.parametrize("program, precision", CPU_AND_T4, indirect=["program"])
def test_training_matches_pytorch(finetune, program, train, name, precision):
    run = train(program, name, precision=precision)
    assert run.summary["device"] == program.device
    assert_trained_like_pytorch(finetune, run, name, precision=precision)


@pytest.mark.parametrize(
    "program, name, precision, memory",
    [
        case("cpu", "qwen3", "fp32", {"recompute": "full"}),
        case("cpu", "llama", "bf16", {"recompute": 1}),
        case("2xT4", "granite", "fp16", {"shard": "weights", "recompute": "full"}),
        case("cpu", "smollm3", "fp32", {"recompute": 2}),
        case("1xP100", "qwen3", "fp16", {}),
        case("1xA100", "qwen3", "bf16", {}, full=True),
        case("2xT4", "llama", "fp16", {"shard": "weights", "recompute": "full"}),
        case("2xT4", "qwen2", "fp32", {"shard": "gradients", "offload": "optimizer"}),
        case("3xT4", "qwen3", "fp32", {"shard": "weights"}, full=True),
    ],
    indirect=["program"],
    ids=str,
)
def test_other_layouts_and_cards_match_pytorch(finetune, program, train, name, precision, memory):
    run = train(program, name, precision=precision, memory=memory, training={"micro_batch_size": 2})
    assert run.summary["memory"]["shard"] == memory.get("shard", "none")
    assert_trained_like_pytorch(finetune, run, name, precision=precision)


@pytest.mark.parametrize("name", ["mistral", "qwen3", "phi3", "ministral3", "gemma2", "gemma3", "gemma4"])
def test_packed_rows_keep_their_own_positions_and_window(finetune, train, models, name):
    data = only(models / f"{name}-eval.jsonl", packing=True)
    run = train(finetune, name, data=data, training={"steps": None, "epochs": 1, "batch_size": 4})
    assert run.column("tokens") == [EXPECTED[name]["eval"]["tokens"]]
    assert run.column("loss") == pytest.approx([EXPECTED[name]["eval"]["loss"]], rel=1e-5)


@pytest.mark.parametrize("name", FAMILIES)
@pytest.mark.parametrize("program, precision", CPU_AND_T4, indirect=["program"])
def test_generation_through_the_cache_matches_transformers(program, models, name, precision):
    expected, flags = EXPECTED[name]["greedy"], ["--precision", precision, "--ignore-eos"]
    result = generate(program, models / name, *flags, prompt=expected["prompt"], tokens=GREEDY_TOKENS)
    assert result["token_ids"] == expected["token_ids"]
    assert_logits_close(result["logits"][-1], expected["last_logits"], TOLERANCE[precision])


@pytest.mark.parametrize("name", VARIANTS)
def test_options_and_defaults_of_config_json(finetune, models, name):
    assert score(finetune, models / name, models / f"{name}-eval.jsonl")["loss"] == pytest.approx(
        EXPECTED[name]["eval"]["loss"], rel=1e-5
    )


@pytest.mark.parametrize("name", sorted(FAMILIES.keys() - {"gemma3", "gemma4"}))
def test_config_json_reads_the_same_in_the_form_of_transformers_5(finetune, models, tmp_path, name):
    model = write_model(tmp_path / name, in_transformers_5_form(FAMILIES[name]))
    assert generate(finetune, model)["logits"] == generate(finetune, models / name)["logits"]


@pytest.mark.parametrize(
    "name, changes, named",
    [
        ("llama", {"model_type": "gemma3n", "architectures": ["Gemma3nForCausalLM"]}, "gemma3n"),
        ("mistral", {"model_type": "mixtral"}, "mixtures of experts"),
        ("llama", {"model_type": "mistral3"}, "text_config"),
        ("qwen3", {"model_type": "qwen3_moe", "architectures": ["Qwen3MoeForCausalLM"]}, "qwen3_moe"),
        ("llama", {"architectures": ["LlamaForSequenceClassification"]}, "LlamaForSequenceClassification"),
        ("llama", {"rope_scaling": {"type": "dynamic", "factor": 2.0}}, "dynamic"),
        ("phi3", {"rope_scaling": {"type": "linear", "factor": 2.0}}, "linear"),
        ("phi3", {"partial_rotary_factor": 0.5}, "short_factor"),
        ("phi3", {"partial_rotary_factor": 0.1}, "partial_rotary_factor"),
        ("ministral3", {"rope_scaling": {"type": "yarn", "factor": 2.0}}, "llama_4_scaling_beta"),
        ("llama", {"rope_scaling": LLAMA3_SCALING | {"factor": None}}, "factor"),
        ("llama", {"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ("llama", {"hidden_act": "gelu"}, "hidden_act"),
        ("llama", {"num_key_value_heads": 4}, "num_key_value_heads"),
        ("llama", {"quantization_config": {"quant_method": "gptq", "bits": 4}}, "quantization_config"),
        ("qwen2", {"use_sliding_window": True}, "use_sliding_window"),
        ("qwen3", {"layer_types": ["full_attention", "sliding_attention"]}, "layer_types"),
        ("smollm3", {"use_sliding_window": True, "sliding_window": 4}, "use_sliding_window"),
        ("smollm3", {"no_rope_layers": [1, 0]}, "no_rope_layers"),
        ("qwen2", {"tie_word_embeddings": False}, "lm_head.weight"),
    ],
)
def test_what_is_not_implemented_is_refused_by_name(finetune, tmp_path, name, changes, named):
    model = write_model(tmp_path / "model", FAMILIES[name])
    (model / "config.json").write_text(json.dumps(FAMILIES[name] | changes))
    message = finetune.run("generate", "--model", model, "--prompt", PROMPT, status=2).stderr
    assert named in message.replace(str(tmp_path), "")


def test_random_init_starts_near_a_uniform_guess_and_learns(finetune, train):
    run = train(finetune, "qwen3", init="random")
    assert run.column("loss")[0] == pytest.approx(math.log(FAMILIES["qwen3"]["vocab_size"]), rel=0.03)
    assert run.summary["eval_loss"] < run.summary["initial_eval_loss"]


@pytest.fixture
def beyond_fp16(tmp_path):
    """A Llama whose weights all fit fp16, but whose second block's activations do not."""
    model = write_model(tmp_path / "loud", FAMILIES["llama"])
    weights = read_safetensors(model / "model.safetensors")
    for name in ("model.layers.1.mlp.gate_proj.weight", "model.layers.1.mlp.up_proj.weight"):
        weights[name] = weights[name] * 1000
    write_safetensors(model / "model.safetensors", weights)
    return model


def assert_names_the_overflow(stderr):
    assert "model.layers.1" in stderr and "model.layers.2" not in stderr
    assert "bf16" in stderr or "fp32" in stderr


@pytest.mark.parametrize(
    "program, changes",
    [
        case("cpu", {}),
        case("cpu", {"data": {"eval": None, "eval_fraction": 0}, "lora": {"rank": 2}}),
        case("1xT4", {"data": {"eval": None, "eval_fraction": 0}}),
        case("2xT4", {"memory": {"shard": "weights"}}),
    ],
    indirect=["program"],
    ids=str,
)
def test_a_model_that_overflows_fp16_stops_the_run_with_the_layer_named(program, train, beyond_fp16, changes):
    run = train(program, "llama", model=beyond_fp16, precision="fp16", status=1, **changes)
    assert_names_the_overflow(run.stderr.splitlines()[-1])
    assert not run.model.exists() and not run.adapter.exists()


def test_eval_and_generate_name_the_overflow_too(finetune, models, beyond_fp16):
    for command in (["eval", "--data", models / "llama-eval.jsonl"], ["generate", "--prompt", PROMPT]):
        assert_names_the_overflow(
            finetune.run(*command, "--model", beyond_fp16, "--precision", "fp16", status=1).stderr
        )


def test_the_precisions_that_are_named_do_work(finetune, train, beyond_fp16):
    bf16, fp32 = (train(finetune, "llama", model=beyond_fp16, precision=precision) for precision in ("bf16", "fp32"))
    np.testing.assert_allclose(bf16.column("loss"), fp32.column("loss"), rtol=TOLERANCE["bf16"], equal_nan=False)
