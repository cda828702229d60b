"""The check of layers and folders finds what it is meant to."""

import subprocess
import sys

import pytest

from harness import ROOT


@pytest.mark.parametrize(
    "files, named",
    [
        ({"lib/core/a.cpp": '#include "model/b.hpp"', "lib/model/b.hpp": ""}, "higher layer"),
        ({"lib/data/readers/a.cpp": '#include "data/store/b.hpp"', "lib/data/store/b.hpp": ""}, "higher layer"),
        ({"lib/model/a.cpp": "#include <cuda_runtime.h>"}, "CUDA header"),
        ({"lib/model/a.cpp": '#include "cpu/ops/b.hpp"', "kernels/cpu/ops/b.hpp": ""}, "Backend interface"),
        ({"lib/new/a.cpp": ""}, "no layer"),
        ({f"tests/data/test_{number}.py": "" for number in range(16)}, "16 source files"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_fault_is_named(tmp_path, files, named):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    command = [sys.executable, ROOT / "scripts/lib/check_layout.py", tmp_path]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 1 and named in result.stderr
