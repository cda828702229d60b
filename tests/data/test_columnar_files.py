"""Parquet and Arrow files, as pyarrow and `datasets` write them, give the same rows as JSON Lines."""

import dataclasses
import datetime
import decimal
import gzip
import json
import shutil
import zipfile

import pytest

from data_reading import DataReader, chat
from harness import ARROW_MODULE, BUILD

pa = pytest.importorskip("pyarrow")
pq = pytest.importorskip("pyarrow.parquet")
pytestmark = pytest.mark.skipif(not (BUILD / ARROW_MODULE).exists(), reason="the build found no Apache Arrow")

MIB = 2**20
ODD_TEXT = 'Naïve "🙂"\\\t\r\n\x01 end'


def calling(arguments):
    call = {"type": "function", "function": {"name": "f", "arguments": arguments}}
    answer = {"role": "assistant", "content": None, "tool_calls": [call]}
    return {"messages": [{"role": "user", "content": "Go"}, answer]}


ROWS = [
    {"text": ODD_TEXT},
    {"prompt": "Why? ", "completion": "So."},
    chat("Hi", ODD_TEXT, "More", "No"),
    calling({"city": "Lima", "heat": 2.0}),
    calling({"days": 3, "exact": True}),
    {"input_ids": [97, 98, 99], "labels": [-100, 98, 99]},
] * 3
TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}"
    "{% if m.tool_calls %}{{ m.tool_calls | tojson }}{% endif %}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def table_of(rows):
    return pa.Table.from_struct_array(pa.array(rows))


def write_parquet(table, path, **options):
    pq.write_table(table, path, **{"row_group_size": 4} | options)
    return path


def ipc_writer(open_writer):
    def write(table, path, compression=None):
        with open_writer(path, table.schema, options=pa.ipc.IpcWriteOptions(compression=compression)) as writer:
            writer.write_table(table, max_chunksize=4)
        return path

    return write


WRITERS = {"parquet": write_parquet, "stream": ipc_writer(pa.ipc.new_stream), "file": ipc_writer(pa.ipc.new_file)}


@pytest.fixture
def read(finetune, train, tmp_path):
    return DataReader(finetune, train, tmp_path)


@pytest.mark.parametrize(
    "form, compressions",
    [
        ("parquet", ["none", "snappy", "gzip", "brotli", "zstd", "lz4"]),
        ("stream", [None, "zstd", "lz4"]),
        ("file", [None, "zstd", "lz4"]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_each_form_and_compression_gives_the_rows_of_json_lines(read, tmp_path, form, compressions):
    expected = read.rows(*ROWS, chat_template=TEMPLATE)
    assert '{"city": "Lima", "heat": 2.0}' in expected.texts[3]
    for compression in compressions:
        path = WRITERS[form](table_of(ROWS), tmp_path / "rows", compression=compression)
        assert read.path(path, chat_template=TEMPLATE, encoding="latin-1", threads=2).rows == expected.rows


@pytest.mark.parametrize("form", WRITERS)
def test_other_types_of_column(read, tmp_path, form):
    words = ["one", "two", "one", "three", "four"]
    ids = [[97, 98 + index] for index in range(5)]
    turns = [chat("Hi", word)["messages"] for word in words]
    pairs = [[list(message.items()) for message in messages] for messages in turns]
    cases = [
        ("text", words, pa.array(words, pa.large_string())),
        ("text", words, pa.array(words, pa.string_view())),
        ("text", words, pa.array(words, pa.binary())),
        ("text", words, pa.array(words).dictionary_encode()),
        ("input_ids", ids, pa.array(ids, pa.large_list(pa.uint8()))),
        ("input_ids", ids, pa.array(ids, pa.list_(pa.int16(), 2))),
        ("messages", turns, pa.array(pairs, pa.list_(pa.map_(pa.string(), pa.string())))),
        ("messages", turns, pa.array([json.dumps(messages, indent=1) for messages in turns], pa.json_())),
    ]
    unused = {
        "when": [datetime.datetime(2020, 1, 2)] * 5,
        "price": [decimal.Decimal("1.5")] * 5,
        "score": [float("nan")] * 5,
        "digest": [b"\xff\0"] * 5,
        "__index_level_0__": range(5),
    }
    paths = [
        WRITERS[form](pa.table({name: array} | unused), tmp_path / f"rows{index}")
        for index, (name, _, array) in enumerate(cases)
    ]
    reading = read.path(paths)
    assert reading.rows == read.rows(*({name: value} for name, values, _ in cases for value in values)).rows
    assert '"when", "price", "digest" (' in reading.line_about("not used")


def test_an_error_names_the_row(read, tmp_path):
    path = write_parquet(table_of([chat("A", "B")] * 6 + [chat("A")]), tmp_path / "a.parquet")
    assert "a.parquet:7: no assistant turn" in read.path(path, status=2).error
    write_parquet(table_of([{"text": "A", "image": {"bytes": b"\x89PNG", "path": None}}]), path)
    assert "images, audio and video are not implemented" in read.path(path, status=2).error


def test_parquet_that_is_compressed_or_in_an_archive(read, tmp_path):
    path = write_parquet(table_of(ROWS[:3]), tmp_path / "a.parquet")
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.write(path, "a.parquet")
    packed = [tmp_path / "a.zip", read.write("a.parquet.gz", gzip.compress(path.read_bytes()))]
    assert read.path(packed).rows == read.rows(*ROWS[:3]).rows * 2


@pytest.mark.parametrize("form", WRITERS)
def test_a_file_that_is_cut_short(read, tmp_path, form):
    whole = WRITERS[form](table_of(ROWS[:2] * 9), tmp_path / "whole").read_bytes()
    # A stream that loses 8 bytes ends between two messages.
    for size in (0, 4, 12, len(whole) // 2, len(whole) - 8, len(whole) - 1):
        error = read("a.arrow", whole[:size], status=2).error
        assert "a.arrow: the" in error and "is damaged" in error


def test_a_batch_that_claims_to_be_longer_than_its_file_is_damaged(read, tmp_path):
    whole = WRITERS["stream"](table_of(ROWS[:2]), tmp_path / "whole").read_bytes()
    _schema, batch = pa.ipc.MessageReader.open_stream(whole)
    length, claimed = (size.to_bytes(8, "little") for size in (batch.body.size, 2**45))
    assert whole.count(length) == 1
    assert "is damaged" in read("a.arrow", whole.replace(length, claimed), status=2).error


def test_an_index_outside_its_dictionary_is_damage(read, tmp_path):
    column = pa.array(["one", "two"] + ["six"] * 30).dictionary_encode()
    write_parquet(pa.table({"text": column}), tmp_path / "whole", compression="none", row_group_size=None)
    whole = bytearray((tmp_path / "whole").read_bytes())
    chunk = pq.read_metadata(tmp_path / "whole").row_group(0).column(0)
    # The page ends with the index that a run repeats.
    last = chunk.dictionary_page_offset + chunk.total_compressed_size - 1
    assert whole[last] == 2
    whole[last] = 3
    error = read("a.parquet", bytes(whole), status=2).error
    assert "is damaged" in error and "outside its dictionary" in error


def test_streams_that_were_joined_are_not_read_in_part(read, tmp_path):
    whole = WRITERS["stream"](table_of(ROWS[:2]), tmp_path / "whole").read_bytes()
    assert "more follows the end" in read("a.arrow", whole * 2, status=2).error


def test_files_that_expand_without_bound(read, tmp_path):
    def repeated(size, rows):
        filling = pa.DictionaryArray.from_arrays(pa.array([0] * rows, pa.int8()), ["a" * size])
        return pa.table({"text": ["a"] * rows, "more": filling})

    path = tmp_path / "a"
    write_parquet(repeated(MIB // 16, 100_000), path, compression="zstd", row_group_size=None)
    assert "more than 1000 times its size" in read.path(path, status=2).error
    # Without the schema, a batch holds the text once for each row.
    options = {"store_schema": False, "write_statistics": False, "row_group_size": None}
    write_parquet(repeated(2 * MIB, 20_000), path, compression="zstd", **options)
    assert "unpacks to more than" in read.path(path, status=2).error
    endless = pa.LargeListArray.from_arrays([0, 2**30], pa.Array.from_buffers(pa.null(), 2**30, [None]))
    WRITERS["stream"](pa.table({"text": ["a"], "more": endless}), path)
    assert "a:1: a row unpacks to more than 64" in read.path(path, status=2).error


def test_the_program_without_the_module_says_how_to_get_it(read, tmp_path):
    shutil.copy(BUILD / "finetune", tmp_path)
    read.program = dataclasses.replace(read.program, build=tmp_path)
    assert len(read.rows(*ROWS[:2]).rows) == 2
    error = read.path(write_parquet(table_of(ROWS[:2]), tmp_path / "a.parquet"), status=2).error
    assert "a.parquet: is in Parquet's format" in error and "scripts/build.sh" in error


def test_a_saved_folder_gives_the_listed_shards_of_one_split(read, tmp_path):
    folder = tmp_path / "saved"
    read.write("saved/dataset_dict.json", '{"splits": ["train", "test"]}')
    for split in ("train", "test"):
        read.write(f"saved/{split}/state.json", json.dumps({"_data_files": [{"filename": "data-0.arrow"}]}))
        read.write(f"saved/{split}/dataset_info.json", "{}")
        for name in ("data-0", "cache-1"):
            WRITERS["stream"](table_of([{"text": f"{split} {name}"}]), folder / split / f"{name}.arrow")
    assert read.path(folder).texts == ["[train data-0<|endoftext|>]"]
    for source in ([{"path": folder, "split": "test"}], folder / "test"):
        assert read.path(source).texts == ["[test data-0<|endoftext|>]"]
    assert "one of train, test" in read.path([{"path": folder, "split": "dev"}], status=2).error


@pytest.mark.full
def test_what_datasets_writes(read, tmp_path):
    import datasets

    rows = [chat("Hi", ODD_TEXT), calling({"city": "Lima"}), calling({"days": 3})] * 5
    expected = read.rows(*rows, chat_template=TEMPLATE).rows
    typed = datasets.Dataset.from_list(rows)
    loaded = datasets.load_dataset("json", data_files=str(tmp_path / "rows.jsonl"), cache_dir=tmp_path / "hf")["train"]
    for index, dataset in enumerate([typed, loaded]):
        folder = tmp_path / str(index)
        dataset.save_to_disk(folder / "one", num_shards=3)
        datasets.DatasetDict(test=dataset.take(1), train=dataset).save_to_disk(folder / "splits")
        dataset.to_parquet(folder / "rows.parquet")
        for path in folder.iterdir():
            assert read.path(path, chat_template=TEMPLATE).rows == expected, path
    plain = datasets.Dataset.from_list([chat("Hi", ODD_TEXT)])
    for codec in ("gzip", "bz2", "xz"):
        plain.to_json(tmp_path / codec, compression=codec)
        assert read.path(tmp_path / codec, chat_template=TEMPLATE).rows == expected[:1], codec
