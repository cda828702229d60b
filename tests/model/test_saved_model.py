"""A saved model or adapter is used as it was trained: on that base, with that template, and stopping where it learned
to. The chats here are model-written."""

import json
import shutil

import numpy as np
import pytest

from exports import edit_json, export, read_gguf, weights_of
from harness import FIXTURES, case
from hub_server import COMMIT, MODEL, serving_hub
from recipes import GREEDY_TOKENS, LORA_RECIPE
from runs import EXPECTED, TOLERANCE, assert_logits_close, generate, only, score
from tiny_llamas import CHAT_TEMPLATE, END, FAMILIES, TURN_END, chat_ids, in_transformers_5_form
from tiny_models import read_rows, write_model, write_rows

CHAT = {"messages": [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Yes?"}]}
SHORT_TEMPLATE = (
    "{% for m in messages %}{{ m.content }}{{ '<|im_end|>' if m.role == 'assistant' else ':' }}{% endfor %}"
)
ONE_STEP = {"steps": 1}


def read_json(path):
    return json.loads(path.read_text())


def last_checkpoint(run):
    return max((run.output / "checkpoints").glob("step-*"))


def templates_in(folder):
    found = [path.read_text() for path in folder.rglob("*.jinja")]
    held = (read_json(path).get("chat_template") for path in folder.glob("*.json"))
    return found + [text for text in held if text]


@pytest.fixture
def chats(tmp_path):
    return write_rows(tmp_path / "chats.jsonl", [CHAT])


@pytest.fixture
def llama_copy(models, tmp_path):
    return shutil.copytree(models / "llama", tmp_path / "llama-copy")


@pytest.mark.parametrize(
    "program, name, precision",
    [case("cpu", "llama", "fp32"), case("cpu", "mistral", "fp32"), case("1xT4", "mistral", "fp16")],
    indirect=["program"],
)
def test_base_nf4_gives_pefts_numbers_on_a_quantised_model(program, models, name, precision):
    flags = ["--adapter", models / f"{name}-qlora", "--base", "nf4", "--precision", precision]
    expected = EXPECTED[f"{name}-qlora"]
    scored = score(program, models / name, models / f"{name}-eval.jsonl", *flags)
    assert scored["loss"] == pytest.approx(expected["eval"]["loss"], rel=TOLERANCE[precision])
    written = generate(program, models / name, *flags, "--ignore-eos", tokens=GREEDY_TOKENS)
    assert written["token_ids"] == expected["greedy"]["token_ids"]


@pytest.mark.parametrize("name", ["mistral", "gpt2", "ctrl"])
def test_a_qlora_adapter_meets_the_base_that_it_was_trained_on(finetune, train, models, tmp_path, name):
    base, rows = models / name, models / f"{name}-eval.jsonl"
    run = train(finetune, name, lora={"rank": 3, "base": "nf4"})
    reported = pytest.approx(run.summary["eval_loss"], rel=1e-5)
    # Only PEFT's two files travel.
    moved = tmp_path / "moved"
    moved.mkdir()
    for path in run.adapter.glob("adapter_*"):
        shutil.copy(path, moved)
    for adapter in (moved, last_checkpoint(run)):
        assert score(finetune, base, rows, "--adapter", adapter)["loss"] == reported
    export(finetune, base, tmp_path / "merged", "--adapter", moved)
    assert score(finetune, tmp_path / "merged", rows)["loss"] == reported
    expected = generate(finetune, tmp_path / "merged")["logits"][0]
    assert_logits_close(generate(finetune, base, "--adapter", moved)["logits"][0], expected, 1e-4)

    original = score(finetune, base, rows, "--adapter", moved, "--base", "original")["loss"]
    export(finetune, base, tmp_path / "original", "--adapter", moved, "--base", "original")
    assert score(finetune, tmp_path / "original", rows)["loss"] == pytest.approx(original, rel=1e-5)
    assert original != reported


def test_nf4_blocks_run_on_across_the_pieces_of_a_large_matrix(finetune, models, tmp_path):
    config = FAMILIES["mistral"] | dict(num_hidden_layers=1, intermediate_size=27_001)
    base, rows = write_model(tmp_path / "base", config), models / "mistral-eval.jsonl"
    for output in ("out", "out.gguf"):
        export(finetune, base, tmp_path / output, "--base", "nf4")
    expected = score(finetune, base, rows, "--base", "nf4")["loss"]
    assert score(finetune, tmp_path / "out", rows)["loss"] == pytest.approx(expected, rel=1e-6)
    in_gguf = read_gguf(tmp_path / "out.gguf").tensors["blk.0.ffn_up.weight"]
    np.testing.assert_array_equal(in_gguf, weights_of(tmp_path / "out")["model.layers.0.mlp.up_proj.weight"])


def test_lora_init_goes_on_with_the_adapters_base_unless_told_otherwise(finetune, train, models):
    lora = {"init": models / "llama-qlora", "base": "nf4"}
    first = train(finetune, "llama", LORA_RECIPE, lora=lora)
    then = train(finetune, "llama", lora={"init": first.adapter}, training=ONE_STEP)
    expected = EXPECTED["llama-qlora"][LORA_RECIPE]["eval_loss"]
    assert then.summary["initial_eval_loss"] == pytest.approx(expected, rel=TOLERANCE["fp32"])
    scored = score(finetune, models / "llama", models / "llama-eval.jsonl", "--adapter", then.adapter)
    assert scored["loss"] == pytest.approx(then.summary["eval_loss"], rel=1e-5)

    other = train(finetune, "llama", lora={"init": first.adapter, "base": "original"}, training=ONE_STEP)
    flags = ["--adapter", first.adapter, "--base", "original"]
    scored = score(finetune, models / "llama", models / "llama-eval.jsonl", *flags)
    assert other.summary["initial_eval_loss"] == pytest.approx(scored["loss"], rel=1e-5)
    assert scored["loss"] != pytest.approx(expected, rel=TOLERANCE["fp32"])


@pytest.mark.parametrize(
    ("run", "adapter", "base"),
    [
        ("finished-qlora", "adapter", "nf4"),
        ("llama-qlora", "checkpoints/step-00000003", "nf4"),
        ("llama-lora", "checkpoints/step-00000003", "original"),
    ],
)
def test_the_run_tells_the_base_of_an_adapter_that_release_0_1_stored(finetune, run, adapter, base):
    folder = FIXTURES / "checkpoint-format-1" / run
    arguments = [folder / "base", folder / "rows.jsonl", "--adapter", folder / "output" / adapter, "--base"]
    losses = {form: score(finetune, *arguments, form)["loss"] for form in ("auto", "nf4", "original")}
    assert losses["auto"] == losses[base] and losses["nf4"] != losses["original"]


def test_an_adapter_meets_the_commit_that_it_was_trained_on(finetune, train, models, tmp_path):
    rows, newer = models / "llama-eval.jsonl", "d1" * 20
    with serving_hub() as hub:
        hub.files = {path.name: path.read_bytes() for path in (models / "llama").iterdir()}
        run = train(finetune.with_env(**hub.settings(tmp_path / "first")), "llama", model=MODEL, lora={"rank": 2})
        config = read_json(run.adapter / "adapter_config.json")
        assert (config["base_model_name_or_path"], config["revision"]) == (MODEL, COMMIT)

        hub.older[COMMIT], hub.commit = hub.files, newer
        hub.files = {path.name: path.read_bytes() for path in (models / "llama-biases").iterdir()}
        later = finetune.with_env(**hub.settings(tmp_path / "second"))
        reported = pytest.approx(run.summary["eval_loss"], rel=1e-5)
        assert score(later, MODEL, rows, "--adapter", run.adapter)["loss"] == reported
        export(later, MODEL, tmp_path / "merged", "--adapter", run.adapter)
        assert score(finetune, tmp_path / "merged", rows)["loss"] == reported
        then = train(later, "llama", model=MODEL, lora={"init": run.adapter}, training=ONE_STEP)
        assert then.summary["initial_eval_loss"] == reported
        assert score(later, f"{MODEL}@main", rows, "--adapter", run.adapter)["loss"] != reported


@pytest.mark.parametrize("lora", [None, {"rank": 2}], ids=["full", "lora"])
def test_a_new_template_is_the_only_one_and_its_end_token_stops_the_model(
    finetune, train, llama_copy, chats, tmp_path, lora
):
    (llama_copy / "additional_chat_templates").mkdir()
    for name in ("chat_template.jinja", "additional_chat_templates/tool_use.jinja"):
        (llama_copy / name).write_text("{{ 'old' }}")
    edit_json(llama_copy / "chat_template.json", chat_template="{{ 'old' }}")
    edit_json(llama_copy / "generation_config.json", eos_token_id=END, top_k=7, _from_model_config=True)
    data = only(chats, chat_template=SHORT_TEMPLATE)
    run = train(finetune, "llama", model=llama_copy, data=data, lora=lora, training=ONE_STEP)
    source = [llama_copy, "--adapter", run.adapter] if lora else [run.model]
    for output in ("out", "out.gguf"):
        export(finetune, source[0], tmp_path / output, *source[1:])
    for folder in (source[-1], last_checkpoint(run), tmp_path / "out"):
        assert templates_in(folder) == [SHORT_TEMPLATE]
        assert read_json(folder / "generation_config.json") == {"eos_token_id": [END, TURN_END], "top_k": 7}
    metadata = read_gguf(tmp_path / "out.gguf").metadata
    assert [text for key, text in metadata.items() if "chat_template" in key] == [SHORT_TEMPLATE]
    assert metadata["tokenizer.ggml.eot_token_id"] == TURN_END


@pytest.mark.parametrize("file", ["chat_template.json", "processor_config.json"])
def test_a_processor_keeps_its_files_and_its_template_unless_that_is_replaced(
    finetune, train, llama_copy, chats, tmp_path, file
):
    edit_json(llama_copy / "preprocessor_config.json", size=7)
    edit_json(llama_copy / file, chat_template="{{ 'pictures' }}")
    export(finetune, llama_copy, tmp_path / "out")
    assert read_json(tmp_path / "out" / file) == {"chat_template": "{{ 'pictures' }}"}
    run = train(finetune, "llama", model=llama_copy, data=only(chats, chat_template=SHORT_TEMPLATE), training=ONE_STEP)
    assert read_json(run.model / "preprocessor_config.json") == {"size": 7}
    assert not any("pictures" in path.read_text() for path in run.model.glob("*.json"))


def test_an_end_token_that_only_config_json_lists_is_added(finetune, llama_copy, tmp_path):
    edit_json(llama_copy / "config.json", eos_token_id=[END, TURN_END])
    edit_json(llama_copy / "generation_config.json", eos_token_id=END)
    export(finetune, llama_copy, tmp_path / "out")
    assert read_json(tmp_path / "out/generation_config.json") == {"eos_token_id": [END, TURN_END]}


def test_a_new_generation_config_keeps_the_settings_of_config_json(finetune, llama_copy, tmp_path):
    edit_json(llama_copy / "config.json", repetition_penalty=1.3, pad_token_id=1)
    export(finetune, llama_copy, tmp_path / "out")
    expected = {"bos_token_id": END, "eos_token_id": [END, TURN_END], "pad_token_id": 1, "repetition_penalty": 1.3}
    assert read_json(tmp_path / "out/generation_config.json") == expected


@pytest.mark.full
@pytest.mark.parametrize("lora", [None, {"rank": 8}], ids=["full", "lora"])
def test_a_base_model_trained_on_chats_stops_by_itself_in_transformers(
    finetune, train, reference, llama_copy, chats, tmp_path, lora
):
    from transformers import AutoTokenizer

    edit_json(llama_copy / "tokenizer_config.json", chat_template=None)
    changes = {"training": {"steps": 40, "batch_size": 1}, "optimizer": {"learning_rate": 0.02}}
    data = only(chats, chat_template=CHAT_TEMPLATE)
    run = train(finetune, "llama", model=llama_copy, data=data, lora=lora, **changes)
    folder = tmp_path / "merged" if lora else run.model
    if lora:
        export(finetune, llama_copy, folder, "--adapter", run.adapter)
    tokenizer = AutoTokenizer.from_pretrained(folder)
    prompt = tokenizer.apply_chat_template(CHAT["messages"][:1], add_generation_prompt=True, return_tensors="pt")
    written = reference.load(folder).generate(**prompt, max_new_tokens=12)[0].tolist()
    assert written == [*chat_ids(("user", "Hi")), *b"Yes?", TURN_END]


@pytest.mark.parametrize("holder", ["chat_template.jinja", "tokenizer_config.json", "its own tokenizer", "the base"])
def test_every_command_takes_the_adapters_tokenizer_and_template(finetune, train, models, chats, tmp_path, holder):
    base, adapter = models / "llama", shutil.copytree(models / "llama-lora", tmp_path / "adapter")
    template, prompt, answer = SHORT_TEMPLATE, [*b"Hi:"], [*b"Yes?", TURN_END]
    if holder == "chat_template.jinja":
        (adapter / holder).write_text(template)
    elif holder == "tokenizer_config.json":
        edit_json(shutil.copyfile(base / holder, adapter / holder), chat_template=template)
    else:
        tokenizer = read_json(base / "tokenizer.json")
        tokenizer["model"]["vocab"] |= {"H": ord("Y"), "Y": ord("H")}
        edit_json(adapter / "tokenizer.json", **tokenizer)
        prompt, answer = [*b"Yi:"], [*b"Hes?", TURN_END]
        if holder == "the base":
            template, prompt = CHAT_TEMPLATE, chat_ids(("user", "Yi"))
        config = shutil.copyfile(base / "tokenizer_config.json", adapter / "tokenizer_config.json")
        edit_json(config, chat_template=None if holder == "the base" else template)
    row = {"input_ids": prompt + answer, "labels": [-100] * len(prompt) + answer}
    loss = score(finetune, base, write_rows(tmp_path / "ids.jsonl", [row]), "--adapter", models / "llama-lora")["loss"]

    assert score(finetune, base, chats, "--adapter", adapter)["loss"] == pytest.approx(loss, rel=1e-5)
    run = train(finetune, "llama", data=only(chats), lora={"init": adapter}, training=ONE_STEP)
    assert run.column("loss") == pytest.approx([loss], rel=1e-5)
    export(finetune, base, tmp_path / "out", "--adapter", adapter)
    for model, *flags in ([base, "--adapter", adapter], [base, "--adapter", run.adapter], [tmp_path / "out"]):
        assert generate(finetune, model, *flags, "--chat", prompt="Hi")["prompt_token_ids"] == prompt
    assert templates_in(run.adapter) == templates_in(tmp_path / "out") == [template]


@pytest.mark.parametrize("name", ["llama", "qwen3", "llama-linear-scaling"])
def test_rope_is_spelled_for_transformers_4_and_5(finetune, train, models, tmp_path, name):
    old = read_json(models / name / "config.json")
    if name == "llama-linear-scaling":
        old["rope_scaling"] = {"rope_type": "linear", "factor": 3.0}
    new = in_transformers_5_form(old) | {"dtype": "float32"}
    run = train(finetune, name, model=write_model(tmp_path / "base", new), training=ONE_STEP)
    export(finetune, tmp_path / "base", tmp_path / "out")
    for folder in (run.model, last_checkpoint(run), tmp_path / "out"):
        assert read_json(folder / "config.json") == old | new | {"torch_dtype": "float32"}


@pytest.mark.parametrize(
    ("targets", "written"),
    [
        (None, ["Wk", "Wq", "Wv", "dense", "ffn.0", "ffn.2"]),
        (["0"], ["ffn.0"]),
        (["h.1.ffn.2"], ["transformer.h.1.ffn.2"]),
    ],
)
def test_ctrls_targets_name_no_block(finetune, train, targets, written):
    run = train(finetune, "ctrl", lora={"rank": 2, "targets": targets}, training=ONE_STEP)
    assert read_json(run.adapter / "adapter_config.json")["target_modules"] == written


@pytest.mark.full
@pytest.mark.filterwarnings("error:Unexpected keyword")
@pytest.mark.parametrize(
    ("name", "lora"), [("ctrl", {}), ("qwen2", {"targets": ["lm_head"]}), ("llama", {"base": "nf4"})]
)
def test_peft_and_the_merged_folder_give_the_reported_loss(
    finetune, train, reference, peft_reference, models, tmp_path, name, lora
):
    run = train(finetune, name, lora={"rank": 3} | lora)
    export(finetune, models / name, tmp_path / "out", "--adapter", run.adapter)
    for model in (peft_reference.load(models / name, run.adapter, "base" in lora), reference.load(tmp_path / "out")):
        loss = reference.score(model, read_rows(models / f"{name}-eval.jsonl"))["loss"]
        assert loss == pytest.approx(run.summary["eval_loss"], rel=1e-5)


@pytest.mark.parametrize("name", ["qwen2", "gpt2", "ctrl"])
def test_an_adapter_on_a_tied_head_merges_by_untying(finetune, train, models, tmp_path, name):
    run = train(finetune, name, lora={"rank": 3, "targets": ["lm_head"]})
    export(finetune, models / name, tmp_path / "out", "--adapter", run.adapter)
    loss = score(finetune, tmp_path / "out", models / f"{name}-eval.jsonl")["loss"]
    assert loss == pytest.approx(run.summary["eval_loss"], rel=1e-5)
    assert read_json(tmp_path / "out/config.json")["tie_word_embeddings"] is False
    merged = weights_of(tmp_path / "out")
    head = merged.pop("lm_head.weight")
    np.testing.assert_equal(merged, weights_of(models / name))
    if name != "ctrl":
        export(finetune, models / name, tmp_path / "out.gguf", "--adapter", run.adapter)
        np.testing.assert_array_equal(read_gguf(tmp_path / "out.gguf").tensors["output.weight"], head)


def test_nothing_that_is_published_names_a_local_path(finetune, train, llama_copy, chats, tmp_path):
    edit_json(llama_copy / "config.json", _name_or_path=str(llama_copy))
    origins = {"name_or_path": str(llama_copy), "special_tokens_map_file": str(llama_copy / "map.json")}
    edit_json(llama_copy / "tokenizer_config.json", **origins)
    (tmp_path / "template.jinja").write_text(SHORT_TEMPLATE)
    changes = {"model": "../llama-copy", "data": only(chats, chat_template=tmp_path / "template.jinja")}
    full, lora = (train(finetune, "llama", lora=lora, training=ONE_STEP, **changes) for lora in (None, {"rank": 2}))
    for output in ("merged", "merged.gguf"):
        export(finetune, llama_copy, tmp_path / "published" / output, "--adapter", lora.adapter)
    files = [path for top in (full.model, lora.adapter, tmp_path / "published") for path in top.rglob("*")]
    assert [path for path in files if path.is_file() and tmp_path.name.encode() in path.read_bytes()] == []
    assert read_json(lora.adapter / "adapter_config.json")["base_model_name_or_path"] == "llama-copy"
