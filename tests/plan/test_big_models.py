"""Models that fit only with the host's help, and the remedies for those that do not."""

import re

import pytest

from harness import FIXTURES, ROOT

GIB = 2**30
MISTRAL = ("mistral-7b-2x16gb", "mistral-7b")
LLAMA_70B = ("llama3.1-70b-qlora-2x16gb", "llama3.1-70b")
LONG_ROWS = ("llama3.1-8b-qlora-48k-1xt4", "llama3.1-8b")


@pytest.fixture
def plan(finetune):
    def ask(config, shape, gpus, host_gib, *settings, status=0):
        settings = [f"model={FIXTURES / 'full-size' / shape}", *settings]
        arguments = [
            "--config",
            ROOT / f"configs/{config}.json",
            *(word for one in settings for word in ("--set", one)),
        ]
        return finetune.json("plan", *arguments, "--gpus", gpus, "--host-gib", host_gib, "--json", status=status)

    return ask


@pytest.mark.parametrize(
    "config, shape, gpus, host_gib",
    [
        (*MISTRAL, "2xT4", 28),
        (*MISTRAL, "2xP100", 28),
        (*LLAMA_70B, "2xP100", 28),
        (*LLAMA_70B, "2xT4", 32),
        ("llama3.1-8b-lora-1xt4", "llama3.1-8b", "1xT4", 28),
        (*LONG_ROWS, "1xT4", 28),
        ("llama3.1-8b-adamw-1xt4", "llama3.1-8b", "1xT4", 140),
    ],
)
def test_it_fits_with_the_cards_full_and_the_transfers_hidden(plan, config, shape, gpus, host_gib):
    answer = plan(config, shape, gpus, host_gib)
    assert answer["fits"] and answer["host_bytes"] <= host_gib * GIB
    assert answer["device_bytes"] > 13 * GIB
    assert 0 < answer["transfer_share"] < 0.15


def test_dpo_of_8b_and_grpo_of_4b_each_fit_one_t4(plan):
    dpo = plan("llama3.1-8b-qlora-dpo-1xt4", "llama3.1-8b", "1xT4", 28)
    grpo = plan("qwen3-4b-lora-grpo-1xt4", "qwen3-4b", "1xT4", 28)
    assert dpo["fits"] and grpo["fits"] and grpo["memory"]["answers_at_once"] >= 8
    assert grpo["memory"]["host"]["weights"] == 0


def test_every_weight_of_gemma_3_4b_fits_two_t4s(plan):
    answer = plan("gemma3-4b-2xt4", "gemma3-4b", "2xT4", 28)
    assert answer["fits"] and answer["parameters"] == 3_880_263_168


def test_16_bit_masters_are_a_remedy_and_never_chosen(plan):
    assert plan(*MISTRAL, "2xT4", 28, "optimizer.master=null", status=3)["remedy"].endswith(
        'set optimizer.master to "16bit"'
    )
    remedy = plan(*MISTRAL, "2xT4", 28, "optimizer.master=null", "optimizer.name=adamw", status=3)["remedy"]
    assert remedy.endswith('set optimizer.name to "adamw8bit" and optimizer.master to "16bit"')


def test_checkpoints_of_16_bit_masters_take_2_bytes_less_for_each_weight(plan):
    wide, narrow = (plan(*MISTRAL, "2xT4", 200, f"optimizer.master={master}") for master in ("fp32", "16bit"))
    assert wide["checkpoint_bytes"] - narrow["checkpoint_bytes"] == pytest.approx(2 * wide["parameters"], rel=1e-3)


def test_the_remedy_is_the_longest_row_that_fits(plan):
    remedy = plan(*LONG_ROWS, "1xT4", 28, "data.sequence_length=131072", status=3)["remedy"]
    longest = int(re.search(r"set data.sequence_length to (\d+)$", remedy)[1])
    assert plan(*LONG_ROWS, "1xT4", 28, f"data.sequence_length={longest}")["fits"]
    assert not plan(*LONG_ROWS, "1xT4", 28, f"data.sequence_length={longest + 1}", status=3)["fits"]


def test_the_remedy_is_the_least_ram_that_fits(plan):
    least = int(re.search(r"a host with (\d+) GiB", plan(*LLAMA_70B, "1xT4", 8, status=3)["remedy"])[1])
    assert plan(*LLAMA_70B, "1xT4", least)["fits"]
    assert not plan(*LLAMA_70B, "1xT4", least - 1, status=3)["fits"]
