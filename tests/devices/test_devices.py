"""Which device and precision a run gets, and what it says when a card cannot be used."""

import dataclasses
import os
import re
import shutil
import subprocess

import pytest

from harness import CUDA_MODULE, case, virtual_gpu
from runs import EXPECTED, TOLERANCE

ONE_STEP = {"training": {"steps": 1}, "data": {"eval": None, "eval_fraction": 0}}


@pytest.fixture
def weightless(gpt2_copy):
    """A model whose weights cannot load, so any other complaint was made before they were needed."""
    (gpt2_copy / "model.safetensors").write_bytes(b"not weights")
    return gpt2_copy


@pytest.mark.parametrize(
    "flags, words",
    [(["none"], ["no NVIDIA GPU", "nvidia-smi"]), (["1xT4", "--driver", "none"], ["no NVIDIA driver", "install"])],
    ids=["no card", "no driver"],
)
def test_without_a_card_auto_says_why_and_cuda_is_an_error(finetune, train, flags, words):
    program = finetune.on_cards(*flags)
    run = train(program, device="auto", **ONE_STEP)
    assert run.summary["device"] == "cpu"
    assert words[0] in run.stderr
    refusal = train(program, device="cuda", status=2).stderr.splitlines()[-1]
    assert [word for word in words if word not in refusal] == [], refusal


def test_the_program_runs_without_its_cuda_module(finetune, train, tmp_path):
    (tmp_path / "alone").mkdir()
    shutil.copy(finetune.build / "finetune", tmp_path / "alone")
    program = dataclasses.replace(finetune, build=tmp_path / "alone")
    assert train(program, device="auto", **ONE_STEP).summary["device"] == "cpu"
    assert "scripts/build.sh" in train(program, device="cuda", status=2).stderr
    libraries = subprocess.run(["ldd", finetune.build / "finetune"], capture_output=True, text=True).stdout
    assert [name for name in ("libcudart", "libcublas", "libnccl") if name in libraries] == []


@pytest.mark.parametrize(
    "program, precision",
    [
        case("1xP100", "fp16"),
        case("1xV100", "fp16"),
        case("1xT4", "fp16"),
        case("1xA100", "bf16"),
        case("1xL4", "bf16"),
        case("1xH100", "bf16"),
    ],
    indirect=["program"],
)
def test_auto_takes_the_card_and_the_precision_that_suits_it(program, train, precision):
    run = train(program, device="auto", precision="auto", **ONE_STEP)
    assert (run.summary["device"], run.summary["precision"]) == ("cuda", precision)
    expected = EXPECTED["gpt2"]["adamw"]
    assert run.column("loss") == pytest.approx(expected["loss"][:1], rel=TOLERANCE[precision])
    assert run.column("grad_norm") == pytest.approx(expected["grad_norm"][:1], rel=TOLERANCE[precision])


@pytest.mark.parametrize(
    "flags, precision, words",
    [
        (["1xK80"], "auto", ["K80", "Kepler"]),
        (["1xT4", "--driver", "11.2"], "auto", ["driver", "11.2"]),
        (["1xT4"], "bf16", ["bf16", "T4", "fp16"]),
    ],
    ids=["card", "driver", "precision"],
)
def test_what_cannot_work_is_named_before_the_weights_load(finetune, train, weightless, flags, precision, words):
    run = train(finetune.on_cards(*flags), model=weightless, precision=precision, status=2)
    assert [word for word in words if word not in run.stderr.splitlines()[-1]] == [], run.stderr


def test_a_cuda_13_build_sends_a_p100_to_the_cuda_12_build(finetune, train, weightless):
    program = dataclasses.replace(finetune.on_cards("1xT4"), launcher=virtual_gpu("1xP100"))
    if b"libcudart.so.12" in (program.build / CUDA_MODULE).read_bytes():
        pytest.skip("this build uses CUDA 12")
    assert "scripts/build.sh --cuda 12" in train(program, model=weightless, status=2).stderr


@pytest.mark.parametrize("gpus, used", [("all", [0, 1, 2]), (2, [0, 1]), ([2], [2]), ([2, 0], [0, 2])], ids=str)
def test_gpus_chooses_the_cards(finetune, train, card_report, gpus, used):
    run = train(finetune.on_cards("3xT4", "--report", card_report.path), gpus=gpus, **ONE_STEP)
    assert run.summary["world_size"] == len(used)
    assert sorted(card["index"] for card in card_report.cards_used()) == used


@pytest.mark.parametrize("gpus", [3, [0, 2], [1, 1], 0], ids=str)
def test_gpus_that_are_not_there(finetune, train, gpus):
    assert "gpus" in train(finetune.on_cards("2xT4"), gpus=gpus, status=2).stderr.splitlines()[-1]


def test_device_cpu_leaves_the_card_alone(finetune, train, card_report):
    run = train(finetune.on_cards("1xT4", "--report", card_report.path), device="cpu", **ONE_STEP)
    assert run.summary["device"] == "cpu"
    assert card_report.cards_used() == []


def test_doctor_reports_the_cards_the_all_reduce_and_the_host(finetune):
    report = finetune.on_cards("2xT4").run("doctor").stdout.lower()
    assert [word for word in ("t4", "driver", "all-reduce", "ram", "disk", "/dev/shm") if word not in report] == []


@pytest.mark.parametrize(
    "flags, remedy", [(["1xT4", "--driver", "11.2"], "install driver"), (["1xK80"], "Kepler"), (["none"], "nvidia-smi")]
)
def test_doctor_gives_the_remedy(finetune, flags, remedy):
    result = finetune.on_cards(*flags).run("doctor", status=None)
    assert result.returncode in (0, 1, 2)
    assert remedy in result.stdout


def test_a_gpu_that_shares_the_hosts_ram_has_one_budget(finetune, train):
    config = train.configure(device="cuda", precision="bf16")

    def plan(card, host_bytes, status=0):
        arguments = ["plan", "--config", config, "--json", "--host-gib", host_bytes / 2**30]
        return finetune.on_cards(card).json(*arguments, status=status)

    separate, shared = plan("1xA100", 2**33), plan("1xOrin", 2**33)
    assert shared["host_bytes"] == separate["host_bytes"] + shared["device_bytes"]
    # Enough for the host's part, and enough for the GPU's, but not for both.
    scarce = separate["host_bytes"] + 2**20
    assert plan("1xA100", scarce)["fits"]
    refused = plan("1xOrin", scarce, status=3)
    assert "of free RAM" in refused["remedy"] and refused["memory"]["offload"] == "none"


def test_a_gpu_that_shares_the_hosts_ram_trains_within_what_the_host_has(finetune, train):
    program = finetune.on_cards("1xOrin")
    run = train(program, precision="fp32", **ONE_STEP)
    assert run.column("loss") == pytest.approx(EXPECTED["gpt2"]["adamw"]["loss"][:1], rel=TOLERANCE["fp32"])
    assert "the GPU's included" in run.stderr
    usable_gib = float(
        re.search(r"([\d.]+) GiB of .* usable, which is the host's RAM", program.run("doctor").stdout)[1]
    )
    assert usable_gib <= os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGESIZE") / 2**30
