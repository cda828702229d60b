"""The choices that scripts/build.sh makes, against stand-ins for its tools, and the quickstart with no hub."""

import os
import shutil
import socket
import subprocess

import pytest

from harness import DEADLINE_SECONDS, ROOT


@pytest.fixture
def checkout(tmp_path):
    """A copy of the scripts and what they read, so that nothing they write lands in the repository."""
    for folder in ("scripts", "configs", "requirements"):
        shutil.copytree(ROOT / folder, tmp_path / "checkout" / folder)
    shutil.copy(ROOT / "environment.yml", tmp_path / "checkout")
    return tmp_path / "checkout"


def run_script(script, *arguments, **variables):
    env = os.environ | {name: str(value) for name, value in variables.items()}
    result = subprocess.run([script, *arguments], env=env, capture_output=True, text=True, timeout=DEADLINE_SECONDS)
    assert result.returncode == 0, result.stderr
    return result


@pytest.mark.parametrize(
    "card, toolkit, flags, folder, option",
    [
        ("", "13.0", [], "build", "-UCMAKE_CUDA_ARCHITECTURES"),
        ("", "13.0", ["--this-machine"], "build", "-DFINETUNE_CUDA=OFF"),
        ("", "13.0", ["--cuda", "12"], "build-cuda12", "--preset cuda12"),
        ("8.0 7.5 8.0", "13.0", ["--this-machine"], "build", "-DCMAKE_CUDA_ARCHITECTURES=75;80"),
        ("6.0", "13.0", ["--this-machine"], "build-cuda12", "-DCMAKE_CUDA_ARCHITECTURES=60"),
        ("7.0", "13.0", [], "build-cuda12", "--preset cuda12"),
        ("6.0", "12.4", [], "build", "--preset default"),
    ],
    ids=str,
)
def test_the_build_suits_the_cards_and_the_toolkit(checkout, tmp_path, card, toolkit, flags, folder, option):
    tools = {
        "nvidia-smi": f"printf '%s\\n' {card}",
        "nvcc": f"echo 'Cuda compilation tools, release {toolkit}, V{toolkit}.1'",
        "dpkg-query": "echo installed",
        "micromamba": 'mkdir -p "$FINETUNE_CACHE/cuda12"',
        "cmake": 'echo "cmake $*"',
    }
    (tmp_path / "bin").mkdir()
    for name, body in tools.items():
        (tmp_path / "bin" / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / "bin" / name).chmod(0o755)
    (tmp_path / "cache/arrow").mkdir(parents=True)
    shutil.copy(ROOT / "requirements/arrow.txt", tmp_path / "cache/arrow")
    variables = {"PATH": f"{tmp_path}/bin:{os.environ['PATH']}", "FINETUNE_CACHE": tmp_path / "cache", "CUDACXX": ""}
    result = run_script(checkout / "scripts/build.sh", *flags, **variables)
    assert result.stdout == f"{checkout / folder}/finetune\n"
    assert option in result.stderr


def test_the_quickstart_trains_from_scratch_when_the_hub_is_out_of_reach(finetune, checkout, tmp_path):
    with socket.socket() as refusing:
        refusing.bind(("127.0.0.1", 0))
        hub = {"HF_ENDPOINT": f"http://127.0.0.1:{refusing.getsockname()[1]}", "no_proxy": "127.0.0.1"}
        variables = finetune.env | hub | {"HF_HUB_OFFLINE": "0", "HF_HUB_CACHE": tmp_path / "hub"}
        result = run_script(checkout / "scripts/quickstart.sh", finetune.build / "finetune", **variables)
    assert "cannot reach" in result.stderr
    before, after = result.stdout.split("--- After")
    assert " reports: " not in before
    assert " reports: " in after
