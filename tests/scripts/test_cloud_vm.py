"""scripts/cloud-vm.sh, against stand-ins for the package manager, the driver, the network and the build."""

import hashlib
import shutil
import subprocess
import time

import pytest

from harness import DEADLINE_SECONDS, ROOT

MICROMAMBA = "#!/bin/sh\n"


def write_tool(path, body):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)


@pytest.fixture
def vm(tmp_path):
    """Runs the script on a machine with no driver and no conda. Gives the result and what the stand-ins were asked."""
    shutil.copytree(ROOT / "scripts", tmp_path / "scripts")
    (tmp_path / "run.json").write_text("{}")
    (tmp_path / "calls").touch()
    (tmp_path / "pci/0").mkdir(parents=True)
    record = f'echo "${{0##*/}} $*" >>{tmp_path}/calls'
    tools = {
        "bin/nvidia-smi": f"test -e {tmp_path}/loaded",
        "bin/modprobe": f"touch {tmp_path}/loaded",
        "bin/dpkg-query": "true",
        "bin/apt-cache": "true",
        "bin/apt-get": record,
        "bin/sudo": '"$@"',
        "bin/curl": f'case "$*" in *.sha256) echo "$CHECKSUM" ;; *) printf "{MICROMAMBA}" >"$6" ;; esac',
        "scripts/build.sh": f"{record}; echo {tmp_path}/finetune",
        "finetune": f'{record}; test "$1" != plan || exit "$PLAN_STATUS"',
    }
    for name, body in tools.items():
        write_tool(tmp_path / name, body)
    for name in [
        "bash",
        "env",
        "grep",
        "dirname",
        "basename",
        "uname",
        "mkdir",
        "touch",
        "chmod",
        "mv",
        "sha256sum",
        "setsid",
    ]:
        (tmp_path / "bin" / name).symlink_to(shutil.which(name))

    def run(vendor="0x10de", plan_status=0, checksum=None):
        (tmp_path / "pci/0/vendor").write_text(f"{vendor}\n")
        variables = {
            "PATH": f"{tmp_path}/bin",
            "FINETUNE_CACHE": f"{tmp_path}/cache",
            "FINETUNE_PCI_DEVICES": f"{tmp_path}/pci",
            "PLAN_STATUS": str(plan_status),
            "CHECKSUM": checksum or hashlib.sha256(MICROMAMBA.encode()).hexdigest(),
        }
        command = ["scripts/cloud-vm.sh", "run.json", "--set", "seed=1"]
        result = subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True)
        deadline = time.monotonic() + DEADLINE_SECONDS
        while result.returncode == 0 and "finetune --config" not in (tmp_path / "calls").read_text():
            assert time.monotonic() < deadline
            time.sleep(0.02)
        return result, (tmp_path / "calls").read_text()

    return run


def test_a_bare_gpu_machine_ends_with_the_job_running(vm, tmp_path):
    result, calls = vm()
    assert result.returncode == 0, result.stderr
    assert "nvidia-driver-580-server" in calls
    assert (tmp_path / "cache/bin/micromamba").read_text() == MICROMAMBA
    assert calls.splitlines()[-5:] == [
        "build.sh --this-machine --cuda 12",
        "finetune doctor",
        "finetune data --config run.json --set seed=1 --show 0",
        "finetune plan --config run.json --set seed=1",
        "finetune --config run.json --set seed=1",
    ]


def test_a_machine_with_no_card_gets_no_driver(vm):
    result, calls = vm(vendor="0x8086")
    assert result.returncode == 0, result.stderr
    assert calls.splitlines()[0] == "build.sh --this-machine"


def test_a_run_that_does_not_fit_is_not_started(vm):
    result, calls = vm(plan_status=3)
    assert result.returncode == 3
    assert "finetune --config" not in calls


def test_a_damaged_download_is_not_used(vm, tmp_path):
    result, _ = vm(checksum="0" * 64)
    assert (result.returncode, "damaged" in result.stderr) == (2, True)
    assert not (tmp_path / "cache/bin/micromamba").exists()
