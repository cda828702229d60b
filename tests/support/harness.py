"""Runs the built program the way a user's shell would, on the CPU, on virtual cards or on real ones."""

import contextlib
import dataclasses
import json
import os
import re
import signal
import subprocess
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
FIXTURES = ROOT / "tests/fixtures"
BUILD = Path(os.environ.get("FINETUNE_BUILD", ROOT / "build")).resolve()
BUILD_CUDA12 = Path(os.environ.get("FINETUNE_BUILD_CUDA12", ROOT / "build-cuda12")).resolve()
CUDA_MODULE = "libfinetune-cuda.so"
ARROW_MODULE = "libfinetune-arrow.so"
OLD_CARDS = ("P100", "V100")
# Only a guard against hanging for ever: no test depends on how long a command takes.
DEADLINE_SECONDS = 900


@dataclasses.dataclass(frozen=True)
class Program:
    """`finetune` from one build folder, behind an optional launcher. In `env`, None removes a variable."""

    build: Path
    launcher: tuple = ()
    env: dict = dataclasses.field(default_factory=dict)
    device: str = "cpu"
    real_cards: tuple = ()  # their compute capabilities, under --device cuda

    def start(self, *args, env=None, cwd=None, executable="finetune", stdin=subprocess.DEVNULL):
        """Starts the program as the leader of its own process group, with its output piped."""
        variables = {**os.environ, **self.env, **(env or {})}
        return subprocess.Popen(
            [str(word) for word in (*self.launcher, self.build / executable, *args)],
            env={name: str(value) for name, value in variables.items() if value is not None},
            cwd=cwd,
            stdin=stdin,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,
        )

    def run(self, *args, status=0, **options):
        """Runs to the end and checks the exit status, unless `status` is None. The result has stdout and stderr."""
        return finish(self.start(*args, **options), status)

    def json(self, *args, **options):
        return json.loads(self.run(*args, **options).stdout)

    def converse(self, *args, lines):
        """Gives `generate --interactive --json` the lines, and returns its replies."""
        process = self.start("generate", *args, "--interactive", "--json", stdin=subprocess.PIPE)
        process.stdin.write("".join(f"{line}\n" for line in lines).encode())
        return [json.loads(line) for line in finish(process).stdout.split("\n") if line]

    def with_env(self, **variables):
        return dataclasses.replace(self, env={**self.env, **variables})

    def on_cards(self, gpus, *flags, check_memory=True):
        """The program on virtual cards such as "2xT4". `flags` go to scripts/virtual-gpu.sh.

        Under --device cuda, as many real cards stand in for them."""
        env = {**self.env, "CUDA_VISIBLE_DEVICES": None, "FINETUNE_CHECK_MEMORY": "1" if check_memory else None}
        if self.real_cards:
            return Program(self.build, env=env | {"CUDA_VISIBLE_DEVICES": self.stand_ins(gpus, flags)}, device="cuda")
        build = BUILD_CUDA12 if gpus.endswith(OLD_CARDS) else self.build
        if not (build / CUDA_MODULE).exists():
            pytest.skip(f"{build.name}/ has no CUDA back end")
        return Program(build, launcher=virtual_gpu(gpus, *flags), env=env, device="cuda")

    def stand_ins(self, gpus, flags):
        count, name = gpus.split("x")
        chosen = self.real_cards[: int(count)]
        if set(flags) - {"--fast"}:
            pytest.skip("needs the virtual GPU")
        if len(chosen) < int(count):
            pytest.skip(f"needs {count} cards")
        # A test names a T4 for any card, an A100 for bf16, and an older card for code without tensor cores.
        if (name == "A100" and min(chosen) < 80) or (name in OLD_CARDS and max(chosen) >= 75):
            pytest.skip(f"needs a card like the {name}")
        visible = os.environ.get("CUDA_VISIBLE_DEVICES") or ",".join(map(str, range(len(chosen))))
        return ",".join(visible.split(",")[: len(chosen)])


@dataclasses.dataclass(frozen=True)
class CardReport:
    """The file that the virtual GPU's --report writes."""

    path: Path

    def cards_used(self):
        lines = self.path.read_text().splitlines() if self.path.exists() else []
        return [card for line in lines for card in json.loads(line)["devices"] if card["launches"] > 0]


def find_real_cards():
    """The compute capability of each card that the build can open."""
    listing = Program(BUILD).run("[cards]", env={"FINETUNE_TEST_DEVICE": "cuda"}, executable="operations_tests")
    return tuple(int(number) for number in re.findall(r"(?m)^card .*, sm_(\d+),", listing.stdout))


def virtual_gpu(gpus, *flags):
    return ROOT / "scripts/virtual-gpu.sh", "--gpus", gpus, *flags, "--"


def on(*devices):
    """Runs a test once on each device, as its `program` fixture."""
    return pytest.mark.parametrize("program", [case(device) for device in devices], indirect=True)


def case(device, *values, full=False):
    """Parameters that start with a device. The emulator takes `full` ones, and old cards, only with --full."""
    marks = [] if device == "cpu" else [pytest.mark.cards]
    if full or device.endswith(OLD_CARDS):
        marks.append(pytest.mark.slow_to_emulate)
    return pytest.param(device, *values, marks=marks)


def finish(process, status=0):
    """Waits for a process from Program.start, and ends its whole group if it hangs or the test is interrupted."""
    try:
        stdout, stderr = process.communicate(timeout=DEADLINE_SECONDS)
    except BaseException:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        raise
    # Decoded by hand, because text mode would turn the program's \r into \n.
    result = subprocess.CompletedProcess(
        process.args, process.returncode, stdout.decode(errors="replace"), stderr.decode(errors="replace")
    )
    if status is not None and result.returncode != status:
        pytest.fail(f"{' '.join(result.args)}\nexited {result.returncode}, not {status}:\n{result.stderr}")
    return result


def family_of(process):
    """The ids of the living processes in the session that `process` was started to lead, itself included."""
    found = []
    for path in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            state, _, _, session = path.read_text().rpartition(")")[2].split()[:4]
            if int(session) == process.pid and state != "Z":
                found.append(int(path.parent.name))
    return sorted(found)


def threads_of(process):
    """The fields that /proc gives as the status of each thread."""
    found = []
    for path in Path(f"/proc/{process.pid}/task").glob("*/status"):
        with contextlib.suppress(OSError):
            fields = (line.partition(":") for line in path.read_text().splitlines())
            found.append({name: value.strip() for name, _, value in fields})
    return found


def wait_until(condition):
    deadline = time.monotonic() + DEADLINE_SECONDS
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)
