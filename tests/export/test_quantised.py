"""The k-quants against llama.cpp's llama-quantize, and `export --check`."""

import numpy as np
import pytest

from exports import checked_losses, export, model_with_tokenizer, read_gguf, weights_of, write_bf16_model
from llama_cpp import llama_cpp, llama_quantize
from runs import score
from tiny_adapters import write_adapter
from tiny_llamas import FAMILIES
from tiny_models import write_rows, write_safetensors

# Rows of whole k-quant blocks, but for those of the down projections, which are whole blocks of 32.
WIDE = dict(hidden_size=256, intermediate_size=96, num_hidden_layers=3)
# In every tiny vocabulary these are whole characters, which llama.cpp's server insists on.
IDS = [33 + (7 * at * at + 3) % 60 for at in range(24)]
ROWS = [{"input_ids": IDS, "labels": [-100, *IDS[1:]]}]


@pytest.fixture
def rows(tmp_path):
    write_rows(tmp_path / "rows.jsonl", ROWS)
    return tmp_path / "rows.jsonl"


@pytest.mark.full
@pytest.mark.parametrize(
    ("mix", "options"),
    [
        ("q4_k_m", dict(tie_word_embeddings=True)),
        ("q4_k_m", dict(num_hidden_layers=9, intermediate_size=256)),
        ("Q5_K_M", {}),
        ("q6_k", dict(intermediate_size=40)),
    ],
)
def test_the_types_are_llama_quantizes_and_the_errors_are_no_larger(finetune, tmp_path, mix, options):
    model = model_with_tokenizer(tmp_path / "model", "llama", "llama3", **WIDE | options)
    export(finetune, model, tmp_path / "f32.gguf")
    export(finetune, model, tmp_path / "ours.gguf", "--dtype", mix)
    files = [tmp_path / "ours.gguf", llama_quantize(tmp_path / "f32.gguf", tmp_path / "theirs.gguf", mix)]
    ours, theirs = (read_gguf(file, decode=False) for file in files)
    assert ours.types == theirs.types
    assert ours.metadata["general.file_type"] == theirs.metadata["general.file_type"]
    expanded = [read_gguf(llama_quantize(file, file.with_suffix(".f32"), "f32")).tensors for file in files]
    for name, exact in read_gguf(tmp_path / "f32.gguf").tensors.items():
        own, reference = (np.linalg.norm(tensors[name] - exact) for tensors in expanded)
        if ours.types[name].endswith("_k"):
            # The search is the same, so only near ties go another way.
            assert np.mean(expanded[0][name] == expanded[1][name]) > 0.95 and own <= 1.005 * reference, name
        else:
            # Stochastic rounding has twice the variance of rounding to nearest.
            assert own <= reference * (1.5 if ours.types[name] == "f16" else 1), name


@pytest.mark.full
def test_zeros_tiny_weights_and_weights_of_one_sign_are_quantised(finetune, tmp_path):
    model = model_with_tokenizer(tmp_path / "model", "qwen2", "qwen2", **WIDE)
    weights = {name: values.copy() for name, values in weights_of(model).items()}
    for matrix in (values for values in weights.values() if values.ndim == 2):
        matrix[:6] = [
            0 * matrix[0],
            1e-30 * matrix[1],
            abs(matrix[2]) + 1,
            -abs(matrix[3]) - 1,
            0 * matrix[4] - 2,
            1e3 * matrix[5],
        ]
    write_safetensors(model / "model.safetensors", weights)
    export(finetune, model, tmp_path / "f32.gguf")
    export(finetune, model, tmp_path / "out.gguf", "--dtype", "q4_k_m")
    expanded = read_gguf(llama_quantize(tmp_path / "out.gguf", tmp_path / "expanded.gguf", "f32")).tensors
    for name, exact in read_gguf(tmp_path / "f32.gguf").tensors.items():
        assert (np.abs(expanded[name] - exact) <= np.abs(exact).max(-1, keepdims=True) / 7 + 1e-20).all(), name


@pytest.mark.full
@pytest.mark.parametrize("mix", ["q4_k_m", "q5_k_m"])
def test_the_check_gives_llama_cpps_loss_on_the_files_weights(finetune, tmp_path, rows, mix):
    model = model_with_tokenizer(tmp_path / "model", "llama", "llama3", **WIDE, tie_word_embeddings=True)
    write_adapter(tmp_path / "adapter", model, dict(rank=3, alpha=5, targets=["q_proj", "down_proj", "lm_head"]))
    flags = ["--adapter", tmp_path / "adapter"]
    before, after = checked_losses(finetune, model, tmp_path / "out.gguf", rows, "--dtype", mix, *flags)
    assert before == pytest.approx(score(finetune, model, rows, *flags)["loss"], abs=1e-4)
    with llama_cpp(llama_quantize(tmp_path / "out.gguf", tmp_path / "expanded.gguf", "f32")) as server:
        assert after == pytest.approx(server.loss(ROWS), abs=2e-4)
    assert abs(after - before) > 1e-3


@pytest.mark.parametrize("name", ["gpt2", "llama-biases"])
def test_a_file_that_loses_nothing_is_checked_as_equal(finetune, models, tmp_path, name):
    write_rows(tmp_path / "rows.jsonl", [{"input_ids": IDS[:8], "labels": [-100, *IDS[1:8]]}])
    before, after = checked_losses(finetune, models / name, tmp_path / "out.gguf", tmp_path / "rows.jsonl")
    assert after == before > 0


def test_a_16_bit_file_and_folder_are_checked_alike(finetune, tmp_path, rows):
    model = write_bf16_model(tmp_path / "model", FAMILIES["llama"])
    write_adapter(tmp_path / "adapter", model, dict(rank=3, alpha=5, targets=["q_proj", "down_proj"]))
    file, folder = (
        checked_losses(finetune, model, tmp_path / output, rows, "--adapter", tmp_path / "adapter")
        for output in ("out.gguf", "out")
    )
    assert file == folder and folder[0] != folder[1]
    assert folder[1] == pytest.approx(score(finetune, tmp_path / "out", rows)["loss"], abs=1e-4)


def test_rows_that_are_not_whole_blocks_take_a_larger_type(finetune, tmp_path):
    model = model_with_tokenizer(tmp_path / "model", "llama", "llama3", num_hidden_layers=3, intermediate_size=40)
    log = export(finetune, model, tmp_path / "out.gguf", "--dtype", "q4_k_m").stderr
    assert "256 weights, so f16 is used for 3 tensors and q5_0 for 18 tensors and q8_0 for 2 tensors" in log


def test_a_fault_in_the_check_is_found_before_the_export(finetune, models, tmp_path):
    output = tmp_path / "out.gguf"
    assert (
        "absent.jsonl"
        in export(finetune, models / "llama", output, "--check", tmp_path / "absent.jsonl", status=2).stderr
    )
    assert (
        "requires --check" in export(finetune, models / "llama", output, "--chat-template", "alpaca", status=2).stderr
    )
    assert not output.exists()
