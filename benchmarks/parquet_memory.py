"""Measures the RAM that `finetune data` takes on a Parquet file of 1 GB, and fails unless it is under 400 MB.

The file is one row group, which is the hardest layout to stream. Most of it is a nested column that is decoded and
parsed but not trained on, since prepare_data.py measures the tokenizer. Needs 2 GB of disk, and as much RAM to write.
"""

import multiprocessing
import os
import sys
import tempfile
import time
from pathlib import Path

from measured_runs import ROOT, argument_parser, measure, processor, write_config

MB = 10**6
FILE_BYTES = 1000 * MB
MOST_RAM_BYTES = 400 * MB
TURN_BYTES = 1000


def write_rows(path: Path) -> None:
    import numpy as np
    import pyarrow as pa
    import pyarrow.parquet as pq

    turns = FILE_BYTES // TURN_BYTES
    letters = np.random.default_rng(0).integers(ord("a"), ord("z") + 1, FILE_BYTES, dtype=np.uint8)
    ends = np.arange(turns + 1, dtype=np.int64) * TURN_BYTES
    contents = pa.LargeStringArray.from_buffers(turns, pa.py_buffer(ends), pa.py_buffer(letters))
    messages = pa.StructArray.from_arrays(
        [pa.array(["user", "assistant"] * (turns // 2)), contents], ["role", "content"]
    )
    thread = pa.ListArray.from_arrays(np.arange(0, turns + 1, 2, dtype=np.int32), messages)
    text = [f"Day {day}. The lamp was lit at dusk." for day in range(len(thread))]
    pq.write_table(pa.table({"text": text, "thread": thread}), path, row_group_size=turns)


def main() -> None:
    finetune = argument_parser(__doc__).parse_args().finetune
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "rows.parquet")
        writer = multiprocessing.Process(target=write_rows, args=(path,))
        writer.start()
        writer.join()
        os.environ["FINETUNE_CACHE"] = folder
        data = {"train": path, "sequence_length": 64}
        config = write_config({"model": ROOT / "configs/quickstart/tiny-model", "data": data}, Path(folder, "run"))
        start = time.monotonic()
        finished = measure([finetune, "data", "--config", config, "--show", "0"], quiet=True)
        peak = finished.peak_resident_bytes
        print(f"{processor()}\n{finished.stdout}", end="")
        print(f"{path.stat().st_size / MB:.0f} MB in {time.monotonic() - start:.0f} s, with {peak / MB:.0f} MB of RAM")
    if peak >= MOST_RAM_BYTES:
        sys.exit(f"That is not under {MOST_RAM_BYTES // MB} MB")


if __name__ == "__main__":
    main()
