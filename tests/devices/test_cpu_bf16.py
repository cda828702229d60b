"""A processor with bf16 instructions trains in bf16 unless it is told otherwise."""

import os
import subprocess
from pathlib import Path

import pytest

from runs import assert_trained_like_pytorch, generate, score


@pytest.fixture
def claiming_bf16(finetune, tmp_path):
    """The program, told that oneDNN found AVX512-BF16. Where oneDNN has no such code, the GEMMs are widened."""
    source, library = tmp_path / "isa.c", tmp_path / "isa.so"
    source.write_text("int dnnl_get_effective_cpu_isa(void) { return 0xe7; }")
    subprocess.run(["cc", "-shared", "-fPIC", source, "-o", library], check=True)
    sanitizer = os.environ.get("ASAN_OPTIONS", "") + ":verify_asan_link_order=0"
    return finetune.with_env(LD_PRELOAD=library, ASAN_OPTIONS=sanitizer)


def test_auto_trains_in_bf16_only_with_the_instructions(finetune, claiming_bf16, train):
    assert train(finetune).summary["precision"] == "fp32"
    assert train(claiming_bf16, precision="fp32").summary["precision"] == "fp32"
    run = train(claiming_bf16)
    assert (
        run.summary["precision"] == claiming_bf16.json("plan", "--config", run.config, "--json")["precision"] == "bf16"
    )
    assert_trained_like_pytorch(finetune, run, precision="bf16")


def test_generate_and_eval_stay_in_fp32(finetune, claiming_bf16, models):
    model, rows = models / "gpt2", models / "gpt2-eval.jsonl"
    assert generate(claiming_bf16, model)["logits"] == generate(finetune, model)["logits"]
    assert score(claiming_bf16, model, rows)["loss"] == score(finetune, model, rows)["loss"]


@pytest.mark.parametrize("began_in", ["fp32", "bf16"])
def test_a_run_keeps_its_precision_on_another_processor(finetune, claiming_bf16, train, began_in):
    first, second = (finetune, claiming_bf16) if began_in == "fp32" else (claiming_bf16, finetune)
    run = train(first, training={"steps": 2, "save_every": 1})
    assert "Resuming" in second.run("--config", run.config, "--set", "training.steps=4").stderr
    assert (len(run.metrics), run.summary["precision"]) == (4, began_in)


@pytest.mark.skipif("avx512_bf16" not in Path("/proc/cpuinfo").read_text(), reason="needs AVX512-BF16")
@pytest.mark.parametrize("name", ["gpt2", "llama"])
def test_real_instructions_match_pytorch(finetune, train, name):
    run = train(finetune.with_env(ONEDNN_MAX_CPU_ISA=None), name)
    assert run.summary["precision"] == "bf16"
    assert_trained_like_pytorch(finetune, run, name, precision="bf16")
