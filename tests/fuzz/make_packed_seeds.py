"""Writes tests/fixtures/packed: the same few rows in each container, from which the `unpacking` fuzz target starts.

usage: python tests/fuzz/make_packed_seeds.py
"""

import datetime
import decimal
import io
import tarfile
import zipfile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

PACKED = Path(__file__).parents[1] / "fixtures/packed"
LINES = b'{"text": "one"}\n{"text": "two"}\n'


def tables():
    """Between them they have each kind of column that is written as JSON in its own way."""
    turns = [{"role": "user", "content": 'A "b"\n'}, {"role": "assistant", "content": None}]
    nested = {
        "messages": [turns, None],
        "system": pa.array(["Be brief.", "Be kind."]).dictionary_encode(),
        "tools": pa.array(['[\n{"name": "f"}]', None], pa.json_()),
        "tags": pa.array([[("a", 1)], []], pa.map_(pa.string(), pa.int8())),
    }
    flat = {
        "text": pa.array(["naïve", ""], pa.large_string()),
        "bytes": [b"text", b"\xff\x00"],
        "score": [0.5, float("nan")],
        "price": [decimal.Decimal("1.50"), None],
        "when": [datetime.datetime(2020, 1, 2, 3, 4), None],
        "keep": [True, False],
    }
    return {"nested": pa.table(nested), "flat": pa.table(flat)}


if __name__ == "__main__":
    PACKED.mkdir(exist_ok=True)
    for name, table in tables().items():
        pq.write_table(table, PACKED / f"{name}.parquet", compression="none", write_statistics=False)
        for ending, new in {"feather": pa.ipc.new_file, "arrow": pa.ipc.new_stream}.items():
            with new(PACKED / f"{name}.{ending}", table.schema) as writer:
                writer.write_table(table)
    with zipfile.ZipFile(PACKED / "rows.zip", "w") as archive:
        archive.writestr(zipfile.ZipInfo("a/stored.jsonl"), LINES)
        archive.writestr(zipfile.ZipInfo("deflated.jsonl"), LINES, zipfile.ZIP_DEFLATED)
    with tarfile.open(PACKED / "rows.tar.xz", "w:xz") as archive:
        member = tarfile.TarInfo("rows.jsonl")
        member.size = len(LINES)
        archive.addfile(member, io.BytesIO(LINES))
