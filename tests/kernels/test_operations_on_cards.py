"""The C++ suite of single operations, which ctest runs on the CPU, on each generation of virtual card."""

import pytest

from harness import case


@pytest.mark.parametrize("program", [case("1xT4"), case("1xA100", full=True), case("1xP100")], indirect=True)
def test_every_operation(program):
    result = program.run(env={"FINETUNE_TEST_DEVICE": "cuda"}, executable="operations_tests", status=None)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "passed" in result.stdout
