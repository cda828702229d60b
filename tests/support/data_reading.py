"""Runs `finetune data` on files, and spells its rows out. In the tiny models' vocabulary a byte's id is its value."""

import dataclasses
import itertools
import json
import shutil

from harness import FIXTURES
from runs import only
from tiny_llamas import FAMILIES, SPECIAL_TOKENS
from tiny_models import write_model

ROOMY = FAMILIES["qwen3"] | {"max_position_embeddings": 1024}


def chat(*turns, roles=("user", "assistant"), **fields):
    """A row of messages. A turn is (role, content), or a content alone whose role comes next in `roles`."""
    speakers = itertools.cycle(roles)
    pairs = [turn if isinstance(turn, tuple) else (next(speakers), turn) for turn in turns]
    return {"messages": [{"role": role, "content": content} for role, content in pairs], **fields}


def json_lines(*rows):
    return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)


def spelled(row):
    """The text of a row, with what is trained on between [ and ]."""
    assert all(label in (token, -100) for token, label in zip(row["input_ids"], row["labels"], strict=True))
    text = b""
    for trained, pairs in itertools.groupby(zip(row["input_ids"], row["labels"], strict=True), lambda p: p[1] != -100):
        run = b"".join(SPECIAL_TOKENS[token].encode() if token > 255 else bytes([token]) for token, _ in pairs)
        text += b"[" + run + b"]" if trained else run
    return text.decode()


def model_with_tokenizer(folder, name):
    """A tiny model with one of the tokenizers in fixtures/formats/tokenizers."""
    write_model(folder, ROOMY | {"model_type": "llama", "architectures": ["LlamaForCausalLM"], "vocab_size": 2000})
    return shutil.copytree(FIXTURES / "formats/tokenizers" / name, folder, dirs_exist_ok=True)


@dataclasses.dataclass
class Reading:
    rows: list
    stderr: str

    @property
    def texts(self):
        return [spelled(row) for row in self.rows]

    @property
    def error(self):
        return self.stderr.splitlines()[-1]

    def line_about(self, words):
        (line,) = [line for line in self.stderr.splitlines() if words in line]
        return line


class DataReader:
    """Keyword arguments are the `data` section. The token cache is the test's own."""

    def __init__(self, finetune, train, folder):
        self.cache = folder / "cache/tokens"
        self.program = finetune.with_env(FINETUNE_CACHE=self.cache.parent)
        self.train = train
        self.folder = folder
        self.model = write_model(folder / "model", ROOMY)

    def write(self, name, content):
        path = self.folder / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    def configure(self, source, threads=1, **settings):
        return self.train.configure(model=self.model, threads=threads, data=only(source, **settings))

    def path(self, source, *flags, status=0, **settings):
        result = self.program.run(
            "data", "--config", self.configure(source, **settings), "--json", *flags, status=status
        )
        return Reading([json.loads(line) for line in result.stdout.splitlines()], result.stderr)

    def __call__(self, name, content, **settings):
        return self.path(self.write(name, content), **settings)

    def rows(self, *rows, **settings):
        return self("rows.jsonl", json_lines(*rows), **settings)
