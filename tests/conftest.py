"""Fixtures for the tests that run the built program. A test marked `full` runs only with --full."""

import dataclasses
import shutil
import subprocess
from pathlib import Path

import pytest

import tiny_adapters
import tiny_models
from harness import BUILD, ROOT, CardReport, Program, find_real_cards
from runs import Trainer


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="also use PyTorch, real hub models and the CUDA 12 build")
    parser.addoption(
        "--device",
        choices=["virtual", "cuda"],
        default="virtual",
        help="cuda runs only the tests that use cards, on this host's real ones",
    )


def pytest_collection_modifyitems(config, items):
    real = config.getoption("--device") == "cuda"
    waiting = set() if config.getoption("--full") else {"full"} if real else {"full", "slow_to_emulate"}

    def is_wanted(item):
        marks = {mark.name for mark in item.iter_markers()}
        return not marks & waiting and ("cards" in marks or not real)

    config.hook.pytest_deselected(items=[item for item in items if not is_wanted(item)])
    items[:] = filter(is_wanted, items)


@pytest.fixture(scope="session")
def finetune(request):
    """The program with no card in sight and the hub off. A test of the hub passes env={"HF_HUB_OFFLINE": None}."""
    if not (BUILD / "finetune").exists():
        pytest.fail(f"{BUILD}/finetune is missing; run scripts/build.sh or set FINETUNE_BUILD", pytrace=False)
    # Tests run side by side, so idle OpenMP threads must sleep rather than spin.
    env = {"CUDA_VISIBLE_DEVICES": "", "HF_HUB_OFFLINE": "1", "OMP_WAIT_POLICY": "passive"}
    # Without bf16 instructions, "auto" means fp32 on every machine that runs the tests.
    env["ONEDNN_MAX_CPU_ISA"] = "AVX512_CORE_VNNI"
    return Program(
        BUILD, env=env, real_cards=find_real_cards() if request.config.getoption("--device") == "cuda" else ()
    )


@pytest.fixture
def program(request, finetune):
    """The program on the device that the test is parametrised with: "cpu", or cards such as "1xT4"."""
    return finetune if request.param == "cpu" else finetune.on_cards(request.param)


@pytest.fixture
def mpirun(finetune):
    """Gives the program under `mpirun -n RANKS`, talking through shared memory and loopback only."""
    libraries = subprocess.run(["ldd", finetune.build / "finetune"], capture_output=True, text=True).stdout
    if not shutil.which("mpirun") or ("libmpi" not in libraries and not list(finetune.build.glob("*mpi*.so"))):
        pytest.skip("needs Open MPI, and a build that found it")
    options = ["--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "--mca", "oob_tcp_if_include", "lo"]
    options += ["--mca", "pml", "ob1", "--mca", "btl", "self,vader"]
    return lambda ranks: dataclasses.replace(finetune, launcher=("mpirun", *options, "-n", ranks))


@pytest.fixture
def card_report(tmp_path):
    return CardReport(tmp_path / "cards.jsonl")


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    """The folder of the tiny models, their rows and their adapters. Tests only read it."""
    return tiny_adapters.write_all(tiny_models.write_all(tmp_path_factory.mktemp("models")))


@pytest.fixture
def gpt2_copy(models, tmp_path):
    """A copy of the tiny GPT-2 for a test to alter."""
    return shutil.copytree(models / "gpt2", tmp_path / "gpt2-copy")


@pytest.fixture
def train(models, tmp_path):
    return Trainer(models, tmp_path)


@pytest.fixture(scope="session")
def reference():
    """The module that runs PyTorch and transformers. For `full` tests."""
    import pytorch_reference

    return pytorch_reference


@pytest.fixture(scope="session")
def peft_reference():
    """The module that runs PEFT. For `full` tests."""
    import peft_reference

    return peft_reference


@pytest.fixture(scope="session")
def shared_data():
    """A real corpus and CTRL's real tokenizer, which are not part of the repository."""
    folder = ROOT.parent / "shared/data"
    if not folder.is_dir():
        pytest.skip("../shared/data is absent")
    return folder


@pytest.fixture(scope="session")
def distilgpt2():
    """The folder of the real model in the standard cache, fetched by Hugging Face's own client. For `full` tests."""
    from huggingface_hub import hf_hub_download

    files = ["model.safetensors", "tokenizer.json", "tokenizer_config.json", "vocab.json", "merges.txt", "config.json"]
    paths = [hf_hub_download("distilbert/distilgpt2", file) for file in files]
    return Path(paths[-1]).parent


@pytest.fixture(scope="session")
def smollm2():
    """The same for SmolLM2-135M-Instruct."""
    from huggingface_hub import hf_hub_download

    files = ["model.safetensors", "tokenizer.json", "tokenizer_config.json", "generation_config.json", "config.json"]
    paths = [hf_hub_download("HuggingFaceTB/SmolLM2-135M-Instruct", file) for file in files]
    return Path(paths[-1]).parent
