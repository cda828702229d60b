"""Multimodal checkpoints train as text models, and their towers come through unchanged."""

import json
import shutil

import numpy as np
import pytest

from exports import export, weights_of
from harness import case
from recipes import RECIPES
from runs import TOLERANCE, assert_trained_like_pytorch, generate, score
from tiny_adapters import WEIGHTS, write_adapter
from tiny_models import FAMILIES, VARIANTS, read_rows, read_safetensors, write_model, write_safetensors

TOWER = {
    "vision_tower.layers.0.self_attn.q_proj.weight": np.arange(12, dtype=np.float16).reshape(3, 4),
    "vision_tower.input_max": np.array(np.inf, np.float32),
}


@pytest.fixture
def with_tower(tmp_path):
    """The tiny Ministral 3 in the form of the published ones."""
    model = write_model(tmp_path / "base", FAMILIES["ministral3"])
    config = dict(model_type="mistral3", architectures=["Mistral3ForConditionalGeneration"], tie_word_embeddings=False)
    (model / "config.json").write_text(json.dumps(config | {"text_config": FAMILIES["ministral3"]}))
    (model / "preprocessor_config.json").write_text('{"size": 7}')
    text = {f"language_model.{name}": values for name, values in weights_of(model).items()}
    write_safetensors(model / "model.safetensors", text | TOWER)
    return model


def assert_carries_the_tower(folder, base):
    weights = weights_of(folder)
    assert weights.keys() == weights_of(base).keys()
    for name, values in TOWER.items():
        np.testing.assert_array_equal(weights[name], values, strict=True)
    assert (folder / "preprocessor_config.json").read_text() == '{"size": 7}'
    assert json.loads((folder / "config.json").read_text())["architectures"] == ["Mistral3ForConditionalGeneration"]


def test_an_export_still_stops_at_the_end_tokens_of_text_config(finetune, with_tower, tmp_path):
    config = json.loads((with_tower / "config.json").read_text())
    config["text_config"]["eos_token_id"] = [7, 300]
    (with_tower / "config.json").write_text(json.dumps(config))
    export(finetune, with_tower, tmp_path / "out")
    assert json.loads((tmp_path / "out/generation_config.json").read_text())["eos_token_id"] == [7, 300, 302]


@pytest.mark.parametrize("program, shard", [case("cpu", "none"), case("2xT4", "weights")], indirect=["program"])
def test_training_and_resuming_keep_the_tower(finetune, program, train, with_tower, shard):
    settings = dict(precision="fp32", memory={"shard": shard}, training={"save_every": 3, "keep_checkpoints": 2})
    run = train(program, "ministral3", model=with_tower, **settings)
    assert_trained_like_pytorch(finetune, run, "ministral3")
    assert_carries_the_tower(run.model, with_tower)
    assert "Resuming" in program.run("--config", run.config, "--set", "training.steps=7").stderr
    assert_carries_the_tower(run.model, with_tower)


def test_export_changes_the_dtype_of_the_text_model_alone(finetune, with_tower, tmp_path):
    export(finetune, with_tower, tmp_path / "out", "--dtype", "bf16")
    assert_carries_the_tower(tmp_path / "out", with_tower)


def test_an_adapter_may_have_the_older_names_and_an_untrained_part_in_the_tower(finetune, models, with_tower, tmp_path):
    lora = dict(rank=2, alpha=3, targets=["q_proj"])
    write_adapter(tmp_path / "plain", models / "ministral3", lora)
    write_adapter(tmp_path / "whole", with_tower, lora)
    arguments = ["generate", "--model", with_tower, "--adapter", tmp_path / "whole", "--prompt", "a"]
    assert "changes vision_tower.layers.0.self_attn.q_proj" in finetune.run(*arguments, status=2).stderr

    matrices = read_safetensors(tmp_path / "whole" / WEIGHTS)
    write_safetensors(
        tmp_path / "whole" / WEIGHTS,
        {name: values * ("vision" not in name or "lora_A" in name) for name, values in matrices.items()},
    )
    expected = generate(finetune, models / "ministral3", "--adapter", tmp_path / "plain")["logits"]
    assert generate(finetune, with_tower, "--adapter", tmp_path / "whole")["logits"] == expected


def test_a_stray_tensor_of_the_text_model_is_still_refused(finetune, with_tower):
    stray = {"language_model.model.layers.9.mlp.up_proj.weight": np.ones((2, 2), np.float32)}
    write_safetensors(with_tower / "model.safetensors", weights_of(with_tower) | stray)
    assert "layers.9.mlp" in finetune.run("generate", "--model", with_tower, "--prompt", "a", status=2).stderr


SMALL = dict(hidden_size=16, intermediate_size=16, num_hidden_layers=1, num_attention_heads=2, patch_size=4)
QWEN_TOWER = dict(depth=1, hidden_size=16, num_heads=2, patch_size=4, intermediate_size=16, out_hidden_size=16)
# The text model, changes to it, and the vision tower.
MULTIMODAL = {
    "gemma3": ("gemma3", {}, SMALL | dict(image_size=16)),
    "gemma4": ("gemma4", {}, SMALL | dict(num_key_value_heads=2, head_dim=8, position_embedding_size=8)),
    "gemma4_unified": ("gemma4-unified", {}, dict(patch_size=2, mm_embed_dim=8, mm_posemb_size=4, output_proj_dims=8)),
    "mistral3": ("ministral3", {}, SMALL | dict(model_type="pixtral", head_dim=8, image_size=16)),
    "qwen2_vl": (
        "qwen2",
        dict(rope_scaling=dict(type="mrope", mrope_section=[2, 4, 6])),
        QWEN_TOWER | dict(embed_dim=16),
    ),
    "qwen2_5_vl": ("qwen2", dict(rope_scaling=dict(type="mrope", mrope_section=[2, 4, 6])), QWEN_TOWER),
    "qwen3_5": (
        "qwen3_5",
        dict(rope_scaling=dict(rope_type="default", mrope_section=[2, 1, 1], mrope_interleaved=True)),
        QWEN_TOWER | dict(num_position_embeddings=16),
    ),
    "qwen3_vl": (
        "qwen3",
        dict(rope_scaling=dict(rope_type="default", mrope_section=[4, 2, 2], mrope_interleaved=True)),
        QWEN_TOWER | dict(deepstack_visual_indexes=[0], num_position_embeddings=16),
    ),
}


def save_with_transformers(folder, model_type, models):
    import torch
    from transformers import AutoConfig, AutoModelForImageTextToText

    name, changes, vision = MULTIMODAL[model_type]
    text = (FAMILIES | VARIANTS)[name] | changes | dict(initializer_range=0.15)
    for key in ["architectures"] if model_type == "mistral3" else ["architectures", "model_type"]:
        del text[key]
    torch.manual_seed(1)
    config = AutoConfig.for_model(model_type, text_config=text, vision_config=vision)
    AutoModelForImageTextToText.from_config(config).save_pretrained(folder)
    for file in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copy(models / name / file, folder)
    return name


@pytest.mark.full
@pytest.mark.parametrize("model_type", MULTIMODAL)
def test_transformers_and_peft_load_the_results_in_the_class_of_the_base(
    finetune, train, reference, models, tmp_path, model_type
):
    import peft_reference

    base = tmp_path / "base"
    name = save_with_transformers(base, model_type, models)
    held_out = read_rows(models / f"{name}-eval.jsonl")

    run, theirs = train(finetune, name, model=base), reference.load(base)
    course = reference.train(theirs, read_rows(models / f"{name}-train.jsonl"), RECIPES["adamw"])
    for column in ("loss", "grad_norm"):
        assert run.column(column) == pytest.approx(course[column], rel=TOLERANCE["fp32"])
    result = reference.load(run.model)
    assert type(result) is type(theirs)
    assert reference.score(result, held_out)["loss"] == pytest.approx(run.summary["eval_loss"], rel=1e-5)
    before, after = weights_of(base), weights_of(run.model)
    towers = [tensor for tensor in before if "vis" in tensor]
    assert towers and before.keys() == after.keys()
    np.testing.assert_equal([after[tensor] for tensor in towers], [before[tensor] for tensor in towers])

    run = train(finetune, name, model=base, lora={"rank": 3}, optimizer={"learning_rate": 0.02})
    adapted = reference.score(peft_reference.load(base, run.adapter), held_out)["loss"]
    assert adapted == pytest.approx(run.summary["eval_loss"], rel=1e-5)
    export(finetune, base, tmp_path / "merged", "--adapter", run.adapter)
    assert score(finetune, tmp_path / "merged", models / f"{name}-eval.jsonl")["loss"] == pytest.approx(
        adapted, rel=1e-5
    )
