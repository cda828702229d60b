"""Compressed files and archives give the rows of what is in them, and damaged ones an error."""

import bz2
import gzip
import io
import lzma
import random
import tarfile
import zipfile

import pytest

from data_reading import DataReader, json_lines

pa = pytest.importorskip("pyarrow")

MIB = 2**20
WORDS = [f"row {number} {random.Random(number).random()}" for number in range(40)]
ROWS = json_lines(*({"text": word} for word in WORDS)).encode()
EXPECTED = [f"[{word}<|endoftext|>]" for word in WORDS]


def with_arrow(codec):
    return lambda content: pa.compress(content, codec, asbytes=True)


def zipped(members, method=zipfile.ZIP_DEFLATED):
    with io.BytesIO() as packed:
        with zipfile.ZipFile(packed, "w", method) as archive:
            for name, content in members.items():
                archive.writestr(name, content)
        return packed.getvalue()


def tarred(members, layout=tarfile.PAX_FORMAT):
    with io.BytesIO() as packed:
        with tarfile.open(fileobj=packed, mode="w", format=layout) as archive:
            for name, content in members.items():
                member = tarfile.TarInfo(name)
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))
        return packed.getvalue()


COMPRESSIONS = {
    "gz": gzip.compress,
    "zst": with_arrow("zstd"),
    "xz": lambda content: lzma.compress(content, preset=0),
    "bz2": bz2.compress,
    "lz4": with_arrow("lz4"),
}
ARCHIVES = {
    "zip": zipped,
    "tar": lambda members: tarred(members, tarfile.GNU_FORMAT),
    "tar.gz": lambda members: gzip.compress(tarred(members)),
    "tar.zst": lambda members: COMPRESSIONS["zst"](tarred(members)),
}


@pytest.fixture
def read(finetune, train, tmp_path):
    return DataReader(finetune, train, tmp_path)


@pytest.mark.parametrize("extension", COMPRESSIONS)
def test_each_compression_also_joined_with_cat(read, extension):
    compress = COMPRESSIONS[extension]
    assert read(f"a.jsonl.{extension}", compress(ROWS[:99]) + compress(ROWS[99:])).texts == EXPECTED
    assert read(f"a.csv.{extension}", compress(b"text\none\n")).texts == ["[one<|endoftext|>]"]
    assert "is empty" in read(f"empty.{extension}", compress(b""), status=2).error


@pytest.mark.parametrize("extension", COMPRESSIONS)
def test_compressed_data_that_is_cut_short(read, extension):
    packed = COMPRESSIONS[extension](ROWS)
    for size in (10, len(packed) // 2, len(packed) - 1):
        assert "is damaged" in read(f"a.jsonl.{extension}", packed[:size], status=2).error


@pytest.mark.parametrize("extension", ["gz", "zst", "xz", "bz2"])
def test_compressed_data_that_grows_without_bound(read, extension):
    packed = COMPRESSIONS[extension](b"\n" * 4 * MIB) * 10_000
    assert "more than 200 times" in read(f"a.jsonl.{extension}", packed, status=2).error


def test_checksums_are_compared(read):
    stored = {"a.jsonl": ROWS}
    for packed in (
        gzip.compress(ROWS, compresslevel=0),
        gzip.compress(tarred(stored), compresslevel=0),
        zipped(stored, zipfile.ZIP_STORED),
    ):
        assert "is damaged" in read("a", packed.replace(b"row 7", b"cow 7"), status=2).error


@pytest.mark.parametrize("extension", ARCHIVES)
def test_an_archive_is_read_as_a_folder_is(read, extension):
    members = {
        "set/README.md": b"About",
        "set/b.jsonl.gz": gzip.compress(ROWS),
        "__MACOSX/set/._b.jsonl": b"\0" * 9,
        "set/naïve.csv": b"text,more\nlast,1\n",
    }
    reading = read(f"a.{extension}", ARCHIVES[extension](members))
    assert reading.texts == [*EXPECTED, "[last<|endoftext|>]"]
    assert f"a.{extension}/set/naïve.csv:2" in reading.line_about("not used")


@pytest.mark.parametrize("extension", ARCHIVES)
def test_an_archive_that_is_cut_short(read, extension):
    packed = ARCHIVES[extension]({"a.jsonl": ROWS.ljust(2048), "b.jsonl": ROWS})
    # The first member of a tar ends at 2,560.
    for size in (0, 1000, 2560, 2600) if extension == "tar" else (len(packed) // 2, len(packed) - 4):
        assert "is damaged" in read(f"a.{extension}", packed[:size], status=2).error


@pytest.mark.parametrize(
    "content, cause",
    [
        (zipped({"a.jsonl": b"\n" * 40 * MIB}), "more than 200 times"),
        (zipped({"docProps/app.xml": b"<a/>", "[Content_Types].xml": b"<a/>"}), "spreadsheet"),
        (zipped({"README": b"About"}), "holds no files"),
        (tarred({"inner.zip": zipped({"a.jsonl": ROWS})}), "inner.zip: is an archive"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_archives_that_are_refused(read, content, cause):
    assert cause in read("a", content, status=2).error


def test_layers_of_compression(read):
    packed = ROWS
    for _ in range(4):
        packed = gzip.compress(packed)
    assert read("a", packed).texts == EXPECTED
    assert "more than 4 layers" in read("a", gzip.compress(packed), status=2).error
