"""Each family's published chat templates, from the installed TRL package, with a tokenizer of that family's form."""

import importlib.util
import itertools
import json
import pathlib

import pytest

from data_reading import DataReader, chat
from exports import export, model_with_form, read_gguf
from make_tokenizer_fixtures import write_form

pytestmark = pytest.mark.full

# The tokenizer's form and the token that ends a turn, by the name of the template.
FAMILIES = {
    "gemma": ("Gemma 2", "<end_of_turn>"),
    "gemma3": ("Gemma 3", "<end_of_turn>"),
    "gemma4": ("Gemma 4", "<turn|>"),
    "phi3": ("Phi-3", "<|end|>"),
    "phi3_5": ("Phi-3", "<|end|>"),
    "phi4": ("Phi-4", "<|im_end|>"),
    "phi4_mini": ("Phi-4-mini", "<|end|>"),
    "lfm2": ("Qwen2", "<|im_end|>"),
    "qwen2_5_vl": ("Qwen2", "<|im_end|>"),
    "qwen3_vl": ("Qwen2", "<|im_end|>"),
    "qwen3_5_nothink": ("Qwen3.5", "<|im_end|>"),
}
ANSWERS = ["It is Paris.\n\n  Or  is it?", "The keeper's 12"]
CHAT = chat("What is the capital? ", ANSWERS[0], "Who?\n", ANSWERS[1])


@pytest.mark.parametrize("name", FAMILIES)
def test_the_ids_are_transformers_and_a_turn_is_trained_up_to_its_stop_token(finetune, train, tmp_path, name):
    from transformers import AutoTokenizer

    form, end = FAMILIES[name]
    template = (
        pathlib.Path(importlib.util.find_spec("trl").origin).parent / f"chat_templates/{name}.jinja"
    ).read_text()
    read = DataReader(finetune, train, tmp_path)
    read.model = model_with_form(tmp_path / "family", form, max_position_embeddings=1024)
    (read.model / "chat_template.jinja").write_text(template)
    tokenizer = AutoTokenizer.from_pretrained(write_form(form, tmp_path / "form"))

    def ids_of(messages, **options):
        return tokenizer.apply_chat_template(messages, chat_template=template, return_dict=False, **options)

    rows = read.rows(CHAT, sequence_length=1024).rows
    assert rows[-1]["input_ids"] == ids_of(CHAT["messages"])
    turns = []
    for row in rows:
        for trained, run in itertools.groupby(enumerate(row["labels"]), lambda pair: pair[1] != -100):
            places = [place for place, _ in run]
            if trained:
                turns.append((row["input_ids"][: places[0]], row["input_ids"][places[0] : places[-1] + 1]))
    for at, answer, (prompt, turn) in zip((1, 3), ANSWERS, turns, strict=True):
        assert prompt == ids_of(CHAT["messages"][:at], add_generation_prompt=True)
        assert tokenizer.decode(turn) == answer + end

    export(finetune, read.model, tmp_path / "out")
    stop = tokenizer.convert_tokens_to_ids(end)
    assert stop in json.loads((tmp_path / "out/generation_config.json").read_text())["eos_token_id"]
    export(finetune, read.model, tmp_path / "out.gguf")
    metadata = read_gguf(tmp_path / "out.gguf").metadata
    assert stop in (metadata.get(f"tokenizer.ggml.{role}_token_id") for role in ("eos", "eot"))
    modelfile = (tmp_path / "Modelfile").read_text()
    assert "TEMPLATE" in modelfile and f'PARAMETER stop "{end}"' in modelfile and "<bos>" not in modelfile
