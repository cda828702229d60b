"""Checks that includes point one way, that CUDA stays below the back-end seam, and that no folder outgrows one job.

usage: check_layout.py [ROOT]
"""

import collections
import re
import sys
from collections.abc import Iterator
from pathlib import Path

# From the bottom up. A file may include only its own layer and those before it. A folder that is not listed belongs to
# the layer of its parent.
LAYERS = [
    "lib/core",
    "lib/backend",
    "kernels/cpu",
    "kernels/cuda",
    "lib/devices",
    "lib/formats",
    "lib/hub",
    "lib/unicode",
    "lib/tokenizer",
    "lib/chat/jinja",
    "lib/chat",
    "lib/data",
    "lib/data/readers",
    "lib/data/examples",
    "lib/data/store",
    "lib/model",
    "lib/generate",
    "lib/report",
    "lib/train",
    "lib/plan",
    "lib/checkpoint",
    "lib/run/config",
    "lib/run/inputs",
    "lib/run/output",
    "lib/run",
    "lib/export",
    "apps/finetune",
]
# The rest of the program reaches the kernels through the Backend interface alone.
KERNEL_ENTRIES = {"kernels/cpu/open.hpp"}
CUDA_HEADER = re.compile(r"#include <(cuda|cublas|nccl)")
MOST_SOURCES = 15
SOURCES = {".cpp", ".cu", ".py", ".sh"}
CPP = {".cpp", ".hpp", ".cu", ".cuh"}


def layer_of(path: Path) -> int | None:
    return next((LAYERS.index(str(folder)) for folder in path.parents if str(folder) in LAYERS), None)


def include_faults(root: Path, path: Path) -> Iterator[str]:
    own = layer_of(path)
    if own is None:
        yield f"{path}: lies in no layer; add its folder to LAYERS in {Path(__file__).name}"
        return
    for number, line in enumerate((root / path).read_text().splitlines(), 1):
        if CUDA_HEADER.match(line) and LAYERS[own] != "kernels/cuda":
            yield f"{path}:{number}: includes a CUDA header above the back-end seam"
        quoted = re.match(r'#include "(.+)"', line)
        for target in (Path(base, quoted[1]) for base in ("lib", "kernels") if quoted):
            other = layer_of(target) if (root / target).exists() else None
            if other is None or other == own:
                continue
            if other > own:
                yield f"{path}:{number}: includes {target}, which lies in a higher layer"
            elif target.parts[0] == "kernels" and str(target) not in KERNEL_ENTRIES:
                yield f"{path}:{number}: includes {target}; use the Backend interface"


def faults(root: Path) -> Iterator[str]:
    def under(*folders: str) -> list[Path]:
        return sorted(path.relative_to(root) for folder in folders for path in (root / folder).rglob("*"))

    product = under("apps", "kernels", "lib")
    for path in product:
        if path.suffix in CPP:
            yield from include_faults(root, path)
    everything = product + under("benchmarks", "scripts", "tests")
    for folder, count in collections.Counter(path.parent for path in everything if path.suffix in SOURCES).items():
        if count > MOST_SOURCES:
            yield f"{folder}: has {count} source files, and a folder holds at most {MOST_SOURCES}; split it by job"


if __name__ == "__main__":
    found = list(faults(Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).resolve().parents[2]))
    sys.exit("\n".join(found) if found else None)
