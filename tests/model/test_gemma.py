"""What only the Gemmas have: activations beyond fp16, and things that cross from block to block."""

import json

import numpy as np
import pytest

from exports import export, weights_of
from harness import case
from runs import TOLERANCE, assert_same_course, assert_trained_like_pytorch, generate
from tiny_gemmas import FAMILIES, FULL, SLIDING
from tiny_models import read_rows, write_model, write_safetensors

LARGEST_FP16 = 65504


@pytest.fixture(scope="module")
def loud_gemma(tmp_path_factory):
    """Every weight fits fp16, as in the published ones. The product in the MLP and the residual stream do not."""
    model = write_model(tmp_path_factory.mktemp("loud"), FAMILIES["gemma3"])
    weights = weights_of(model)
    for name, values in weights.items():
        if name.endswith(("gate_proj.weight", "up_proj.weight")):
            weights[name] = values * 300
        if name.endswith(("post_attention_layernorm.weight", "post_feedforward_layernorm.weight")):
            weights[name] = (1 + values) * 50_000
    assert max(np.abs(values).max() for values in weights.values()) < LARGEST_FP16
    write_safetensors(model / "model.safetensors", weights)
    return model


@pytest.mark.full
def test_the_loud_gemma_does_pass_fp16s_range(reference, models, loud_gemma):
    model, largest = reference.load(loud_gemma), {}
    block = model.model.layers[1]
    for name, module in {"product": block.mlp.down_proj, "residual": block.pre_feedforward_layernorm}.items():
        module.register_forward_pre_hook(lambda _, inputs, name=name: largest.update({name: inputs[0].abs().max()}))
    reference.score(model, read_rows(models / "gemma3-eval.jsonl"))
    assert min(largest["product"], largest["residual"]) > 1.5 * LARGEST_FP16


@pytest.mark.parametrize(
    "program, changes",
    [case("cpu", {}), case("cpu", {"lora": {"rank": 3}, "memory": {"recompute": "full"}}), case("1xT4", {})],
    indirect=["program"],
    ids=str,
)
def test_activations_beyond_fp16_train_as_in_fp32(finetune, program, train, loud_gemma, changes):
    narrow = train(program, "gemma3", model=loud_gemma, precision="fp16", **changes)
    wide = train(finetune, "gemma3", model=loud_gemma, precision="fp32", **changes)
    assert_same_course(narrow, wide, TOLERANCE["fp16"])
    assert narrow.summary["eval_loss"] == pytest.approx(wide.summary["eval_loss"], rel=TOLERANCE["fp16"])


@pytest.mark.parametrize(
    "program, precision, memory",
    [
        case("2xT4", "fp16", {"shard": "weights", "recompute": "full"}),
        case("1xP100", "fp16", {"offload": ["weights", "gradients", "optimizer", "activations"]}),
        case("cpu", "fp32", {"recompute": 2}),
        case("cpu", "fp32", {"recompute": "full", "feed_forward_tokens": 16}),
    ],
    indirect=["program"],
    ids=str,
)
def test_shared_keys_and_per_layer_embeddings_in_other_layouts(finetune, program, train, precision, memory):
    run = train(program, "gemma4", precision=precision, memory=memory, training={"micro_batch_size": 2})
    assert_trained_like_pytorch(finetune, run, "gemma4", precision=precision)


def test_dropout_after_an_output_norm_is_the_same_when_recomputed(finetune, train):
    plain, recomputed = (
        train(finetune, "gemma4", training={"dropout": 0.2}, memory={"recompute": count}) for count in ("none", "full")
    )
    assert plain.bits() == recomputed.bits()
    assert plain.column("loss") != train(finetune, "gemma4").column("loss")


def test_layer_scalars_and_the_unused_weights_of_shared_layers_stay(finetune, train, tmp_path):
    model = write_model(tmp_path / "model", FAMILIES["gemma4"])
    weights = weights_of(model) | {"model.layers.3.self_attn.k_proj.weight": np.ones((16, 40), np.float32)}
    write_safetensors(model / "model.safetensors", weights)
    trained = weights_of(train(finetune, "gemma4", model=model).model)
    assert trained.keys() == weights.keys()
    unchanged = {name for name in weights if np.array_equal(weights[name], trained[name])}
    assert unchanged == {name for name in weights if name.endswith(("layer_scalar", "3.self_attn.k_proj.weight"))}


@pytest.mark.parametrize(
    "name, changes",
    [
        (
            "gemma3",
            dict(rope_theta=None, rope_local_base_freq=None, rope_scaling=None, sliding_window_pattern=None)
            | dict(layer_types=[SLIDING, FULL, SLIDING])
            | dict(
                rope_parameters={
                    SLIDING: {"rope_type": "default", "rope_theta": 40.0},
                    FULL: {"rope_type": "linear", "factor": 4.0, "rope_theta": 900.0},
                }
            ),
        ),
        (
            "gemma4",
            dict(global_head_dim=None, num_global_key_value_heads=None)
            | dict(per_layer_config={layer: {"head_dim": 16, "num_key_value_heads": 1} for layer in ("1", "04")}),
        ),
    ],
)
def test_the_form_that_transformers_5_saves_reads_the_same(finetune, models, tmp_path, name, changes):
    model = write_model(tmp_path / "model", FAMILIES[name])
    (model / "config.json").write_text(json.dumps(FAMILIES[name] | changes))
    export(finetune, model, tmp_path / "out")
    assert generate(finetune, tmp_path / "out")["logits"] == generate(finetune, models / name)["logits"]


@pytest.mark.parametrize(
    "name, changes, named",
    [
        ("gemma2", {"hidden_activation": "gelu"}, "hidden_activation"),
        ("gemma3", {"use_bidirectional_attention": True}, "use_bidirectional_attention"),
        ("gemma3", {"layer_types": [FULL]}, "layer_types"),
        ("gemma3", {"sliding_window": None}, "sliding_window"),
        ("gemma4", {"use_bidirectional_attention": "all"}, "use_bidirectional_attention"),
        ("gemma4", {"enable_moe_block": True}, "mixtures of experts"),
        ("gemma4", {"num_kv_shared_layers": 4}, "num_kv_shared_layers"),
        ("gemma4", {"num_kv_shared_layers": 9}, "num_kv_shared_layers"),
        ("gemma4", {"num_global_key_value_heads": 3}, "num_global_key_value_heads"),
        ("gemma4", {"vocab_size_per_layer_input": 100}, "vocab_size_per_layer_input"),
        ("gemma4", {"per_layer_config": {"1": {"sliding_window": 3}}}, "per_layer_config.1.sliding_window"),
        ("gemma4", {"per_layer_config": {"1": {"head_dim": 32}}}, "per_layer_config"),
        ("gemma4", {"per_layer_config": {"7": {"head_dim": 32}}}, "per_layer_config.7"),
    ],
)
def test_what_is_not_implemented_is_refused_by_name(finetune, tmp_path, name, changes, named):
    (tmp_path / "config.json").write_text(json.dumps(FAMILIES[name] | changes))
    message = finetune.run("generate", "--model", tmp_path, "--prompt", "a", status=2).stderr
    assert named in message.replace(str(tmp_path), "")
