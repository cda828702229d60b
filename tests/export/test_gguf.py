"""What `finetune export --format gguf` writes, read back without llama.cpp."""

import json
import shutil

import numpy as np
import pytest

import tiny_llamas
import tiny_models
from exports import (
    LLAMA3_TEMPLATE,
    NO_SYSTEM_TEMPLATE,
    edit_json,
    export,
    model_with_form,
    model_with_tokenizer,
    read_gguf,
    weights_of,
)

NORMAL, UNKNOWN, CONTROL, USER_DEFINED, UNUSED, BYTE = range(1, 7)


@pytest.fixture
def exported(finetune, tmp_path):
    """Exports a model and gives the file, with the program's `log` and the `modelfile` as attributes."""

    def run(model, *flags):
        log = export(finetune, model, tmp_path / "out.gguf", *flags).stderr
        file = read_gguf(tmp_path / "out.gguf")
        file.log, file.modelfile = log, (tmp_path / "Modelfile").read_text()
        file.tokenizer = {key.removeprefix("tokenizer.ggml."): value for key, value in file.metadata.items()}
        return file

    return run


def test_gpt2s_matrices_are_transposed(exported, models):
    file, weights = exported(models / "gpt2"), weights_of(models / "gpt2")
    assert len(file.tensors) == len(weights) and set(file.types.values()) == {"f32"}
    np.testing.assert_array_equal(
        file.tensors["blk.1.attn_qkv.weight"], weights["transformer.h.1.attn.c_attn.weight"].T
    )
    np.testing.assert_array_equal(file.tensors["blk.1.attn_qkv.bias"], weights["transformer.h.1.attn.c_attn.bias"])
    np.testing.assert_array_equal(file.tensors["position_embd.weight"], weights["transformer.wpe.weight"])
    assert (file.tokenizer["tokens"], file.tokenizer["merges"]) == tiny_models.gpt2_tokenizer()
    assert (file.tokenizer["pre"], file.tokenizer["eos_token_id"]) == ("gpt-2", tiny_models.GPT2_END)
    assert file.modelfile == 'FROM ./out.gguf\nPARAMETER stop "<|endoftext|>"\n'
    assert "warning" not in file.log


def test_llamas_heads_are_interleaved_and_its_scaling_is_a_tensor(exported, models):
    file, weights = exported(models / "llama-biases"), weights_of(models / "llama-biases")
    for letter, order in (("q", [0, 4, 1, 5, 2, 6, 3, 7]), ("k", [0, 4, 1, 5, 2, 6, 3, 7]), ("v", range(8))):
        for kind in ("weight", "bias"):
            stored = weights[f"model.layers.2.self_attn.{letter}_proj.{kind}"]
            rows = [head + row for head in range(0, len(stored), 8) for row in order]
            np.testing.assert_array_equal(file.tensors[f"blk.2.attn_{letter}.{kind}"], stored[rows])
    fastest, between, *slowest = file.tensors["rope_freqs.weight"]
    assert fastest == 1 < between < 8 and slowest == [8, 8]


def test_qwen_keeps_its_order_and_pads_its_vocabulary(exported, models):
    file = exported(models / "qwen2")
    stored = weights_of(models / "qwen2")["model.layers.0.self_attn.q_proj.weight"]
    np.testing.assert_array_equal(file.tensors["blk.0.attn_q.weight"], stored)
    assert "output.weight" not in file.tensors
    assert file.tokenizer["token_type"] == [NORMAL] * 300 + [CONTROL] * 3 + [UNUSED] * 8
    assert len(set(file.tokenizer["tokens"])) == 311


# A 16-bit weight goes to either of its neighbours, and a q8_0 one to the nearer.
@pytest.mark.parametrize(("dtype", "error"), [("f16", 2**-10), ("bf16", 2**-7), ("q8_0", 1 / 254 + 2**-11)])
def test_matrices_take_the_dtype_and_vectors_stay_f32(exported, tmp_path, dtype, error):
    model = model_with_tokenizer(tmp_path / "model", "qwen2", "qwen2")
    file = exported(model, "--dtype", dtype)
    assert all(file.types[name] == (dtype if values.ndim == 2 else "f32") for name, values in file.tensors.items())
    stored = weights_of(model)["model.layers.1.mlp.down_proj.weight"].reshape(-1, 32)
    difference = file.tensors["blk.1.ffn_down.weight"].reshape(-1, 32) - stored
    assert (np.abs(difference) <= error * np.abs(stored).max(1, keepdims=True)).all()


def test_the_default_dtype_is_the_models(finetune, exported, models, tmp_path):
    export(finetune, models / "llama", tmp_path / "model", "--dtype", "bfloat16")
    assert set(exported(tmp_path / "model").types.values()) == {"bf16", "f32"}


def test_rows_that_q8_0_does_not_divide_fall_back_to_f16(exported, models):
    file = exported(models / "gpt2-head80", "--dtype", "q8_0")
    types = [file.types[f"{name}.weight"] for name in ("blk.0.ffn_up", "blk.0.ffn_down", "position_embd")]
    assert types == ["q8_0", "f16", "f32"] and "f16 is used for 2 tensors" in file.log


def test_the_template_and_stop_tokens_are_not_lost(exported, tmp_path):
    model = model_with_tokenizer(tmp_path / "model", "llama", "llama3", LLAMA3_TEMPLATE)
    # As in a base model, nothing but the template says that <|eot_id|> ends a turn.
    edit_json(model / "tokenizer_config.json", eos_token="<|end_of_text|>")
    edit_json(model / "generation_config.json", eos_token_id=[522, 523])
    file = exported(model)
    assert file.metadata["tokenizer.chat_template"] == LLAMA3_TEMPLATE
    stops = [file.tokenizer["tokens"][file.tokenizer[f"{role}_token_id"]] for role in ("eos", "eot", "eom")]
    assert stops == ["<|end_of_text|>", "<|eot_id|>", "<|reserved_special_token_0|>"]
    assert file.modelfile.endswith("".join(f'PARAMETER stop "{stop}"\n' for stop in stops))
    assert (file.tokenizer["pre"], file.tokenizer["bos_token_id"]) == ("llama-bpe", 521)
    assert file.tokenizer["add_bos_token"] and "<|begin_of_text|>" not in file.modelfile
    assert "warning" not in file.log


def test_the_modelfile_restates_the_template(exported, models):
    assert exported(models / "llama").modelfile == (
        'FROM ./out.gguf\nTEMPLATE """'
        "{{ if .System }}<|im_start|>system\n{{ .System }}<|im_end|>\n<|im_start|>user\n"
        "{{ else }}<|im_start|>user\n{{ end }}"
        "{{ range $i, $_ := .Messages }}{{ $last := eq (len (slice $.Messages $i)) 1 }}"
        '{{ if eq .Role "user" }}{{ .Content }}'
        "{{ if $last }}<|im_end|>\n<|im_start|>assistant\n{{ else }}<|im_end|>\n<|im_start|>assistant\n{{ end }}"
        '{{ else if eq .Role "assistant" }}{{ .Content }}{{ if not $last }}<|im_end|>\n<|im_start|>user\n{{ end }}'
        '{{ end }}{{ end }}"""\n'
        'PARAMETER stop "<|endoftext|>"\nPARAMETER stop "<|im_end|>"\n'
    )


@pytest.mark.parametrize(
    "template", ["{% for m in messages %}{{ loop.index }} {{ m.content }}{% endfor %}", "{% odd %}"]
)
def test_a_template_that_ollama_cannot_have_is_still_in_the_file(exported, gpt2_copy, template):
    (gpt2_copy / "chat_template.jinja").write_text(template)
    file = exported(gpt2_copy)
    assert file.metadata["tokenizer.chat_template"] == template
    assert "TEMPLATE" not in file.modelfile and "TEMPLATE" in file.log


def test_a_second_modelfile_takes_its_files_name(finetune, exported, models, tmp_path):
    first = exported(models / "gpt2").modelfile
    export(finetune, models / "gpt2", tmp_path / "my model.gguf")
    assert (tmp_path / "Modelfile").read_text() == first
    assert (tmp_path / "my model.gguf.Modelfile").read_text().startswith('FROM "./my model.gguf"\n')


def test_sentencepiece_scores_follow_the_merges(exported, tmp_path):
    model = model_with_tokenizer(tmp_path / "model", "mistral", "llama2", NO_SYSTEM_TEMPLATE)
    file = exported(model)
    tokenizer = file.tokenizer
    assert tokenizer["model"] == "llama" and tokenizer["add_space_prefix"] and tokenizer["add_bos_token"]
    assert tokenizer["token_type"][:260] == [UNKNOWN, CONTROL, CONTROL] + [BYTE] * 256 + [NORMAL]
    merges = json.loads((model / "tokenizer.json").read_text())["model"]["merges"]
    made = dict.fromkeys("".join(merge).replace(" ", "") for merge in merges)
    scores = [tokenizer["scores"][tokenizer["tokens"].index(token)] for token in made]
    assert (np.diff(scores) < 0).all()
    assert "{{ if .System }}[INST] {{ .System }}\n\n{{ else }}[INST] {{ end }}" in file.modelfile


def test_added_tokens_that_are_not_special_stay_visible(exported, tmp_path):
    tokenizer = exported(model_with_tokenizer(tmp_path / "model", "qwen3", "qwen2")).tokenizer
    kinds = dict(zip(tokenizer["tokens"], tokenizer["token_type"], strict=True))
    assert (kinds["<think>"], kinds["<|im_end|>"], tokenizer["pre"]) == (USER_DEFINED, CONTROL, "qwen2")
    assert not tokenizer["add_bos_token"]


def test_gemma_4s_reasoning_tags_stay_visible_and_its_start_token_is_not_doubled(exported, tmp_path):
    file = exported(model_with_form(tmp_path / "model", "Gemma 4"))
    kinds = dict(zip(file.tokenizer["tokens"], file.tokenizer["token_type"], strict=True))
    assert (kinds["<|channel>"], kinds["<|turn>"]) == (USER_DEFINED, CONTROL)
    assert file.tokenizer["add_bos_token"] and "{{ else }}<|turn>user" in file.modelfile


def test_token_ids_may_lie_under_text_config(exported, tmp_path):
    model = model_with_tokenizer(
        tmp_path / "model", "llama", "llama3", text_config=dict(bos_token_id=3, eos_token_id=[7])
    )
    edit_json(model / "tokenizer_config.json", bos_token=None, eos_token=None)
    edit_json(model / "tokenizer.json", post_processor=None)
    tokenizer = exported(model).tokenizer
    assert (tokenizer["bos_token_id"], tokenizer["eos_token_id"]) == (3, 7)


def test_a_sliding_window_limits_the_context(exported, models):
    file = exported(models / "mistral")
    assert file.metadata["llama.context_length"] == 7 and "sliding window" in file.log


@pytest.mark.parametrize(
    ("name", "changes", "words"),
    [
        ("ctrl", {}, "CTRL has no GGUF architecture"),
        ("gpt2", {"activation_function": "relu"}, "relu"),
        ("qwen3-tied-biases", {}, "attention_bias"),
        ("qwen2", {"head_dim": 16}, "head_dim"),
        ("qwen2", {"rope_scaling": tiny_llamas.LLAMA3_SCALING}, "llama3"),
        ("llama", {"vocab_size": 200}, "the model only 200"),
    ],
)
def test_a_model_that_llama_cpp_cannot_run_is_refused(finetune, models, tmp_path, name, changes, words):
    model = shutil.copytree(models / name, tmp_path / "model")
    edit_json(model / "config.json", **changes)
    assert words in export(finetune, model, tmp_path / "out.gguf", status=2).stderr
    assert list(tmp_path.iterdir()) == [model]


def test_a_split_that_llama_cpp_lacks_is_refused(finetune, tmp_path):
    model = model_with_tokenizer(tmp_path / "model", "llama", "llama3")
    tokenizer = json.loads((model / "tokenizer.json").read_text())
    tokenizer["pre_tokenizer"]["pretokenizers"].insert(0, {"type": "Digits", "individual_digits": True})
    (model / "tokenizer.json").write_text(json.dumps(tokenizer))
    assert "no known name in llama.cpp" in export(finetune, model, tmp_path / "out.gguf", status=2).stderr
