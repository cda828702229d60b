"""A stand-in for the hub on the loopback interface."""

import contextlib
import hashlib
import json
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, quote, unquote, urlsplit

from harness import FIXTURES

MODEL = "owner/tiny"
DATASET = "owner/rows"
PAGE_ITEMS = 3
COMMIT = "c0" * 20
TOKENIZER = (FIXTURES / "formats/byte-level/tokenizer.json").read_bytes()
SIGNATURE = "notARealSignature"
USER_SETTINGS = """HF_HUB_OFFLINE TRANSFORMERS_OFFLINE HF_HUB_CACHE HUGGINGFACE_HUB_CACHE XDG_CACHE_HOME HF_TOKEN
HUGGING_FACE_HUB_TOKEN HF_TOKEN_PATH HF_HUB_DISABLE_IMPLICIT_TOKEN HF_HUB_ETAG_TIMEOUT HF_HUB_DOWNLOAD_TIMEOUT
http_proxy https_proxy HTTPS_PROXY all_proxy ALL_PROXY NO_PROXY"""


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *args):
        pass

    def reply(self, status, headers, body=b"", sent=None):
        self.send_response(status)
        for name, value in ({"Content-Length": len(body)} | headers).items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body[:sent])

    def do_GET(self):
        self.server.requests.append((self.command, self.path, self.headers))
        with contextlib.suppress(ConnectionError):
            self.server.answer(self)

    do_HEAD = do_CONNECT = do_GET


@contextlib.contextmanager
def serve(answer):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.answer, server.requests, server.url = answer, [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@contextlib.contextmanager
def dead_endpoint(listening):
    """A port of our own that refuses connections, or accepts them and never answers."""
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        if listening:
            port.listen()
        yield f"http://127.0.0.1:{port.getsockname()[1]}"


class Hub:
    """Like the real one, it redirects small files within itself and large ones to storage on another server."""

    def __init__(self):
        self.repository = MODEL  # as in an address, so "datasets/" comes before the name of one
        self.commit = COMMIT  # of main
        self.files = {"config.json": b'{"model_type": "gpt2"}', "tokenizer.json": TOKENIZER}
        self.older = {}  # the files of other commits
        self.refs = {}  # the commits of other branches and tags
        self.large = {"tokenizer.json"}
        self.overrides = {}  # headers
        self.failures = []  # a status and headers for each of the next requests
        self.cuts = []  # how many bytes each of the next downloads from storage gets
        self.after_cut = lambda rest, request: None
        self.corrupt = False
        self.honours_ranges = True
        self.names_errors = True  # a mirror does not
        self.lost_page = None  # of a listing

    def settings(self, folder):
        """The environment for a program with this hub, `folder` as its home, and none of the user's own settings."""
        own = {"HF_ENDPOINT": self.server.url + "/", "HF_HOME": folder / "home", "HOME": folder, "no_proxy": "*"}
        return dict.fromkeys(USER_SETTINGS.split()) | own

    def files_at(self, commit):
        return self.files if commit == self.commit else self.older.get(commit)

    def answer(self, request):
        def refuse(status, code, **headers):
            return request.reply(*((status, {"X-Error-Code": code} | headers) if self.names_errors else (404, {})))

        if self.failures:
            return request.reply(*self.failures.pop(0))
        if request.path.startswith("/small/"):
            return request.reply(200, {}, self.served(request.path.removeprefix("/small")))
        address = urlsplit(request.path)
        if is_api := address.path.startswith("/api/"):
            repository, question, revision = map(unquote, address.path.removeprefix("/api/").rsplit("/", 2))
        else:
            repository, rest = request.path[1:].split("/resolve/")
            revision, file = map(unquote, rest.split("/", 1))
        if repository != self.repository:
            return refuse(401, "RepoNotFound")
        commit = (self.refs | {"main": self.commit}).get(revision, revision)
        if self.files_at(commit) is None:
            return refuse(404, "RevisionNotFound")
        if is_api and question == "tree":
            return self.list_tree(request, commit, address)
        if is_api:
            return request.reply(200, {}, json.dumps({"id": DATASET, "sha": commit}).encode())
        headers = {"X-Repo-Commit": commit}
        if file not in self.files_at(commit):
            return refuse(404, "EntryNotFound", **headers)
        body = self.files_at(commit)[file]
        if file in self.large:
            etag = hashlib.sha256(body).hexdigest()
            location = f"{self.storage.url}/{commit}/{file}?Signature={SIGNATURE}"
            headers |= {"Location": location, "X-Linked-Size": len(body)}
        else:
            etag = hashlib.sha1(b"blob %d\0" % len(body) + body).hexdigest()
            headers |= {"Location": f"/small/{commit}/{quote(file)}"}
        return request.reply(302, headers | {"X-Linked-Etag": f'"{etag}"'} | self.overrides, b"Found")

    def list_tree(self, request, commit, address):
        """Lists folders and files a page at a time, and gives the next page's address in a Link header."""
        query, files = parse_qs(address.query), self.files_at(commit)
        paths = {name[:end] for name in files for end, letter in enumerate(name + "/") if letter == "/"}
        paths = sorted(path for path in paths if "/" not in path or query["recursive"][0].lower() == "true")
        page = int(query.get("cursor", [1])[0])
        if page == self.lost_page:
            return request.reply(403, {})
        items = [
            {"type": "file" if path in files else "directory", "oid": "0" * 40, "size": 0, "path": path}
            for path in paths[(page - 1) * PAGE_ITEMS : page * PAGE_ITEMS]
        ]
        link = f'<{self.server.url}{address.path}?recursive=true&cursor={page + 1}>; rel="next"'
        return request.reply(200, {"Link": link} if page * PAGE_ITEMS < len(paths) else {}, json.dumps(items).encode())

    def served(self, path):
        commit, file = unquote(path[1:].partition("?")[0]).split("/", 1)
        body = self.files_at(commit)[file]
        return body.replace(b"{", b"[") if self.corrupt else body

    def answer_from_storage(self, request):
        body, sent = self.served(request.path), self.cuts.pop(0) if self.cuts else None
        if "Range" not in request.headers or not self.honours_ranges:
            request.reply(200, {"ETag": '"not-a-checksum"'}, body, sent)
        else:
            first = int(request.headers["Range"].removeprefix("bytes=").removesuffix("-"))
            size, body = len(body), body[first:]
            request.reply(206, {"Content-Range": f"bytes {first}-{size - 1}/{size}"}, body, sent)
        if sent is not None:
            self.after_cut(body[sent:], request)

    def ranges(self):
        return [headers["Range"] for _, _, headers in self.storage.requests]


@contextlib.contextmanager
def serving_hub():
    hub = Hub()
    with serve(hub.answer) as hub.server, serve(hub.answer_from_storage) as hub.storage:
        yield hub
