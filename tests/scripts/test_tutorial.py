"""The commands of docs/tutorial.md, as they stand there, with the program of the archive. The run is cut short."""

import dataclasses
import json
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from harness import BUILD, DEADLINE_SECONDS, ROOT
from llama_cpp import llama_cpp

STEPS = 30


def commands_in(page):
    blocks = re.findall(r"(?s)```sh\n(.*?)```", page)
    return [shlex.split(line) for block in blocks for line in block.replace("\\\n", "").splitlines()]


@pytest.fixture
def unpacked(finetune, tmp_path):
    command = [ROOT / "scripts/package.sh", "--build", BUILD, "--output", tmp_path]
    packed = subprocess.run(command, check=True, capture_output=True, text=True, timeout=DEADLINE_SECONDS)
    archive = Path(packed.stdout.strip())
    subprocess.run(["tar", "-C", tmp_path, "-xf", archive], check=True)
    return tmp_path / archive.name.removesuffix(".tar.gz")


@pytest.mark.full
@pytest.mark.usefixtures("smollm2")
def test_it_goes_from_parquet_to_a_scored_4_bit_gguf_that_answers_in_llama_cpp(finetune, unpacked, tmp_path):
    program = dataclasses.replace(finetune, build=unpacked / "bin").with_env(PATH="")
    folder = shutil.copytree(unpacked / "share/finetune/configs/tutorial", tmp_path / "work")
    page = (ROOT / "docs/tutorial.md").read_text()
    *ours, theirs = commands_in(page)
    shortened = {
        "--config": ["--set", f"training.steps={STEPS}", "training.epochs=null", "training.eval_every=0"],
        "eval": ["--json"],
    }
    printed = {}
    for name, command, *arguments in ours:
        assert name == "finetune"
        target = arguments.pop() if ">" in arguments else None
        arguments = [word for word in arguments if word != ">"] + shortened.get(command, [])
        printed[command] = program.run(command, *arguments, cwd=folder).stdout
        if target:
            (folder / target).write_text(printed[command])

    answer = printed["generate"].strip()
    assert f"```json\n{answer}\n```" in page
    scored = json.loads(printed["eval"])
    assert scored["exact_match"] >= 0.5 and scored["baseline"]["exact_match"] == 0
    before, after = map(float, re.findall(r"loss ([\d.]+)", printed["export"]))
    assert before == pytest.approx(scored["loss"], abs=1e-4) and after < scored["baseline"]["loss"] / 10
    with llama_cpp(folder / theirs[theirs.index("--model") + 1]) as server:
        prompt = server.render([{"role": "user", "content": theirs[-1]}])
        assert server.greedy(prompt, 48)["content"] == answer
