"""generation_config.json gives `generate` its defaults, as transformers reads it, and flags override them."""

import numpy as np
import pytest

from exports import edit_json
from recipes import GREEDY_TOKENS, PROMPT, REPETITION_PENALTY
from runs import EXPECTED

GREEDY, PENALISED = (EXPECTED["gpt2"][name]["token_ids"] for name in ("greedy", "penalised"))


@pytest.fixture
def written(finetune, gpt2_copy):
    """What the tiny GPT-2 writes with these flags, and these settings in `file`."""

    def run(*flags, file="generation_config.json", status=0, **settings):
        (gpt2_copy / "generation_config.json").unlink(missing_ok=True)
        edit_json(gpt2_copy / file, **settings)
        arguments = ["generate", "--model", gpt2_copy, "--prompt", PROMPT, "--seed", 1, "--json", *flags]
        return finetune.run(*arguments, status=status).stderr if status else finetune.json(*arguments)["token_ids"]

    return run


@pytest.mark.parametrize("file", ["generation_config.json", "config.json"])
def test_the_settings_are_the_defaults_and_flags_override_them(written, file):
    settings = dict(file=file, repetition_penalty=REPETITION_PENALTY, max_new_tokens=GREEDY_TOKENS, temperature=5.0)
    assert written(**settings) == PENALISED
    assert written("--repetition-penalty", 1, "--max-new-tokens", 5, **settings) == GREEDY[:5]
    assert written("--repetition-penalty", 1, "--temperature", 0, do_sample=True, **settings) == GREEDY


@pytest.mark.parametrize(
    ("settings", "flags", "same_as"),
    [
        ({"eos_token_id": 300}, [], ["--temperature", 0.8]),
        ({"do_sample": True}, [], ["--temperature", 1, "--top-k", 50]),
        ({"do_sample": True, "temperature": 3, "top_k": 4}, [], ["--temperature", 3, "--top-k", 4]),
        ({"do_sample": True, "top_k": 0, "top_p": 0.3}, [], ["--temperature", 1, "--top-p", 0.3]),
        ({"do_sample": True, "top_k": 0, "min_p": 0.4}, [], ["--temperature", 1, "--min-p", 0.4]),
        ({"do_sample": False, "top_k": 9}, ["--temperature", 2], ["--temperature", 2, "--top-k", 9]),
        ({"do_sample": False}, ["--top-k", 3], ["--temperature", 1, "--top-k", 3]),
        ({"do_sample": False, "num_beams": 4}, ["--ignore-generation-config"], []),
    ],
    ids=str,
)
def test_sampling(written, settings, flags, same_as):
    length = ["--max-new-tokens", 20]
    assert written(*flags, *length, **settings) == written(*same_as, *length) != written("--temperature", 0, *length)


def test_min_p_keeps_the_tokens_with_that_share_of_the_best_odds(finetune, models):
    flags = ["--temperature", 1, "--min-p", 0.3, "--seed", 1, "--ignore-eos", "--json", "--logits"]
    result = finetune.json("generate", "--model", models / "gpt2-head80", "--prompt", PROMPT, *flags)
    shares = [np.exp(row[id] - max(row)) for id, row in zip(result["token_ids"], result["logits"], strict=True)]
    assert 0.3 <= min(shares) < 0.35


def test_max_length_counts_the_prompt(written):
    assert written(do_sample=False, max_length=len(PROMPT) + 7) == GREEDY[:7]
    assert written("--max-new-tokens", 9, do_sample=False, max_length=3) == GREEDY[:9]
    assert "--max-new-tokens" in written(max_length=3, status=2)


@pytest.mark.parametrize(
    "settings",
    [
        {"num_beams": 4},
        {"typical_p": 0.5, "do_sample": True},
        {"sequence_bias": [[[5], 2.0]]},
        {"temperature": "hot", "do_sample": True},
        {"top_p": 1.5},
        {"bad_words_ids": [3]},
    ],
    ids=str,
)
def test_a_setting_that_cannot_be_honoured_is_named(written, settings):
    assert next(iter(settings)) in written(status=2, **settings)


def test_a_setting_that_does_nothing_is_accepted(written):
    assert written(do_sample=False, typical_p=0.5, num_beams=1, use_cache=True, max_new_tokens=5) == GREEDY[:5]


def test_the_samples_of_a_run_follow_it_too(finetune, train, gpt2_copy):
    edit_json(gpt2_copy / "generation_config.json", repetition_penalty=REPETITION_PENALTY, do_sample=True)
    training = {"steps": 1, "sample_prompts": [PROMPT], "sample_tokens": GREEDY_TOKENS}
    flags = ["--prompt", PROMPT, "--temperature", 0, "--max-new-tokens", GREEDY_TOKENS, "--json"]
    expected = finetune.json("generate", "--model", gpt2_copy, *flags)
    assert expected["token_ids"] == PENALISED
    assert train(finetune, model=gpt2_copy, training=training).summary["samples"][0]["before"] == expected["text"]


@pytest.mark.full
@pytest.mark.parametrize(
    "settings",
    [
        {"no_repeat_ngram_size": 1},
        {"no_repeat_ngram_size": 2},
        {"suppress_tokens": GREEDY[:2]},
        {"begin_suppress_tokens": GREEDY[:1]},
        {"bad_words_ids": [GREEDY[:2], [GREEDY[-1]]]},
        {"eos_token_id": GREEDY[0], "min_new_tokens": 3},
        {"eos_token_id": GREEDY[0], "min_length": len(PROMPT) + 2},
        {"do_sample": True, "min_p": 1.0, "repetition_penalty": 2.0},
    ],
    ids=str,
)
def test_the_tokens_are_transformers(written, reference, gpt2_copy, settings):
    import torch

    ours = written(**{"do_sample": False, "max_new_tokens": GREEDY_TOKENS} | settings)
    prompt = torch.tensor([list(PROMPT.encode())])
    theirs = reference.load(gpt2_copy).generate(prompt, attention_mask=torch.ones_like(prompt))
    assert ours == theirs[0, len(PROMPT) :].tolist() != GREEDY
