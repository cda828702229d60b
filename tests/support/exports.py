"""Runs `finetune export`, makes models to export, and reads GGUF files by the format's specification."""

import dataclasses
import io
import json
import math
import re
import shutil
import struct

import numpy as np

from harness import FIXTURES
from make_tokenizer_fixtures import write_form
from tiny_models import FAMILIES, draw_llama_like, read_safetensors, widen_bf16, write_model, write_safetensors

SCALARS = {4: "I", 5: "i", 6: "f", 7: "?"}
TEXT, LIST = 8, 9
TENSOR_TYPES = {0: "f32", 1: "f16", 6: "q5_0", 7: "q5_1", 8: "q8_0", 12: "q4_k", 13: "q5_k", 14: "q6_k", 30: "bf16"}
Q8_RUN = np.dtype([("scale", "<f2"), ("steps", "i1", 32)])
ALIGNMENT = 32

LLAMA3_TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}<|start_header_id|>{{ m.role }}<|end_header_id|>\n\n{{ m.content | trim }}"
    "<|eot_id|>{% endfor %}{% if add_generation_prompt %}<|start_header_id|>assistant<|end_header_id|>\n\n{% endif %}"
)
NO_SYSTEM_TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}{% if m.role == 'user' %}[INST] {{ m.content }} [/INST]"
    "{% elif m.role == 'assistant' %}{{ m.content }}{{ eos_token }}"
    "{% else %}{{ raise_exception('no system role') }}{% endif %}{% endfor %}"
)
# Rows that q8_0 divides, and more of them than any of the tokenizers has tokens.
QUANTISABLE = dict(vocab_size=560, hidden_size=64, intermediate_size=96, num_attention_heads=4, num_key_value_heads=2)


def export(program, model, output, *flags, status=0):
    """The format follows from the output's suffix."""
    form = "gguf" if str(output).endswith(".gguf") else "hf"
    return program.run("export", "--model", model, "--format", form, "--output", output, *flags, status=status)


def checked_losses(finetune, model, output, rows, *flags):
    printed = export(finetune, model, output, "--check", rows, "--threads", 1, *flags).stdout
    return [float(re.search(rf"^{when}: loss (\S+),", printed, re.MULTILINE)[1]) for when in ("before", "after")]


def edit_json(path, **changes):
    path.write_text(json.dumps((json.loads(path.read_text()) if path.exists() else {}) | changes))


def model_with_tokenizer(folder, family, form, template=None, **options):
    """A tiny model of `family` whose tokenizer has the form of "llama2", "llama3", "qwen2" or "gemma"."""
    shutil.copytree(FIXTURES / "formats/tokenizers" / form, folder)
    edit_json(folder / "tokenizer_config.json", chat_template=template)
    return add_model(folder, family, options)


def add_model(folder, family, options):
    config = FAMILIES[family] | QUANTISABLE | dict(bos_token_id=None, eos_token_id=None) | options
    (folder / "config.json").write_text(json.dumps(config))
    write_safetensors(folder / "model.safetensors", draw_llama_like(config))
    return folder


def model_with_form(folder, form, **options):
    """A tiny Llama with one of make_tokenizer_fixtures.FORMS, and the class that the form's model_type would force."""
    model_type = json.loads((write_form(form, folder) / "config.json").read_text())["model_type"]
    if model_type in ("phi3", "mistral3", "qwen3_5"):
        forced = "Qwen3_5Tokenizer" if model_type == "qwen3_5" else "TokenizersBackend"
        edit_json(folder / "tokenizer_config.json", tokenizer_class=forced)
    return add_model(folder, "llama", options)


def weights_of(folder):
    return read_safetensors(folder / "model.safetensors")


def to_nearest_bf16(values):
    """As fp32, with ties to even."""
    bits = values.view(np.uint32)
    return widen_bf16((bits + 0x7FFF + (bits >> 16 & 1)) >> 16)


def write_bf16_model(folder, config):
    weights = weights_of(write_model(folder, config))
    bits = {name: (values.view(np.uint32) >> 16).astype(np.uint16) for name, values in weights.items()}
    write_safetensors(folder / "model.safetensors", bits)
    return folder


@dataclasses.dataclass
class Gguf:
    metadata: dict
    types: dict
    tensors: dict  # as fp32, with the outermost dimension first


def decode_tensor(data, kind, count):
    if kind == "q8_0":
        runs = np.frombuffer(data, Q8_RUN, count // 32)
        return runs["scale"].astype(np.float32)[:, None] * runs["steps"]
    if kind == "bf16":
        return widen_bf16(np.frombuffer(data, "<u2", count))
    return np.frombuffer(data, {"f32": "<f4", "f16": "<f2"}[kind], count).astype(np.float32)


def read_gguf(path, decode=True):
    """Of the quantised types, it can decode only q8_0."""
    stream = io.BytesIO(path.read_bytes())

    def take(code):
        return struct.unpack(f"<{code}", stream.read(struct.calcsize(code)))[0]

    def value(kind):
        if kind == LIST:
            kind = take("I")
            return [value(kind) for _ in range(take("Q"))]
        return stream.read(take("Q")).decode() if kind == TEXT else take(SCALARS[kind])

    assert (take("4s"), take("I")) == (b"GGUF", 3)
    tensor_count, entries = take("Q"), take("Q")
    file = Gguf({value(TEXT): value(take("I")) for _ in range(entries)}, {}, {})
    assert len(file.metadata) == entries
    listed = [
        (value(TEXT), [take("Q") for _ in range(take("I"))], TENSOR_TYPES[take("I")], take("Q"))
        for _ in range(tensor_count)
    ]
    stream.read(-stream.tell() % ALIGNMENT)
    data = memoryview(stream.read())
    for name, dimensions, kind, offset in listed:
        assert offset % ALIGNMENT == 0
        file.types[name] = kind
        if decode:
            file.tensors[name] = decode_tensor(data[offset:], kind, math.prod(dimensions)).reshape(dimensions[::-1])
    return file
