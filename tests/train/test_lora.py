"""LoRA and QLoRA give PEFT's numbers in every layout, and adapters pass between the two programs."""

import json
import shutil

import numpy as np
import pytest

from harness import case
from recipes import GREEDY_TOKENS, LORA_RECIPE, PROMPT, RECIPES
from runs import (
    EXPECTED,
    TOLERANCE,
    assert_logits_close,
    assert_losses_like_pytorch,
    assert_same_course,
    generate,
    score,
)
from tiny_adapters import ADAPTERS, LLAMA_LINEARS, WEIGHTS, movement
from tiny_models import read_rows, read_safetensors


@pytest.fixture
def adapt(train, models):
    """Trains one of ADAPTERS from its stored start."""

    def run(program, name, **changes):
        base, lora = ADAPTERS[name]
        return train(program, base, LORA_RECIPE, lora=lora | {"init": models / name}, **changes)

    return run


def assert_trained_like_peft(run, models, name, precision="fp32"):
    assert_losses_like_pytorch(run, name, LORA_RECIPE, precision)
    moved = movement(read_safetensors(models / name / WEIGHTS), read_safetensors(run.adapter / WEIGHTS))
    assert_logits_close(moved, EXPECTED[name]["movement"], TOLERANCE[precision])
    assert not run.model.exists()


@pytest.mark.parametrize("name", ADAPTERS)
def test_training_matches_peft(finetune, adapt, models, name):
    assert_trained_like_peft(adapt(finetune, name), models, name)


@pytest.mark.parametrize(
    "program, name, precision, recompute",
    [
        case("cpu", "llama-sparse-lora", "fp32", "full"),
        case("cpu", "llama-qlora", "bf16", 1),
        case("1xT4", "llama-lora", "fp16", "none"),
        case("1xT4", "gpt2-lora", "fp16", "full"),
        case("1xT4", "mistral-qlora", "fp16", "full"),
        case("1xT4", "qwen3_5-qlora", "fp16", "full", full=True),
        case("1xP100", "mistral-qlora", "fp16", "none"),
        case("1xA100", "qwen3-lora", "bf16", "none", full=True),
    ],
    indirect=["program"],
)
def test_other_precisions_and_cards_match_peft(program, adapt, models, name, precision, recompute):
    run = adapt(program, name, precision=precision, memory={"recompute": recompute}, training={"micro_batch_size": 3})
    assert_trained_like_peft(run, models, name, precision)


# Every pair of values of shard, offload, precision and the kind of base appears here.
@pytest.mark.parametrize(
    "shard, offload, precision, name",
    [
        ("none", "none", "fp32", "qwen3-lora"),
        ("none", "optimizer", "fp16", "mistral-qlora"),
        ("optimizer", "none", "fp16", "qwen2-lora"),
        ("optimizer", "optimizer", "fp32", "mistral-qlora"),
        ("gradients", "none", "fp16", "mistral-qlora"),
        ("gradients", "optimizer", "fp32", "gpt2-lora"),
        ("weights", "none", "fp32", "mistral-qlora"),
        ("weights", "optimizer", "fp16", "llama-sparse-lora"),
    ],
)
@pytest.mark.cards
def test_every_layout_on_two_cards_matches_peft(finetune, adapt, models, shard, offload, precision, name):
    layout = {"shard": shard, "offload": offload}
    run = adapt(finetune.on_cards("2xT4"), name, precision=precision, memory=layout)
    assert run.summary["world_size"] == 2
    assert run.summary["memory"].items() >= layout.items()
    assert_trained_like_peft(run, models, name, precision)


@pytest.mark.parametrize(
    "program, name, precision",
    [
        *(case("cpu", name, "fp32") for name in ("llama-lora", "llama-sparse-lora", "qwen2-lora", "gpt2-lora")),
        case("1xT4", "llama-lora", "fp16"),
    ],
    indirect=["program"],
)
def test_eval_and_generate_with_an_adapter_match_peft(program, models, name, precision):
    base, flags = ADAPTERS[name][0], ["--adapter", models / name, "--precision", precision]
    scored = score(program, models / base, models / f"{base}-eval.jsonl", *flags)
    assert scored["loss"] == pytest.approx(EXPECTED[name]["eval"]["loss"], rel=TOLERANCE[precision])
    written = generate(program, models / base, *flags, "--ignore-eos", tokens=GREEDY_TOKENS)
    assert written["token_ids"] == EXPECTED[name]["greedy"]["token_ids"]


def test_a_new_adapter_covers_the_blocks_starts_at_the_base_and_follows_the_seed(finetune, train, models):
    first, repeated, reseeded = (train(finetune, "llama", lora={"rank": 4}, seed=seed) for seed in (1, 1, 2))
    assert first.column("loss")[0] == pytest.approx(EXPECTED["llama"]["adamw"]["loss"][0], rel=1e-5)
    files = [(run.adapter / WEIGHTS).read_bytes() for run in (first, repeated, reseeded)]
    assert files[0] == files[1] != files[2]
    config = json.loads((first.adapter / "adapter_config.json").read_text())
    assert (config["r"], config["lora_alpha"]) == (4, 8)
    assert read_safetensors(first.adapter / WEIGHTS).keys() == read_safetensors(models / "llama-lora" / WEIGHTS).keys()
    assert (first.adapter / "tokenizer.json").read_bytes() == (models / "llama/tokenizer.json").read_bytes()
    saved = score(finetune, models / "llama", models / "llama-eval.jsonl", "--adapter", first.adapter)["loss"]
    assert saved == pytest.approx(first.summary["eval_loss"], rel=1e-5)
    assert saved < first.summary["initial_eval_loss"]


@pytest.mark.parametrize(
    "lora, named",
    [
        ({"targets": ["q_proj", "c_attn"]}, "c_attn"),
        ({"targets": ["proj"]}, "proj"),
        ({"targets": ["embed_tokens"]}, "embed_tokens"),
        ({"rank": 0}, "lora.rank"),
        ({"base": "int8"}, "nf4"),
    ],
)
def test_wrong_settings_are_named(finetune, train, lora, named):
    assert named in train(finetune, "llama", lora=lora, status=2).stderr.splitlines()[-1]


@pytest.mark.parametrize(
    "changes",
    [
        {"peft_type": "IA3"},
        {"use_dora": True},
        {"bias": "all"},
        {"modules_to_save": ["lm_head"]},
        {"alpha_pattern": {"q_proj": 1}},
        {"layer_replication": [[0, 2], [1, 3]]},
    ],
    ids=str,
)
def test_options_of_peft_that_are_not_implemented_are_refused_by_name(finetune, models, tmp_path, changes):
    config = shutil.copytree(models / "llama-lora", tmp_path / "adapter") / "adapter_config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | changes))
    result = finetune.run(
        "generate", "--model", models / "llama", "--adapter", config.parent, "--prompt", "a", status=2
    )
    assert next(iter(changes)) in result.stderr


@pytest.mark.parametrize("base, adapter", [("mistral", "llama-lora"), ("gpt2", "llama-lora"), ("llama", "llama")])
def test_an_adapter_that_is_not_this_models_is_refused(finetune, models, base, adapter):
    arguments = ["--model", models / base, "--adapter", models / adapter, "--prompt", "a"]
    assert str(models / adapter) in finetune.run("generate", *arguments, status=2).stderr


def test_dropout_is_repeatable_and_touches_only_the_adapters_input_in_training(finetune, train):
    def run(dropout, **changes):
        return train(finetune, "llama", lora={"rank": 2, "dropout": dropout}, **changes)

    plain, dropped = run(0), run(0.5)
    # B starts at zero, so the first loss is the base's.
    assert dropped.column("loss")[0] == plain.column("loss")[0]
    assert dropped.column("grad_norm")[0] != pytest.approx(plain.column("grad_norm")[0], rel=1e-2)
    assert_same_course(run(0.5, memory={"recompute": "full"}, training={"micro_batch_size": 2}), dropped, 1e-5)
    scored = score(finetune, train.models / "llama", train.models / "llama-eval.jsonl", "--adapter", dropped.adapter)
    assert scored["loss"] == pytest.approx(dropped.summary["eval_loss"], rel=1e-5)
    assert json.loads((dropped.adapter / "adapter_config.json").read_text())["lora_dropout"] == 0.5


def test_with_dropout_the_gradient_is_still_the_slope_of_the_loss(finetune, train, models):
    """With so large an epsilon, a step is plain gradient descent. Step 1 has the same masks in every run."""
    rate = 1e-3
    optimizer = {"learning_rate": rate * 1e3, "epsilon": 1e3, "clip_norm": 0, "warmup_steps": 0}

    def step_from(adapter):
        lora = {"init": adapter, "dropout": 0.5}
        return train(finetune, "llama", "adagrad", lora=lora, training={"steps": 1}, optimizer=optimizer)

    first = step_from(models / "llama-lora")
    [before], [after] = first.metrics, step_from(first.adapter).metrics
    assert before["loss"] - after["loss"] == pytest.approx(rate * before["grad_norm"] * after["grad_norm"], rel=1e-2)


@pytest.mark.full
@pytest.mark.parametrize("name", ["llama-lora", "llama-sparse-lora", "mistral-head-lora", "gpt2-lora", "mistral-qlora"])
def test_peft_loads_our_adapter_which_is_the_one_it_would_have_trained(
    finetune, adapt, reference, peft_reference, models, name
):
    base, lora = ADAPTERS[name]
    run = adapt(finetune, name)
    ours, theirs = (peft_reference.load(models / base, path, "base" in lora) for path in (run.adapter, models / name))
    held_out = reference.score(ours, read_rows(models / f"{base}-eval.jsonl"))
    assert run.summary["eval_loss"] == pytest.approx(held_out["loss"], rel=1e-5)
    reference.train(theirs, read_rows(models / f"{base}-train.jsonl"), RECIPES[LORA_RECIPE])
    trained = peft_reference.matrices(ours)
    for key, values in peft_reference.matrices(theirs).items():
        assert_logits_close(trained[key], values, TOLERANCE["fp32"])


@pytest.mark.full
@pytest.mark.parametrize("name", ["llama-qlora", "gpt2-lora"])
def test_bf16_strays_from_fp32_about_as_far_as_pefts_own(finetune, adapt, reference, peft_reference, models, name):
    base, lora = ADAPTERS[name]
    exact, theirs = (peft_reference.load(models / base, models / name, "base" in lora) for _ in range(2))
    for model in (exact, reference.in_bf16(theirs)):
        reference.train(model, read_rows(models / f"{base}-train.jsonl"), RECIPES[LORA_RECIPE])

    # Over every element, because the largest error alone varies widely with the order in which a processor sums.
    def error(matrices):
        return np.linalg.norm([np.linalg.norm(matrices[key] - m) for key, m in peft_reference.matrices(exact).items()])

    ours = read_safetensors(adapt(finetune, name, precision="bf16").adapter / WEIGHTS)
    assert error(ours) < 1.25 * error(peft_reference.matrices(theirs))


@pytest.mark.full
@pytest.mark.parametrize(
    "base, options",
    [
        ("qwen3", {"target_modules": "all-linear"}),
        ("llama", {"target_modules": r".*\.[02]\..*(q|down)_proj", "use_rslora": True}),
        ("llama", {"target_modules": LLAMA_LINEARS, "layers_to_transform": [1], "lora_dropout": 0.1}),
        ("qwen2", {"target_modules": ["lm_head"]}),
        ("gpt2", {"fan_in_fan_out": True}),
    ],
    ids=str,
)
def test_we_load_an_adapter_that_peft_saved(finetune, reference, models, tmp_path, base, options):
    import peft
    import torch

    torch.manual_seed(0)
    config = peft.LoraConfig(task_type="CAUSAL_LM", r=5, lora_alpha=3, init_lora_weights=False, **options)
    model = peft.get_peft_model(reference.load(models / base), config).eval()
    model.save_pretrained(tmp_path / "adapter")
    logits = generate(finetune, models / base, "--adapter", tmp_path / "adapter")["logits"][0]
    assert_logits_close(logits, reference.next_logits(model, list(PROMPT.encode())).numpy(), TOLERANCE["fp32"])
    assert not np.allclose(logits, generate(finetune, models / base)["logits"][0], atol=0.01)
