"""`finetune generate`: transformers' tokens and logits through the KV cache, and the sampling flags."""

import numpy as np
import pytest

from harness import case, on
from recipes import GREEDY_TOKENS, PROMPT, REPETITION_PENALTY, SLIDING_PROMPT
from runs import EXPECTED, TOLERANCE, Trainer, assert_logits_close, generate, only
from tiny_models import CTRL_NEWLINE, CTRL_UNKNOWN, GPT2_END, read_safetensors, write_rows, write_safetensors

SENTENCE = "the caf\N{LATIN SMALL LETTER E WITH ACUTE} \N{CAT} is shut. go home."


@pytest.fixture(scope="module")
def reciter(finetune, models, tmp_path_factory):
    """A model that has learned SENTENCE and its end token by heart."""
    folder = tmp_path_factory.mktemp("reciter")
    data = only(write_rows(folder / "rows.jsonl", [{"text": SENTENCE}]))
    changes = {"training": {"steps": 80, "batch_size": 1}, "optimizer": {"learning_rate": 0.02}}
    return Trainer(models, folder)(finetune, data=data, **changes).model


@pytest.mark.parametrize("name", ["gpt2", "gpt2-head80"])
@pytest.mark.parametrize(
    "program, precision",
    [case("cpu", "fp32"), case("1xT4", "fp32"), case("1xT4", "fp16"), case("1xP100", "fp16")],
    indirect=["program"],
)
def test_greedy_tokens_and_logits_match_transformers(program, models, name, precision):
    result = generate(program, models / name, "--precision", precision, tokens=GREEDY_TOKENS)
    assert result["token_ids"] == EXPECTED[name]["greedy"]["token_ids"]
    assert_logits_close(result["logits"][-1], EXPECTED[name]["greedy"]["last_logits"], TOLERANCE[precision])
    assert result["tokens_per_second"] > 0


@pytest.mark.parametrize("name", ["gpt2", "gpt2-head80"])
def test_repetition_penalty_matches_transformers(finetune, models, name):
    result = generate(finetune, models / name, "--repetition-penalty", REPETITION_PENALTY, tokens=GREEDY_TOKENS)
    assert result["token_ids"] == EXPECTED[name]["penalised"]["token_ids"]


def test_sampling_follows_the_seed(finetune, models):
    first, repeated, reseeded = (
        generate(finetune, models / "gpt2", "--seed", seed, "--ignore-eos", tokens=20, temperature=1)["token_ids"]
        for seed in (1, 1, 2)
    )
    assert first == repeated != reseeded


def sampled_ranks(finetune, models, *flags, temperature):
    """For each of many sampled tokens: its place among the logits, and the probability of all before it."""
    places, mass_before = [], []
    for seed in range(4):
        arguments = [models / "gpt2-head80", *flags, "--seed", seed, "--ignore-eos"]
        result = generate(finetune, *arguments, tokens=50, temperature=temperature)
        for token, logits in zip(result["token_ids"], np.array(result["logits"]), strict=True):
            weights = np.exp((logits - logits.max()) / temperature)
            places.append(int((logits > logits[token]).sum()))
            mass_before.append(weights[logits > logits[token]].sum() / weights.sum())
    return places, mass_before


def test_top_k_keeps_exactly_the_k_likeliest(finetune, models):
    places, _ = sampled_ranks(finetune, models, "--top-k", 3, temperature=2)
    assert set(places) == {0, 1, 2}


def test_top_p_keeps_the_smallest_set_that_reaches_p(finetune, models):
    _, mass_before = sampled_ranks(finetune, models, "--top-p", 0.4, temperature=2)
    assert 0.35 < max(mass_before) < 0.4


def test_tokens_are_drawn_in_proportion_to_their_tempered_probability(finetune, models):
    _, mass_before = sampled_ranks(finetune, models, "--top-k", 0, temperature=3)
    # With no token very likely, this is uniform on [0, 1), and the mean of 200 has a deviation of 0.02.
    assert np.mean(mass_before) == pytest.approx(0.5, abs=0.08)


def test_piped_output_is_the_new_text_up_to_the_end_token(finetune, reciter, tmp_path):
    (tmp_path / "prompt.txt").write_text("the")
    for prompt in (["--prompt", "the"], ["--prompt-file", tmp_path / "prompt.txt"]):
        result = finetune.run("generate", "--model", reciter, *prompt, "--temperature", 0, "--max-new-tokens", 33)
        assert result.stdout.removesuffix("\n") == SENTENCE.removeprefix("the")


def test_ignore_eos_goes_past_the_end_token(finetune, reciter):
    ids = generate(finetune, reciter, "--ignore-eos", prompt="the", tokens=33)["token_ids"]
    assert len(ids) == 33
    assert ids[: ids.index(GPT2_END)] == list(SENTENCE.removeprefix("the").encode())


def test_a_stop_string_of_several_tokens_is_never_printed(finetune, reciter):
    arguments = ["--model", reciter, "--prompt", "the", "--temperature", 0, "--max-new-tokens", 33]
    stops = ["--stop", "shop", "--stop", ". go"]
    wanted = SENTENCE[len("the") : SENTENCE.index(". go")]
    assert finetune.run("generate", *arguments, *stops).stdout.removesuffix("\n") == wanted
    assert finetune.json("generate", *arguments, *stops, "--json")["text"] == wanted


def test_text_cut_inside_a_character_is_still_valid_json(finetune, reciter):
    result = generate(finetune, reciter, prompt="the", tokens=len(" caf") + 1)
    assert result["token_ids"] == [*b" caf", 0xC3]
    assert result["text"].rstrip("\N{REPLACEMENT CHARACTER}") == " caf"


def test_running_out_of_positions_is_no_fault(finetune, models):
    result = generate(finetune, models / "gpt2", "--ignore-eos", tokens=100)
    assert result["token_ids"][:GREEDY_TOKENS] == EXPECTED["gpt2"]["greedy"]["token_ids"]
    assert len(PROMPT) + len(result["token_ids"]) >= 37


@pytest.mark.parametrize(
    "flag, value",
    [("--temperature", -1), ("--top-p", 1.5), ("--top-k", -1), ("--max-new-tokens", -1), ("--repetition-penalty", 0)],
)
def test_a_flag_out_of_range_is_named(finetune, models, flag, value):
    result = finetune.run("generate", "--model", models / "gpt2", "--prompt", "a", f"{flag}={value}", status=2)
    assert flag in result.stderr


@on("cpu", "1xT4")
def test_ctrl_keeps_its_control_code_as_the_window_slides(program, models):
    flags = ["--control-code", "Moby", "--precision", "fp32"]
    result = generate(program, models / "ctrl", *flags, prompt=SLIDING_PROMPT, tokens=GREEDY_TOKENS)
    assert result["token_ids"] == EXPECTED["ctrl"]["sliding"]["token_ids"]
    # How <unk> is barred is not part of the comparison.
    actual, expected = result["logits"][-1], EXPECTED["ctrl"]["sliding"]["last_logits"]
    assert_logits_close(actual[:CTRL_UNKNOWN], expected[:CTRL_UNKNOWN], TOLERANCE["fp32"])


def test_ctrl_never_writes_unknown_and_never_penalises_newline(finetune, models, tmp_path):
    for file in ("config.json", "vocab.json", "merges.txt"):
        (tmp_path / file).write_bytes((models / "ctrl" / file).read_bytes())
    weights = read_safetensors(models / "ctrl/model.safetensors")
    weights["lm_head.bias"] = np.full_like(weights["lm_head.bias"], 100)
    weights["lm_head.bias"][[CTRL_UNKNOWN, CTRL_NEWLINE]] = 200, 115
    write_safetensors(tmp_path / "model.safetensors", weights)
    result = generate(finetune, tmp_path, "--control-code", "Moby", "--repetition-penalty", 2, tokens=3)
    assert result["token_ids"] == [CTRL_NEWLINE] * 3


def test_a_control_code_must_be_one_token(finetune, models):
    arguments = ["--model", models / "ctrl", "--control-code", "whale", "--prompt", "the"]
    assert "whale" in finetune.run("generate", *arguments, status=2).stderr


@pytest.mark.parametrize("name", ["gpt2", "qwen3"])
def test_16_bit_files_give_the_logits_of_their_fp32_copy(finetune, models, tmp_path, name):
    for dtype in ("f16", "bf16"):
        narrow, wide = tmp_path / dtype, tmp_path / f"{dtype}-widened"
        finetune.run("export", "--model", models / name, "--format", "hf", "--dtype", dtype, "--output", narrow)
        finetune.run("export", "--model", narrow, "--format", "hf", "--dtype", "f32", "--output", wide)
        assert_logits_close(*(generate(finetune, model, tokens=4)["logits"] for model in (narrow, wide)), 1e-5)
