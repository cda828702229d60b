"""Runs a GGUF file in the llama.cpp that scripts/test.sh --full installs, as a server on a socket file of its own."""

import contextlib
import http.client
import json
import os
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import pytest

from harness import DEADLINE_SECONDS

CACHE = (
    os.environ.get("FINETUNE_CACHE") or Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "finetune"
)
SERVER = Path(CACHE) / "llama.cpp/bin/llama-server"
# By default llama.cpp rounds keys and values to fp16, even for an f32 file.
EXACT = ["--cache-type-k", "f32", "--cache-type-v", "f32", "--flash-attn", "off"]
LIGHT = ["--ctx-size", "256", "--parallel", "1", "--threads", "1", "--threads-http", "1", "--no-warmup", "--fit", "off"]


class LlamaCpp:
    def __init__(self, address):
        self.address = address

    def ask(self, path, **body):
        with contextlib.closing(http.client.HTTPConnection("localhost")) as connection:
            connection.sock = socket.socket(socket.AF_UNIX)
            connection.sock.settimeout(DEADLINE_SECONDS)
            connection.sock.connect(self.address)
            connection.request("POST" if body else "GET", path, json.dumps(body) if body else None)
            response = connection.getresponse()
            content = response.read()
        if response.status != 200:
            raise ConnectionError(content)
        return json.loads(content)

    def is_ready(self):
        with contextlib.suppress(OSError):
            return self.ask("/health")
        return False

    def tokenize(self, text, add_special=False):
        return self.ask("/tokenize", content=text, add_special=add_special)["tokens"]

    def render(self, messages):
        return self.ask("/apply-template", messages=messages)["prompt"]

    def greedy(self, prompt, count, **options):
        """The reply has `content`, `tokens` and `stop_type`."""
        return self.ask("/completion", prompt=prompt, n_predict=count, temperature=0, return_tokens=True, **options)

    def log_probabilities(self, prompt, count):
        """Those of the `count` likeliest next tokens, by id."""
        # A token that is not whole UTF-8 would be held back with its probabilities, so a letter is forced.
        reply = self.greedy(prompt, 1, n_probs=count, logit_bias=[[self.tokenize("x")[-1], 1000]])
        return {entry["id"]: entry["logprob"] for entry in reply["completion_probabilities"][0]["top_logprobs"]}

    def loss(self, rows):
        """The mean over the rows' targets. Each is forced in turn, and its probability is that from before the bias."""
        replies = [
            self.greedy(row["input_ids"][:at], 1, n_probs=1, logit_bias=[[label, 1000]])
            for row in rows
            for at, label in enumerate(row["labels"])
            if label != -100
        ]
        return -sum(reply["completion_probabilities"][0]["logprob"] for reply in replies) / len(replies)


def llama_quantize(source, output, mix):
    """Gives the output, and expands a quantised source if need be."""
    command = [SERVER.with_name("llama-quantize"), "--allow-requantize", source, output, mix, "1"]
    subprocess.run(command, check=True, capture_output=True, timeout=DEADLINE_SECONDS)
    return output


@contextlib.contextmanager
def llama_cpp(gguf):
    if not SERVER.exists():
        pytest.fail(f"{SERVER} is missing; run scripts/test.sh --full", pytrace=False)
    # Not under tmp_path, since a socket's path must be short.
    with tempfile.TemporaryDirectory() as folder, open(f"{folder}/log", "w") as log:
        server = LlamaCpp(f"{folder}/llama.sock")
        command = [SERVER, "--model", gguf, "--host", server.address, "--offline", *EXACT, *LIGHT]
        with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log) as process:
            try:
                deadline = time.monotonic() + DEADLINE_SECONDS
                while not server.is_ready():
                    if process.poll() is not None or time.monotonic() > deadline:
                        pytest.fail(f"llama.cpp did not load {gguf}:\n{Path(log.name).read_text(errors='replace')}")
                    time.sleep(0.05)
                yield server
            finally:
                process.kill()
