"""`finetune export --format hf`, and what both formats do with the place they write to."""

import fcntl
import json
import math
import shutil

import numpy as np
import pytest

import tiny_llamas
import tiny_models
from exports import edit_json, export, read_gguf, weights_of
from recipes import PROMPT
from runs import assert_logits_close, generate
from tiny_adapters import ADAPTERS, WEIGHTS, write_adapter
from tiny_models import read_safetensors, write_safetensors

MERGED = ["llama-lora", "llama-sparse-lora", "qwen2-lora", "qwen3-lora", "gpt2-lora", "ctrl-lora"]
OUTPUTS = ["out", "out.gguf"]


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def assert_merged(output, base, adapter):
    config = json.loads((adapter / "adapter_config.json").read_text())
    factors, merged, original = read_safetensors(adapter / WEIGHTS), weights_of(output), weights_of(base)
    assert merged.keys() == original.keys()
    for name, weight in original.items():
        a, b = (factors.pop(f"base_model.model.{name}".replace(".weight", f".lora_{x}.weight"), None) for x in "AB")
        if a is None:
            np.testing.assert_array_equal(merged[name], weight, err_msg=name)
        else:
            change = config["lora_alpha"] / config["r"] * b @ a
            expected = weight + (change.T if config["fan_in_fan_out"] else change)
            np.testing.assert_allclose(merged[name], expected, atol=1e-6, err_msg=name)
    assert not factors


@pytest.mark.parametrize("adapter", MERGED)
def test_merging_adds_the_scaled_product(finetune, models, tmp_path, adapter):
    base = models / ADAPTERS[adapter][0]
    export(finetune, base, tmp_path / "out", "--adapter", models / adapter)
    assert_merged(tmp_path / "out", base, models / adapter)
    assert [path.name for path in tmp_path.iterdir()] == ["out"]


@pytest.mark.parametrize(
    ("config", "target"),
    [
        (tiny_models.CONFIGS["gpt2"] | dict(n_layer=1, n_inner=50_000), "c_proj"),
        (tiny_llamas.FAMILIES["llama"] | dict(num_hidden_layers=1, head_dim=4000), "q_proj"),
    ],
)
def test_matrices_that_take_several_pieces(finetune, tmp_path, config, target):
    base = tiny_models.write_model(tmp_path / "base", config)
    write_adapter(tmp_path / "adapter", base, dict(rank=2, alpha=3, targets=[target]))
    export(finetune, base, tmp_path / "out", "--adapter", tmp_path / "adapter")
    assert_merged(tmp_path / "out", base, tmp_path / "adapter")

    export(finetune, base, tmp_path / "out.gguf", "--adapter", tmp_path / "adapter")
    tensors, merged = read_gguf(tmp_path / "out.gguf").tensors, weights_of(tmp_path / "out")
    if target == "c_proj":
        actual, expected = tensors["blk.0.ffn_down.weight"], merged["transformer.h.0.mlp.c_proj.weight"].T
    else:
        actual = tensors["blk.0.attn_q.weight"][1::2].reshape(6, 2000, 48)
        expected = merged["model.layers.0.self_attn.q_proj.weight"].reshape(6, 4000, 48)[:, 2000:]
    np.testing.assert_allclose(actual, expected, atol=1e-6)


@pytest.mark.full
@pytest.mark.parametrize("adapter", MERGED)
def test_merged_logits_equal_pefts(finetune, reference, peft_reference, models, tmp_path, adapter):
    base, ids = models / ADAPTERS[adapter][0], [5, 17, 3, 99, 41, 8]
    export(finetune, base, tmp_path / "out", "--adapter", models / adapter)
    expected = reference.next_logits(peft_reference.load(base, models / adapter), ids).numpy()
    assert_logits_close(reference.next_logits(reference.load(tmp_path / "out"), ids), expected, 1e-5)


def test_a_trained_adapter_merges_into_the_model_it_was(finetune, train, models, tmp_path):
    run = train(finetune, "qwen2", lora={"rank": 2})
    export(finetune, models / "qwen2", tmp_path / "out", "--adapter", run.adapter)
    expected = generate(finetune, models / "qwen2", "--adapter", run.adapter, prompt=PROMPT)["logits"][0]
    assert_logits_close(generate(finetune, tmp_path / "out")["logits"][0], expected, 1e-4)


@pytest.mark.parametrize("spelling", ["f16", "fp16", "float16"])
def test_dtype_is_the_flags_or_else_the_models(finetune, models, tmp_path, spelling):
    export(finetune, models / "llama", tmp_path / "half", "--dtype", spelling)
    export(finetune, tmp_path / "half", tmp_path / "again")
    assert contents(tmp_path / "half") == contents(tmp_path / "again")
    assert json.loads((tmp_path / "half/config.json").read_text())["torch_dtype"] == "float16"
    half = weights_of(tmp_path / "half")
    for name, weight in weights_of(models / "llama").items():
        below, above = (np.nextafter(half[name], np.float16(end)) for end in (-np.inf, np.inf))
        assert half[name].dtype == np.float16 and ((below < weight) & (weight < above)).all()


def test_tokenizer_files_are_copied_byte_for_byte(finetune, models, tmp_path):
    base = shutil.copytree(models / "llama", tmp_path / "base")
    (base / "chat_template.jinja").write_bytes(b"{{ messages }} \r\n\n")
    edit_json(base / "tokenizer_config.json", chat_template="{{ messages }} \r\n\n")
    (base / "generation_config.json").write_text('{ "eos_token_id":[300,302] }')
    export(finetune, base, tmp_path / "out", "--adapter", models / "llama-lora")
    for name in ("tokenizer.json", "tokenizer_config.json", "chat_template.jinja", "generation_config.json"):
        assert (tmp_path / "out" / name).read_bytes() == (base / name).read_bytes()


@pytest.mark.parametrize("holder", ["chat_template.jinja", "tokenizer_config.json"])
def test_the_adapters_tokenizer_and_template_win(finetune, models, tmp_path, holder):
    base, adapter = (shutil.copytree(models / name, tmp_path / name) for name in ("llama", "llama-lora"))
    (base / "chat_template.jinja").write_text("the base's")
    for name in ("tokenizer.json", "tokenizer_config.json"):
        (adapter / name).write_text((base / name).read_text() + "\n")
    (adapter / "generation_config.json").write_text('{"eos_token_id": [300, 301, 302]}')
    if holder == "chat_template.jinja":
        (adapter / holder).write_text(tiny_llamas.CHAT_TEMPLATE)
    for output in OUTPUTS:
        export(finetune, base, tmp_path / output, "--adapter", adapter)
    copied = {name: data for name, data in contents(tmp_path / "out").items() if name.stem not in ("config", "model")}
    assert copied == {name: data for name, data in contents(adapter).items() if not name.stem.startswith("adapter")}
    metadata = read_gguf(tmp_path / "out.gguf").metadata
    assert metadata["tokenizer.chat_template"] == tiny_llamas.CHAT_TEMPLATE
    assert metadata["tokenizer.ggml.eom_token_id"] == 301


@pytest.mark.parametrize(
    ("output", "dtype", "advice"), [("out", "q8_0", "gguf"), ("out.gguf", "q4_0", "llama-quantize")]
)
def test_a_dtype_that_the_format_lacks_is_refused(finetune, models, tmp_path, output, dtype, advice):
    assert advice in export(finetune, models / "gpt2", tmp_path / output, "--dtype", dtype, status=2).stderr


@pytest.mark.parametrize("output", OUTPUTS)
@pytest.mark.parametrize(("value", "status"), [(1e6, 1), (np.nan, 2)])
def test_a_failed_export_leaves_nothing(finetune, gpt2_copy, tmp_path, output, value, status):
    weights = {name: weight.copy() for name, weight in weights_of(gpt2_copy).items()}
    weights["transformer.h.2.mlp.c_proj.weight"][3, 4] = value
    write_safetensors(gpt2_copy / "model.safetensors", weights)
    result = export(finetune, gpt2_copy, tmp_path / "new" / output, "--dtype", "f16", status=status)
    assert "2.mlp.c_proj.weight" in result.stderr or "2.ffn_down.weight" in result.stderr
    assert not list((tmp_path / "new").iterdir())


def test_nothing_is_overwritten(finetune, models, gpt2_copy, tmp_path):
    adapter = shutil.copytree(models / "gpt2-lora", tmp_path / "adapter")
    (tmp_path / "link").symlink_to(gpt2_copy)
    (tmp_path / "theirs.partial").mkdir()
    for name in ("old.gguf", "theirs.partial/notes.txt", "Modelfile", "new.gguf.Modelfile"):
        (tmp_path / name).write_text("somebody's")
    before = contents(tmp_path)
    for output in (gpt2_copy, adapter, "link", ".", "old.gguf", "new.gguf", "theirs", "Modelfile", "Modelfile/below"):
        result = export(finetune, gpt2_copy, tmp_path / output, "--adapter", adapter, status=2)
        assert "choose another --output" in result.stderr
    assert contents(tmp_path) == before


def test_an_empty_folder_is_filled(finetune, models, tmp_path):
    (tmp_path / "out").mkdir()
    export(finetune, models / "gpt2", f"{tmp_path}/out/")
    np.testing.assert_equal(weights_of(tmp_path / "out"), weights_of(models / "gpt2"))


def test_an_interrupted_export_is_cleared_and_a_live_one_is_not(finetune, models, tmp_path):
    (tmp_path / "out.partial/drafts/out").mkdir(parents=True)
    (tmp_path / "out.partial/drafts/out/left-over").touch()
    with open(tmp_path / "out.partial/.finetune-export", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        assert "another export" in export(finetune, models / "gpt2", tmp_path / "out", status=2).stderr
        assert list(tmp_path.rglob("left-over"))
    export(finetune, models / "gpt2", tmp_path / "out")
    assert [path.name for path in tmp_path.iterdir()] == ["out"] and not list(tmp_path.rglob("left-over"))


@pytest.mark.parametrize("output", OUTPUTS)
def test_too_little_disk_is_reported_first(finetune, tmp_path, output):
    config = tiny_models.CONFIGS["gpt2"] | dict(n_layer=1, n_embd=7, n_head=1, n_inner=11)
    base = tiny_models.write_model(tmp_path / "base", config)
    # A sparse file of fp16 zeros that would take twice the free space as fp32.
    width = math.isqrt(shutil.disk_usage(tmp_path).free // 8)
    header, end = {}, 0
    for name, weight in weights_of(base).items():
        shape = [{7: width, 21: 3 * width}.get(extent, extent) for extent in weight.shape]
        header[name] = {"dtype": "F16", "shape": shape, "data_offsets": [end, end := end + 2 * math.prod(shape)]}
    text = json.dumps(header).encode()
    with open(base / "model.safetensors", "wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        file.truncate(file.tell() + end)
    edit_json(base / "config.json", n_embd=width)
    try:
        assert "of disk" in export(finetune, base, tmp_path / output, "--dtype", "f32", status=3).stderr
    finally:
        shutil.rmtree(base)
    assert not list(tmp_path.iterdir())
