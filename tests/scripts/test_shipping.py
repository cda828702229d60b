"""The archive of scripts/package.sh and the tree of cmake --install, used from outside the checkout."""

import dataclasses
import importlib.util
import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from harness import ARROW_MODULE, BUILD, BUILD_CUDA12, CUDA_MODULE, DEADLINE_SECONDS, ROOT
from runs import assert_trained_like_pytorch, score
from tiny_models import read_rows

# The C library and the driver are all that the archive may take from its host.
HOST_LIBRARY = re.compile(r"(ld-linux.*|lib(c|m|mvec|dl|rt|pthread|resolv|util|nss_.*|cuda|nvidia-.*))\.so.*")
COMMANDS = ["generate", "eval", "tokenize", "data", "plan", "export", "init", "doctor"]


def call(*command, status=0):
    result = subprocess.run(command, capture_output=True, text=True, timeout=DEADLINE_SECONDS)
    assert result.returncode == status, result.stderr
    return result


def watching_the_loader(program, folder):
    folder.mkdir()
    return program.with_env(LD_DEBUG="libs", LD_DEBUG_OUTPUT=folder / "log")


def libraries_loaded(folder):
    logs = "".join(log.read_text() for log in folder.iterdir())
    return {Path(os.path.normpath(path)) for path in re.findall(r"calling init: (.+)", logs)}


def assert_has_the_modules_of(build, prefix):
    version = call(build / "finetune", "--version").stdout
    assert (prefix / "lib/finetune" / CUDA_MODULE).exists() == ("CUDA: none" not in version)
    assert (prefix / "lib/finetune/libfinetune-mpi.so").exists() == ("MPI: yes" in version)
    assert (prefix / "lib/finetune" / ARROW_MODULE).exists() == (build / ARROW_MODULE).exists()


def assert_reads_parquet(program, prefix, models, folder):
    """If it was built to, and then with the Arrow that came with it."""
    if not (prefix / "lib/finetune" / ARROW_MODULE).exists() or not importlib.util.find_spec("pyarrow"):
        return
    import pyarrow.parquet

    rows = models / "gpt2-eval.jsonl"
    pyarrow.parquet.write_table(pyarrow.table(pyarrow.array(read_rows(rows))), folder / "rows.parquet")
    program = watching_the_loader(program, folder / "arrow loader")
    assert score(program, models / "gpt2", folder / "rows.parquet") == score(program, models / "gpt2", rows)
    loaded = [path for path in libraries_loaded(folder / "arrow loader") if re.search("arrow|parquet", path.name)]
    assert [path.parent for path in loaded] == [prefix / "lib/finetune"] * 3


@pytest.mark.parametrize(
    "build", [BUILD, pytest.param(BUILD_CUDA12, marks=pytest.mark.full)], ids=["default", "cuda12"]
)
def test_the_archive_trains_and_generates_with_only_the_c_library_of_its_host(finetune, train, tmp_path, build):
    if not (build / "finetune").exists():
        pytest.skip(f"{build.name}/ is not built")
    packed = call(ROOT / "scripts/package.sh", "--build", build, "--output", tmp_path / "dist")
    archive = Path(packed.stdout.strip())
    assert list((tmp_path / "dist").iterdir()) == [archive]
    call("tar", "-C", tmp_path, "-xf", archive)
    prefix = (tmp_path / archive.name.removesuffix(".tar.gz")).rename(tmp_path / "déjà moved")
    assert_has_the_modules_of(build, prefix)

    (tmp_path / "path").mkdir()
    (tmp_path / "path/finetune").symlink_to(prefix / "bin/finetune")
    # An activated conda environment offers libraries of the same names.
    (tmp_path / "path/libstdc++.so.6").write_text("another version")
    linked = dataclasses.replace(finetune, build=tmp_path / "path").with_env(PATH="", LD_LIBRARY_PATH=tmp_path / "path")
    program = watching_the_loader(linked, tmp_path / "loader")
    run = train(program, device="auto")
    assert run.summary["device"] == "cpu"
    assert_trained_like_pytorch(program, run)
    ours = {path for path in libraries_loaded(tmp_path / "loader") if not HOST_LIBRARY.fullmatch(path.name)}
    assert {path.parent for path in ours} == {prefix / "lib/finetune"}
    assert_reads_parquet(linked, prefix, train.models, tmp_path)

    bundled = {path.name for path in (prefix / "lib/finetune").iterdir() if not path.name.startswith("libfinetune")}
    assert not [name for name in bundled if HOST_LIBRARY.fullmatch(name) or name.startswith("libmpi")]
    index = (prefix / "share/doc/finetune/licences/index.txt").read_text()
    packages = dict(line.split()[:2] for line in index.splitlines())
    assert packages.keys() == bundled | {"CLI11", "nlohmann_json"}
    if shutil.which("dpkg-query"):
        cxx_licences = prefix / "share/doc/finetune/licences" / packages["libstdc++.so.6"]
        assert any("GCC Runtime Library Exception" in file.read_text() for file in files_under(cxx_licences))

    if (prefix / "lib/finetune" / CUDA_MODULE).exists():
        on_card = dataclasses.replace(finetune.on_cards("1xT4", "--fast"), build=prefix / "bin")
        assert_trained_like_pytorch(finetune, train(on_card, precision="fp32"))


def files_under(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


@pytest.mark.parametrize(
    "arguments, cause",
    [
        (["--build", ROOT / "docs"], "holds no built program; run scripts/build.sh"),
        (["--build", BUILD, "--cuda", "12"], "leave out --cuda"),
        (["--cuda", "11"], "--cuda takes 12"),
    ],
    ids=["no program", "two builds", "toolkit"],
)
def test_packaging_refuses_bad_arguments(tmp_path, arguments, cause):
    assert cause in call(ROOT / "scripts/package.sh", *arguments, "--output", tmp_path / "dist", status=2).stderr
    assert not (tmp_path / "dist").exists()


def test_the_installed_program_finds_its_modules_and_trains_its_sample(finetune, models, tmp_path):
    prefix = tmp_path / "my prefix"
    call("cmake", "--install", BUILD, "--prefix", prefix)
    assert_has_the_modules_of(BUILD, prefix)
    program = watching_the_loader(dataclasses.replace(finetune, build=prefix / "bin"), tmp_path / "loader")
    config = prefix / "share/finetune/configs/quickstart-offline.json"
    program.run("--config", config, "--set", f"output={tmp_path}/out", "training.steps=2", "threads=1", cwd=tmp_path)
    arguments = ["--model", "out/model", "--prompt", "The", "--max-new-tokens", 3, "--ignore-eos", "--json"]
    assert len(program.json("generate", *arguments, cwd=tmp_path)["token_ids"]) == 3
    modules = {path for path in libraries_loaded(tmp_path / "loader") if path.name == CUDA_MODULE}
    assert modules == set(prefix.glob(f"lib/finetune/{CUDA_MODULE}"))
    assert_reads_parquet(program, prefix, models, tmp_path)


def test_the_version_agrees_with_the_cuda_module_without_loading_it(finetune, tmp_path):
    version = watching_the_loader(finetune, tmp_path / "loader").run("--version").stdout
    assert re.fullmatch(r"finetune \d+\.\d+\.\d+\nCUDA: .+\nMPI: (yes|no)\n", version)
    names = [path.name for path in libraries_loaded(tmp_path / "loader")]
    assert "libc.so.6" in names
    assert not [name for name in names if re.search("[-b]cuda|cublas|nccl|libmpi|arrow", name)]
    built = re.search(r"built with CUDA (\S+) for architectures (.+)", finetune.run("doctor", status=None).stdout)
    assert (f"CUDA: {built[1]}, for architectures {built[2]}\n" if built else "CUDA: none\n") in version


@pytest.mark.parametrize("command", [[], *([name] for name in COMMANDS)], ids=str)
def test_every_help_ends_with_examples_that_the_program_accepts(finetune, tmp_path, command):
    text = finetune.run(*command, "--help").stdout.split("\nExamples:\n")[1]
    examples = [shlex.split(line.split(" > ")[0])[1:] for line in text.splitlines() if line.startswith("  finetune ")]
    assert examples
    for words in examples:
        assert words[: len(command)] == command
        # The files that they name are absent, so each ends at once, but after its flags were read.
        result = finetune.run(*words, status=None, cwd=tmp_path, env={"HF_HUB_CACHE": tmp_path})
        assert result.returncode == 2 or words == ["doctor"]
        assert "--help" not in result.stderr
