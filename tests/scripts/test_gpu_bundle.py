"""The bundle for a rented machine runs the tests that use cards, on whatever cards it finds."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from harness import DEADLINE_SECONDS, ROOT, virtual_gpu


@pytest.mark.full
def test_the_bundle_runs_the_suite_on_the_hosts_cards(finetune, tmp_path):
    bundle = tmp_path / "bundle"
    build = finetune.on_cards("1xT4").build
    subprocess.run([ROOT / "scripts/gpu-check.sh", "--build", build, "--bundle", bundle], check=True)
    # To the suite, an emulator that is already running is the host's hardware.
    chosen = "test_16_bit_training_matches_pytorch and ctrl or test_random_numbers_do_not_depend_on_the_ranks"
    command = [*virtual_gpu("1xA100", "--fast"), bundle / "scripts/gpu-check.sh", "--pytest", "-k", chosen]
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", "PYTEST_ADDOPTS": ""}
    result = subprocess.run(command, env=env, capture_output=True, text=True, timeout=DEADLINE_SECONDS)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "2 passed, 2 skipped" in result.stdout
    assert "needs 2 cards" in result.stdout and "needs a card like the P100" in result.stdout
