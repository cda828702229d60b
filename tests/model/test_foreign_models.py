"""Models and adapters that other programs saved give their own library's result, or are refused."""

import json
import shutil

import numpy as np
import pytest

from exports import edit_json, export, read_gguf, weights_of
from harness import on
from hub_server import MODEL, serving_hub
from recipes import RECIPES
from runs import EXPECTED, TOLERANCE, assert_trained_like_pytorch, only, score
from tiny_adapters import WEIGHTS
from tiny_llamas import LLAMA3_SCALING
from tiny_models import read_rows, read_safetensors, write_rows, write_safetensors

LLAMA_LOSS = pytest.approx(EXPECTED["llama"]["eval"]["loss"], rel=1e-5)
LORA_LOSS = pytest.approx(EXPECTED["llama-lora"]["eval"]["loss"], rel=1e-5)
# The inner value is wrong on purpose.
OUTER_CONTEXT = {
    "rope_scaling": LLAMA3_SCALING | {"original_max_position_embeddings": 8},
    "original_max_position_embeddings": LLAMA3_SCALING["original_max_position_embeddings"],
}


@pytest.fixture
def llama(models, tmp_path):
    return shutil.copytree(models / "llama", tmp_path / "llama")


@pytest.fixture
def adapter(models, tmp_path):
    return shutil.copytree(models / "llama-lora", tmp_path / "adapter")


@pytest.fixture
def loss(finetune, models):
    return lambda model, *flags: score(finetune, model, models / "llama-eval.jsonl", *flags)["loss"]


@pytest.fixture
def assert_refused(finetune, train, models, tmp_path):
    """By every command that reads a model, in words that hold `named`."""

    def check(named, model, adapter=None):
        flags = ["--adapter", adapter] if adapter else []
        results = [
            finetune.run("eval", "--model", model, *flags, "--data", models / "llama-eval.jsonl", status=2),
            export(finetune, model, tmp_path / "out", *flags, status=2),
            train(finetune, "llama", model=model, lora={"init": adapter} if adapter else None, status=2),
        ]
        assert all(named in result.stderr.replace(str(tmp_path), "").splitlines()[-1] for result in results)

    return check


def add_tensors(path, tensors):
    write_safetensors(path, read_safetensors(path) | tensors)


@pytest.mark.parametrize(
    "changes",
    [
        *({"init_lora_weights": how} for how in ("pissa", "pissa_niter_4", "olora", "OLoRA", "loftq", "corda", "new")),
        {"task_type": "SEQ_CLS"},
        {"kasa_config": {"beta": 0.1}},
        {"an_option_of_the_future": 2},
        {"target_modules": ["q_proj"]},
        {"target_modules": ".*_attn.*"},
        {"target_modules": "q_proj"},
        {"target_modules": "("},
        {"exclude_modules": ["down_proj"]},
        {"layers_to_transform": [0, 2]},
    ],
    ids=str,
)
def test_an_adapter_config_that_is_not_plain_lora_is_refused(assert_refused, models, adapter, changes):
    edit_json(adapter / "adapter_config.json", **changes)
    assert_refused(next(iter(changes)), models / "llama", adapter)


@pytest.mark.parametrize(
    "changes",
    [
        {"init_lora_weights": "gaussian", "lora_dropout": 0.1, "revision": "v1", "base_model_name_or_path": "a/b"},
        {"future_switch": False, "future_config": None, "future_list": [], "loftq_config": {}},
        {"target_modules": r".*\d\..*_proj", "layers_to_transform": None},
        {"target_modules": "all-linear"},
        {"layers_to_transform": [0, 1, 2], "exclude_modules": ["lm_head"]},
    ],
    ids=str,
)
def test_options_that_change_nothing_are_accepted(loss, models, adapter, changes):
    edit_json(adapter / "adapter_config.json", **changes)
    assert loss(models / "llama", "--adapter", adapter) == LORA_LOSS


@pytest.mark.parametrize(
    "name",
    [
        "model.layers.0.self_attn.q_proj.base_layer.weight",
        "model.embed_tokens.weight",
        "lm_head.weight",
        "model.norm.weight",
    ],
)
def test_an_adapter_may_repeat_the_models_weights_but_not_replace_them(assert_refused, loss, models, adapter, name):
    own = weights_of(models / "llama")[name.replace(".base_layer", "")].astype(np.float16)
    add_tensors(adapter / WEIGHTS, {f"base_model.model.{name}": own})
    assert loss(models / "llama", "--adapter", adapter) == LORA_LOSS
    own.flat[-1] += 0.5
    add_tensors(adapter / WEIGHTS, {f"base_model.model.{name}": own})
    assert_refused(name, models / "llama", adapter)


@pytest.mark.parametrize("name", ["model.embed_tokens.lora_embedding_A", "lm_head.lora_B.weight", "score.weight"])
def test_any_other_tensor_in_an_adapter_is_refused(assert_refused, models, adapter, name):
    add_tensors(adapter / WEIGHTS, {f"base_model.model.{name}": np.ones((3, 303), np.float32)})
    assert_refused(name, models / "llama", adapter)


def test_an_adapter_inside_a_models_folder_is_not_passed_over(assert_refused, loss, llama, adapter):
    shutil.copytree(adapter, llama, dirs_exist_ok=True)
    assert_refused("--adapter", llama)
    assert loss(llama, "--adapter", llama) == LORA_LOSS


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"num_hidden_layers": 2}, "model.layers.2."),
        ({"is_causal": False}, "is_causal"),
        ({"per_layer_config": {"1": {"rms_norm_eps": 1.0}}}, "per_layer_config"),
        ({"transformers_weights": "other.safetensors"}, "transformers_weights"),
        ({"layer_types": ["full_attention", "sliding_attention", "full_attention"]}, "layer_types"),
        ({"rope_scaling": None, "rope_parameters": {"full_attention": {"rope_theta": 5.0}}}, "full_attention"),
    ],
    ids=str,
)
def test_a_config_that_would_be_misread_is_refused(assert_refused, llama, changes, named):
    edit_json(llama / "config.json", **changes)
    assert_refused(named, llama)


@pytest.mark.parametrize(
    "name", ["model.layers.0.self_attn.q_proj.bias", "model.layers.1.self_attn.q_norm.weight", "lm_head.bias"]
)
def test_a_weight_that_would_be_dropped_is_refused(assert_refused, llama, name):
    add_tensors(llama / "model.safetensors", {name: np.ones(48, np.float32)})
    assert_refused(name, llama)


def test_stored_tables_are_passed_over(finetune, loss, models, llama, gpt2_copy):
    table = np.ones(4, np.float32)
    add_tensors(llama / "model.safetensors", {"model.layers.0.self_attn.rotary_emb.inv_freq": table})
    assert loss(llama) == LLAMA_LOSS
    masks = {"transformer.h.0.attn.bias": table, "transformer.h.0.attn.masked_bias": table}
    add_tensors(gpt2_copy / "model.safetensors", masks)
    scored = score(finetune, gpt2_copy, models / "gpt2-eval.jsonl")
    assert scored["loss"] == pytest.approx(EXPECTED["gpt2"]["eval"]["loss"], rel=1e-5)


def test_a_head_that_differs_is_not_tied(finetune, train, loss, models, llama, tmp_path):
    edit_json(llama / "config.json", tie_word_embeddings=True)
    assert loss(llama) == LLAMA_LOSS
    assert loss(llama, "--adapter", models / "llama-lora") == LORA_LOSS
    with serving_hub() as hub:
        hub.files = {path.name: path.read_bytes() for path in llama.iterdir()}
        run = train(finetune.with_env(**hub.settings(tmp_path)), "llama", model=MODEL)
    assert_trained_like_pytorch(finetune, run, "llama")
    for output in ("out", "out.gguf"):
        export(finetune, llama, tmp_path / output)
    np.testing.assert_equal(weights_of(tmp_path / "out"), weights_of(llama))
    in_gguf = read_gguf(tmp_path / "out.gguf").tensors["output.weight"]
    np.testing.assert_array_equal(in_gguf, weights_of(llama)["lm_head.weight"])
    for folder in (run.model, tmp_path / "out"):
        assert json.loads((folder / "config.json").read_text())["tie_word_embeddings"] is False


def test_a_head_that_repeats_the_embedding_stays_tied(finetune, train, gpt2_copy):
    add_tensors(gpt2_copy / "model.safetensors", {"lm_head.weight": weights_of(gpt2_copy)["transformer.wte.weight"]})
    run = train(finetune, model=gpt2_copy)
    assert_trained_like_pytorch(finetune, run)
    assert "lm_head.weight" not in weights_of(run.model)


def test_an_original_context_at_the_top_of_the_config_wins(finetune, loss, llama, tmp_path):
    edit_json(llama / "config.json", **OUTER_CONTEXT)
    assert loss(llama) == LLAMA_LOSS
    export(finetune, llama, tmp_path / "out")
    assert json.loads((tmp_path / "out/config.json").read_text())["rope_scaling"] == LLAMA3_SCALING


@pytest.mark.full
@pytest.mark.parametrize(
    "changes",
    [
        {"tie_word_embeddings": True},
        OUTER_CONTEXT,
        {"rope_scaling": {}, "rope_parameters": {"rope_type": "linear", "factor": 2.0, "rope_theta": 7.0}},
        {"rope_scaling": {"type": "linear", "factor": 2.0}, "rope_parameters": {"rope_theta": 7.0}},
    ],
    ids=["own head", "outer context", "empty scaling", "both spellings"],
)
def test_transformers_reads_these_configs_and_our_export_as_we_do(
    finetune, reference, loss, models, llama, tmp_path, changes
):
    edit_json(llama / "config.json", **changes)
    export(finetune, llama, tmp_path / "out")
    for folder in (llama, tmp_path / "out"):
        expected = reference.score(reference.load(folder), read_rows(models / "llama-eval.jsonl"))["loss"]
        assert loss(llama) == pytest.approx(expected, rel=1e-5)


@on("cpu", "1xT4")
def test_the_padding_tokens_embedding_is_not_trained(program, train, llama, tmp_path):
    edit_json(llama / "config.json", pad_token_id=4)
    data = only(write_rows(tmp_path / "rows.jsonl", [{"input_ids": [5, 4, 3, 4, 5, 9]}]))
    changes = {"training": {"steps": 1}, "optimizer": {"weight_decay": 0}}
    run = train(program, "llama", model=llama, data=data, **changes)
    before, after = (weights_of(folder)["model.embed_tokens.weight"] for folder in (llama, run.model))
    assert np.flatnonzero((before != after).any(axis=1)).tolist() == [3, 5]


@pytest.mark.full
@pytest.mark.parametrize(("name", "padding"), [("llama", 3), ("qwen2", 0), ("mistral", 2), ("qwen3", 1), ("gpt2", 3)])
def test_training_with_the_padding_token_among_the_ids_matches_pytorch(
    finetune, train, reference, models, tmp_path, name, padding
):
    model = shutil.copytree(models / name, tmp_path / "model")
    edit_json(model / "config.json", pad_token_id=padding)
    expected = reference.train(reference.load(model), read_rows(models / f"{name}-train.jsonl"), RECIPES["adamw"])
    run = train(finetune, name, model=model)
    for column in ("loss", "grad_norm"):
        assert run.column(column) == pytest.approx(expected[column], rel=TOLERANCE["fp32"])
