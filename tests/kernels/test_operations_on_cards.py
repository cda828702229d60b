"""The C++ suite of single operations, which ctest runs on the CPU, on each generation of virtual card."""

import pytest

from harness import case


def assert_operations_pass(program, *tags):
    result = program.run(*tags, env={"FINETUNE_TEST_DEVICE": "cuda"}, executable="operations_tests", status=None)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "passed" in result.stdout


@pytest.mark.parametrize("program", [case("1xT4"), case("1xA100", full=True), case("1xP100")], indirect=True)
def test_every_operation(program):
    assert_operations_pass(program)


@pytest.mark.parametrize("flags", [(), ("--no-epilogues",)], ids=["with", "without"])
def test_gemms_with_and_without_epilogues(finetune, flags):
    assert_operations_pass(finetune.on_cards("1xA100", *flags), "[matmul]")


@pytest.mark.full
@pytest.mark.parametrize("card", ["1xL4", "1xH100"])
def test_attention_with_less_and_more_shared_memory(finetune, card):
    assert_operations_pass(finetune.on_cards(card), "[attention]")
