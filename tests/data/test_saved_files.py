"""Files as people really save them give the rows of the clean file, or a message that names the place and the cause."""

import codecs
import io
import json
import pickle
import zipfile

import numpy as np
import pytest

from data_reading import DataReader, chat, json_lines
from runs import generate
from tiny_llamas import CHAT_TEMPLATE

PAIRS = [{"prompt": "Café?", "completion": 'Zoë, the "old" one;\nyes'}, {"prompt": "And?", "completion": "No."}]
PAIR_TEXTS = [f"{pair['prompt']}[{pair['completion']}<|endoftext|>]" for pair in PAIRS]
QUOTED = '"Zoë, the ""old"" one;\nyes"'
CSV = f"prompt,completion\nCafé?,{QUOTED}\nAnd?,No.\n"
QUESTION = json.dumps(chat("Café?")["messages"])
CLEAN = {
    "a.txt": "Café?\n\nNo.\n",
    "a.jsonl": json_lines(*PAIRS),
    "a.json": json.dumps(PAIRS, indent=2, ensure_ascii=False) + "\n",
    "a.csv": CSV,
    "a.tsv": f"prompt\tcompletion\nCafé?\t{QUOTED}\nAnd?\tNo.\n",
    "a.dialog": "Café?\nZoë\n===\nAnd?\nNo.\n",
}
SAVINGS = {
    "bom": lambda text: codecs.BOM_UTF8 + text.encode(),
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "notepad": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "big-endian": lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
    "utf-32": lambda text: text.encode("utf-32"),
}
# These would be changes to plain text.
ROW_SAVINGS = {"no last newline": str.rstrip, "blank lines": lambda text: f"\n \n{text}\n\t\n"}
SAME_PAIRS = {
    "lines.json": json_lines(*PAIRS),
    "array.jsonl": json.dumps(PAIRS),
    "indented.jsonl": "\n".join(json.dumps(pair, indent=1) for pair in PAIRS),
    "joined.jsonl": "".join("\ufeff" + json_lines(pair) + "\n" for pair in PAIRS),
    "keys.jsonl": json_lines(*({name.upper(): text for name, text in pair.items()} | {"text": None} for pair in PAIRS)),
    "Mes données (1).CSV": CSV.replace("prompt,completion", " Prompt ,COMPLETION"),
    "semicolons.csv": f"prompt;completion\nCafé?;{QUOTED}\n;\nAnd?;No.\n",
    "spaced.csv": f"prompt, completion\nCafé?, {QUOTED}\nAnd?, No.\n",
    "index.csv": f",prompt,completion,,\n0,Café?,{QUOTED},,\n1,And?,No.,,\n",
    "last tab.tsv": f"prompt\tcompletion\t\nCafé?\t{QUOTED}\t\nAnd?\tNo.\t\n",
    "python on windows.csv": f"prompt,completion\r\r\nCafé?,{QUOTED}\r\r\nAnd?,No.\r\r\n",
    "excel on a mac.csv": f"prompt,completion\rCafé?,{QUOTED}\rAnd?,No.",
}


@pytest.fixture
def read(finetune, train, tmp_path):
    return DataReader(finetune, train, tmp_path)


@pytest.mark.parametrize("name", CLEAN)
def test_encodings_and_line_ends_change_no_row(read, name):
    clean = read(name, CLEAN[name]).rows
    savings = SAVINGS | (ROW_SAVINGS if name != "a.txt" else {})
    paths = [read.write(f"{how}/{name.upper()}", save(CLEAN[name])) for how, save in savings.items()]
    reading = read.path(paths)
    assert reading.rows == clean * len(savings)
    assert "warning" not in reading.stderr


@pytest.mark.parametrize("name", SAME_PAIRS)
def test_other_ways_to_write_the_same_rows(read, name):
    assert read(name, SAME_PAIRS[name]).texts == PAIR_TEXTS


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_characters_and_line_ends_survive_the_edges_of_blocks(read, encoding):
    # Blocks are 64 KiB, and over these files their edge falls on each byte of the ending.
    size = 32768 if encoding == "utf-16" else 65536
    files = [f'{" " * (size - shift)}{{"text": "🙂"}}\r\n{{"text": "é"}}' for shift in range(9, 20)]
    paths = [read.write(f"{number}.jsonl", text.encode(encoding)) for number, text in enumerate(files)]
    assert read.path(paths).texts == ["[🙂<|endoftext|>]", "[é<|endoftext|>]"] * len(files)


def test_lines_that_are_skipped_in_a_table_are_counted(read):
    reading = read("a.csv", f"sep=,\nOur survey, 2024\n\n{CSV}\ufeff{CSV}")
    assert reading.texts == PAIR_TEXTS * 2
    assert "a.csv:2)" in reading.line_about("2 lines skipped above")
    assert "a.csv:8)" in reading.line_about("1 line skipped for repeating")


def test_ids_that_pandas_wrote_as_floats(read):
    assert read.rows({"input_ids": [97.0, 98.0], "labels": [-100.0, 98.0]}).texts == ["a[b]"]


@pytest.mark.parametrize("name, line", [("a.txt", 1), ("a.csv", 2), ("a.json", 3)])
def test_latin_1_needs_data_encoding(read, name, line):
    clean = read(name, CLEAN[name]).rows
    error = read(name, CLEAN[name].encode("latin-1"), status=2).error
    assert f"{name}:{line}:" in error and "data.encoding" in error
    told = read(name, CLEAN[name].encode("latin-1"), encoding="latin-1")
    assert told.rows == clean and "warning" not in told.stderr
    assert name in read(name, CLEAN[name], encoding="latin-1").line_about("looking like UTF-8")
    assert read(name, SAVINGS["bom"](CLEAN[name]), encoding="latin-1").rows == clean


def test_utf_16_with_no_mark_needs_data_encoding(read):
    content = CSV.encode("utf-16-le")
    assert 'data.encoding to "UTF-16LE"' in read("a.csv", content, status=2).error
    assert read("a.csv", content, encoding="UTF-16LE").texts == PAIR_TEXTS
    assert "klingon" in read("a.csv", content, encoding="klingon", status=2).error


@pytest.mark.parametrize(
    "name, content, line, cause",
    [
        ("a.csv", CSV + "one,two,three\n", 5, "has 3 cells"),
        ("a.csv", CSV + "one\n", 5, "has 1 cell,"),
        ("a.csv", CSV + 'one,"two\nthree\n', 5, "never closed"),
        ("a.csv", CSV + 'one,"two \\"three\\""\n', 5, "closing quote"),
        ("a.tsv", 'text\n"Hello\nb\n5"\nd\n', 2, "could each be a row"),
        ("a.tsv", f"prompt\tcompletion\n{QUESTION}\t{QUESTION[:-3]}\n", 2, "not valid JSON"),
        ("a.csv", "ticket,queue\none,two\n", 1, "data.text_field"),
        ("a.csv", "text,Text\none,two\n", 1, "two columns"),
        ("a.csv", "```csv\ntext\none\n```\n", None, "Markdown fence"),
        ("a.csv", b"a\rb\r\xe9\r", 3, "0xe9"),
        ("a.json", '[{"text": "one"},\n{"text": "two"}\n', 3, "never closed"),
        ("a.json", '[{"text": "one"}]\n[{"text": "two"}]', 2, "follows the end"),
        ("a.json", '[{"text": "one"},\n{"text":\n two}]', 3, "not valid JSON"),
        ("a.json", '{"data": [{"text": "one"}]}', 1, '["data"]'),
        ("a.jsonl", '```json\n{"text": "one"}\n```', 1, "Markdown fence"),
        ("a.jsonl", '{"text": "one"}\n// {"text": "two"}', 2, "comment"),
        ("a.jsonl", "{'text': 'one'}", 1, "double quotes"),
        ("a.jsonl", '{"text": "one", "text": "two"}', 1, '"text" twice'),
        ("a.jsonl", '{"text": "\\ud83d"}', 1, "surrogate"),
        ("a.jsonl", '{"input_ids": [1, "2"]}', 1, "not a whole number"),
        ("a.jsonl", json_lines(chat("A", ("asistant", "B"))), 1, "asistant"),
        ("a.jsonl", json_lines(chat("A", [{"type": "image"}])), 1, "image"),
        ("a.jsonl", json_lines({"instruction": "A", "output": "B", "history": [["C"]]}), 1, "history"),
        ("a.dialog", "A\nB\n===\nalone\n", 4, "no assistant turn"),
        ("a.jsonl.gz", b"\x1f\x8b\x08\0\0\0\0\0\0\3\xab\x56", None, "cut short"),
        ("a.csv", b"PK\3\4 a sheet", None, "zip archive"),
        ("a.txt", b"{\\rtf1\\ansi text}", None, "RTF"),
        ("a.parquet", b"PAR1\x15\4", None, "Parquet"),
        ("a.jsonl", "version https://git-lfs.github.com/spec/v1\n", None, "git lfs pull"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 20 else "",
)
def test_what_cannot_be_read_is_named_with_its_line_and_cause(read, name, content, line, cause):
    error = read(name, content, status=2).error
    assert (f"{name}:{line}: " if line else f"{name}: ") in error
    assert cause in error


def saved_array():
    with io.BytesIO() as saved:
        np.save(saved, np.arange(9))
        return saved.getvalue()


@pytest.mark.parametrize(
    "content, name",
    [
        (saved_array(), "NumPy"),
        (pickle.dumps(PAIRS), "pickle"),
        (b"\x89PNG\r\n\x1a\n", "image"),
        (np.arange(9).tobytes(), "binary file"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_format_that_is_not_text_is_named(read, content, name):
    error = read("data", content, status=2).error
    assert name in error and "UTF-16" not in error


@pytest.mark.parametrize("name, delimiter", [("a.tsv", "\t"), ("a.csv", "|")])
def test_stray_quotes_never_join_the_rows_of_an_unquoted_table(read, name, delimiter):
    def table(*rows):
        return "".join(delimiter.join(row) + "\n" for row in [("prompt", "completion"), *rows])

    for rows in (
        [("A", '"Hello'), ("B", "b"), ("C", '5"'), ("D", "d")],
        [('"Hello', "a"), (), ('5"', "c")],
    ):
        assert f"{name}:2: a cell opens with" in read(name, table(*rows), status=2).error
    code = f"if a:\n{delimiter}b\nc"
    assert read(name, table(("A", f'"{code}"'))).texts == [f"A[{code}<|endoftext|>]"]


def test_a_link_back_to_a_folder_repeats_no_file(read):
    folder = read.write("set [old]/a.csv", CSV).parent
    (folder / "again").symlink_to(folder)
    read.write("set [old]/.DS_Store", b"\0")
    assert read.path(folder).texts == PAIR_TEXTS


def test_a_config_with_a_tilde_however_it_was_saved(read):
    read.write("mes données/a.csv", CSV)
    config = '{\n"model": "~/model", // é\n"output": "out",\n"data": {"train": "~/mes données/*.csv"}\n}\n'

    def shown(content):
        path = read.write("elsewhere/run.json", content)
        return read.program.run("data", "--config", path, "--json", env={"HOME": read.folder}).stdout

    clean = shown(config)
    assert len(clean.splitlines()) == len(PAIRS)
    assert [shown(save(config)) for save in SAVINGS.values()] == [clean] * len(SAVINGS)


@pytest.mark.parametrize(
    "content, words",
    [
        (b" \n", "run.json: is empty"),
        (b'{"data": {"train": "a"},\n"data": {"shuffle": false}}', 'the key "data" twice'),
        (b'{"model": "a",\n}', "remove the comma"),
        ('{"model": “a”}'.encode(), "straight double quotes"),
        (b'{"data": {"shuffle": False}}', "write true, false or null"),
        (b'{\n# note\n"model": "a"}', "comment with //"),
        (b'{\n"model": "caf\xe9"}', "run.json:2: byte 0xe9"),
    ],
)
def test_slips_in_a_config_are_explained(read, content, words):
    stderr = read.program.run("--config", read.write("run.json", content), status=2).stderr
    assert words in stderr
    assert "data.encoding" not in stderr


def test_a_prompt_file_however_it_was_saved(read):
    def ids(*flags):
        arguments = ["--model", read.model, "--chat", "--max-new-tokens", 1, "--threads", 1, "--json"]
        return read.program.json("generate", *arguments, *flags)["prompt_token_ids"]

    expected = ids("--prompt", CLEAN["a.txt"])
    for how in ("bom", "cr", "notepad"):
        assert ids("--prompt-file", read.write("prompt.txt", SAVINGS[how](CLEAN["a.txt"]))) == expected


def test_a_byte_order_mark_is_no_part_of_a_template_or_a_models_files(read):
    row = chat("A", "B")
    clean = read.rows(row).rows
    saved = codecs.BOM_UTF8 + CHAT_TEMPLATE.replace("\n", "\r\n").encode()
    assert read.rows(row, chat_template=read.write("own.jinja", saved)).rows == clean
    for path in list(read.model.glob("*.json")):
        path.write_bytes(codecs.BOM_UTF8 + path.read_bytes())
    read.write("model/chat_template.jinja", saved)
    assert read.rows(row).rows == clean


@pytest.mark.parametrize("file", ["config.json", "tokenizer_config.json", "chat_template.jinja"])
@pytest.mark.parametrize(
    "content, words", [("{}".encode("utf-16"), "UTF-16"), (b"<!DOCTYPE html>", "web page")], ids=["utf-16", "page"]
)
def test_a_models_file_that_is_something_else(read, file, content, words):
    read.write(f"model/{file}", content)
    error = read.rows(chat("A", "B"), status=2).error
    assert file in error and words in error


def test_a_models_files_edited_by_hand(read):
    config = read.model / "config.json"
    # As in transformers, the last value counts.
    config.write_text(config.read_text().replace("{", '{"hidden_size": 7,', 1))
    assert len(generate(read.program, read.model)["token_ids"]) == 1
    read.write("model/tokenizer_config.json", '{"eos_token": "<|im_end|>",\n}')
    error = read.rows(chat("A", "B"), status=2).error
    assert "tokenizer_config.json:2" in error and "remove the comma" in error


@pytest.mark.parametrize("member", ["data.pkl", "byteorder"])
def test_a_pytorch_file_with_an_empty_member(read, member):
    (read.model / "model.safetensors").unlink()
    with zipfile.ZipFile(read.model / "pytorch_model.bin", "w") as archive:
        archive.writestr(f"model/{member}", "")
    assert "pytorch_model.bin" in read.program.run("generate", "--model", read.model, status=2).stderr
