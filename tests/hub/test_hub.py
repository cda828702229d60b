"""Models by hub name, against a stand-in for the hub on the loopback interface."""

import email.utils
import hashlib
import json
import shutil
import threading
import time

import pytest

from harness import DEADLINE_SECONDS, FIXTURES, finish, wait_until
from hub_server import COMMIT, MODEL, SIGNATURE, TOKENIZER, dead_endpoint, serve, serving_hub

OTHER_COMMIT = "d1" * 20
TOKEN = "hf_notARealToken"
BLOB = hashlib.sha256(TOKENIZER).hexdigest()
TEXT = "the keeper"
TEMPLATE = b"{% for m in messages %}Lantern {{ m.role }}: {{ m.content }}{{ eos_token }}{% endfor %}"
TEMPLATE += b"{% if add_generation_prompt %}Lantern assistant:{% endif %}"


@pytest.fixture
def hub():
    with serving_hub() as hub:
        yield hub


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "home/hub/models--owner--tiny"


@pytest.fixture
def client(finetune, hub, tmp_path):
    """The program with the stand-in as its hub, an empty home, and none of the user's own settings."""
    (tmp_path / "text.txt").write_text(TEXT)
    return finetune.with_env(**hub.settings(tmp_path))


@pytest.fixture
def tokenize(client, tmp_path):
    """Checks that a run which succeeds gives the same ids as the files in a folder."""
    arguments = ["tokenize", "--file", tmp_path / "text.txt", "--model"]
    expected = client.json(*arguments, FIXTURES / "formats/byte-level")

    def run(model=MODEL, status=0, **env):
        result = client.run(*arguments, model, status=status, env=env, cwd=tmp_path)
        assert status != 0 or json.loads(result.stdout) == expected
        assert TOKEN not in result.stdout + result.stderr and SIGNATURE not in result.stdout + result.stderr
        return result.stderr

    return run


@pytest.fixture
def show_chat(client, hub, models, train, tmp_path):
    """Gives the hub a model with a chat template, and shows a chat as it would be trained."""
    hub.files = {path.name: path.read_bytes() for path in (models / "gpt2").iterdir()}
    hub.files["chat_template.jinja"] = TEMPLATE
    chat = {"messages": [{"role": "user", "content": "hi"}, {"role": "assistant", "content": "ho"}]}
    (tmp_path / "chats.jsonl").write_text(json.dumps(chat) + "\n")
    data = {"train": tmp_path / "chats.jsonl", "eval": None, "eval_fraction": 0, "sequence_length": None}
    config = train.configure(model=MODEL, data=data)

    def run(status=0, **env):
        result = client.run("data", "--config", config, status=status, env=env)
        return result.stdout + result.stderr

    return run


@pytest.fixture
def stalled_download(client, hub, cache, tmp_path):
    """A process that has 1000 bytes of the tokenizer, and an event that lets it have the rest."""
    go_on = threading.Event()
    hub.cuts = [1000]
    hub.after_cut = lambda rest, request: go_on.wait(DEADLINE_SECONDS) and request.wfile.write(rest)
    process = client.start("tokenize", "--model", MODEL, "--file", tmp_path / "text.txt")
    wait_until(lambda: hub.storage.requests and any(path.stat().st_size == 1000 for path in cache.glob("blobs/*")))
    with process:
        yield process, go_on
        go_on.set()
        process.kill()


def fill_like_python(cache, files):
    """Files alone, with no record of what else the commit has, as hf_hub_download leaves them."""
    (cache / "refs").mkdir(parents=True)
    (cache / "refs/main").write_text(COMMIT)
    (cache / "snapshots" / COMMIT).mkdir(parents=True)
    for name, contents in files.items():
        (cache / "snapshots" / COMMIT / name).write_bytes(contents)


def test_downloads_fill_the_standard_cache_once(tokenize, hub, cache):
    tokenize()
    assert (cache / "refs/main").read_text() == COMMIT
    assert str((cache / "snapshots" / COMMIT / "tokenizer.json").readlink()) == f"../../blobs/{BLOB}"
    assert (cache / "blobs" / BLOB).read_bytes() == TOKENIZER
    assert (cache / ".no_exist" / COMMIT / "tokenizer_config.json").exists()
    resolved = [path for _, path, _ in hub.server.requests if "/resolve/" in path]
    assert all(f"/resolve/{COMMIT}/" in path for path in resolved[1:])

    hub.server.requests.clear()
    tokenize()
    assert {(method, path.rsplit("/")[-1]) for method, path, _ in hub.server.requests} == {("HEAD", "config.json")}


def test_a_new_commit_reuses_the_files_that_did_not_change(tokenize, hub, cache):
    tokenize()
    hub.commit = OTHER_COMMIT
    tokenize()
    assert (cache / "refs/main").read_text() == hub.commit
    assert (cache / "snapshots" / hub.commit / "tokenizer.json").read_bytes() == TOKENIZER
    assert len(hub.storage.requests) == 1


@pytest.mark.parametrize("revision", ["v1.0", "release/old", "refs/pr/3", "a#b%c", OTHER_COMMIT])
def test_a_revision_is_followed_and_then_works_offline(tokenize, hub, cache, revision):
    hub.older[OTHER_COMMIT], hub.files, hub.refs[revision] = hub.files, {}, OTHER_COMMIT
    tokenize(f"{MODEL}@{revision}")
    refs = {
        str(path.relative_to(cache / "refs")): path.read_text() for path in cache.glob("refs/**/*") if path.is_file()
    }
    assert refs == ({} if revision == OTHER_COMMIT else {revision: OTHER_COMMIT})
    tokenize(f"{MODEL}@{revision}", HF_HUB_OFFLINE=1)


def test_a_cached_commit_needs_no_network(tokenize, hub):
    tokenize()
    hub.server.requests.clear()
    tokenize(f"{MODEL}@{COMMIT}")
    assert not hub.server.requests


@pytest.mark.parametrize("names_errors", [True, False], ids=["hub", "mirror"])
@pytest.mark.parametrize("revision", ["v9", OTHER_COMMIT])
def test_a_revision_that_does_not_exist_is_named(tokenize, hub, revision, names_errors):
    hub.names_errors = names_errors
    message = tokenize(f"{MODEL}@{revision}", status=2)
    assert revision in message and (" no revision" if names_errors else "no such model or revision") in message


@pytest.mark.parametrize("revision", ["", "../../x", "/x", "a b"])
def test_what_cannot_be_a_revision_is_refused_without_asking(tokenize, hub, revision):
    assert "OWNER/NAME@REVISION" in tokenize(f"{MODEL}@{revision}", status=2)
    assert not hub.server.requests


def test_a_folder_with_an_at_sign_is_a_folder(tokenize, hub, tmp_path):
    shutil.copytree(FIXTURES / "formats/byte-level", tmp_path / f"{MODEL}@v1")
    tokenize(f"{MODEL}@v1")
    assert not hub.server.requests


@pytest.mark.parametrize("status", [503, 429, 401])
def test_one_failure_does_not_hide_a_template_that_was_never_fetched(show_chat, hub, cache, status):
    fill_like_python(cache, {name: body for name, body in hub.files.items() if name != "chat_template.jinja"})
    hub.failures = [(status, {})]
    assert "Lantern" in show_chat()


def test_a_file_that_nothing_is_known_of_needs_the_hub_or_offline_mode(tokenize, hub, cache):
    fill_like_python(cache, hub.files)
    with dead_endpoint(listening=False) as endpoint:
        message = tokenize(status=2, HF_ENDPOINT=endpoint)
    assert "whether the model has tokenizer_config.json" in message and "HF_HUB_OFFLINE=1" in message
    tokenize(HF_HUB_OFFLINE=1)


@pytest.mark.parametrize("names_errors", [True, False], ids=["hub", "mirror"])
def test_a_template_that_tokenize_did_not_need_is_missed_offline(show_chat, client, hub, tmp_path, names_errors):
    hub.names_errors = names_errors
    client.run("tokenize", "--model", MODEL, "--file", tmp_path / "text.txt")
    assert "cached copy has no chat_template.jinja" in show_chat(status=2, HF_HUB_OFFLINE=1)
    assert "Lantern" in show_chat()
    assert "Lantern" in show_chat(HF_HUB_OFFLINE=1)
    with dead_endpoint(listening=False) as endpoint:
        assert "Lantern" in show_chat(HF_ENDPOINT=endpoint)


def test_the_list_that_hf_download_leaves_is_the_hubs_word(show_chat, hub, cache):
    fill_like_python(cache, {name: body for name, body in hub.files.items() if name != "chat_template.jinja"})
    (cache / "trees").mkdir()
    listing = {name: {"size": len(body), "blob_id": COMMIT} for name, body in hub.files.items()}
    (cache / "trees" / f"{COMMIT}.json").write_text(json.dumps({"format_version": 1, "files": listing}))
    assert "cached copy has no chat_template.jinja" in show_chat(status=2, HF_HUB_OFFLINE=1)
    (cache / "snapshots" / COMMIT / "chat_template.jinja").write_bytes(TEMPLATE)
    with dead_endpoint(listening=False) as endpoint:
        assert "Lantern" in show_chat(HF_ENDPOINT=endpoint)


def test_a_mirror_without_the_commit_says_nothing_about_its_files(tokenize, hub, cache):
    fill_like_python(cache, hub.files)
    hub.commit, hub.names_errors = OTHER_COMMIT, False
    assert "whether the model has tokenizer_config.json" in tokenize(f"{MODEL}@{COMMIT}", status=2)


def test_weights_in_shards_come_from_the_hub(client, hub, models):
    folder = models / "gpt2"
    weights = (folder / "model.safetensors").read_bytes()
    names = json.loads(weights[8 : 8 + int.from_bytes(weights[:8], "little")]).keys() - {"__metadata__"}
    hub.files = {path.name: path.read_bytes() for path in folder.iterdir() if path.suffix != ".safetensors"}
    hub.files["model.safetensors.index.json"] = json.dumps({"weight_map": dict.fromkeys(names, "a/b.st")}).encode()
    hub.files["a/b.st"], hub.large = weights, {"a/b.st"}
    arguments = ["eval", "--data", models / "gpt2-eval.jsonl", "--json", "--model"]
    assert client.json(*arguments, MODEL)["loss"] == client.json(*arguments, folder)["loss"]


@pytest.mark.parametrize(
    "env, root",
    [
        ({"HF_HUB_CACHE": "~/own"}, "own"),
        ({"HF_HOME": None, "XDG_CACHE_HOME": "xdg"}, "xdg/huggingface/hub"),
        ({"HF_HOME": None}, ".cache/huggingface/hub"),
    ],
)
def test_the_cache_is_where_the_variables_say(tokenize, tmp_path, env, root):
    tokenize(**env)
    assert (tmp_path / root / "models--owner--tiny/blobs" / BLOB).exists()


@pytest.mark.parametrize("stored", [False, True])
def test_the_token_goes_to_the_hub_and_nowhere_else(tokenize, hub, tmp_path, stored):
    (tmp_path / "home").mkdir()
    (tmp_path / "home/token").write_text(TOKEN + "\n" if stored else "hf_overridden")
    tokenize(HF_TOKEN=None if stored else TOKEN)
    assert {headers["Authorization"] for _, _, headers in hub.server.requests} == {f"Bearer {TOKEN}"}
    assert {headers["Authorization"] for _, _, headers in hub.storage.requests} == {None}


@pytest.mark.parametrize("variable", [None, "HF_TOKEN"])
def test_no_token_is_sent_when_that_is_forbidden(tokenize, hub, tmp_path, variable):
    (tmp_path / "home").mkdir()
    (tmp_path / "home/token").write_text(TOKEN)
    env = {"HF_HUB_DISABLE_IMPLICIT_TOKEN": 1} | ({variable: TOKEN} if variable else {})
    tokenize(**env)
    assert "unset HF_HUB_DISABLE_IMPLICIT_TOKEN" in tokenize("owner/private", status=2, **env)
    assert {headers["Authorization"] for _, _, headers in hub.server.requests} == {None}


@pytest.mark.parametrize("source", ["home/token", "HF_TOKEN_PATH", "HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"])
def test_an_expired_token_is_named_by_where_it_is_kept(tokenize, hub, tmp_path, source):
    file = tmp_path / ("home/token" if source == "home/token" else "kept")
    file.parent.mkdir(exist_ok=True)
    file.write_text(TOKEN)
    env = {"home/token": {}, "HF_TOKEN_PATH": {source: file}}.get(source, {source: TOKEN})
    named = f"rejects {source}" if source.endswith("_TOKEN") else f"rejects the token in {file}"
    expired = (401, {"X-Error-Message": "Invalid credentials in Authorization header"})
    hub.failures = [expired]
    message = tokenize(status=2, **env)
    assert named in message and "no such model" not in message
    tokenize()
    hub.failures = [expired]
    assert named in tokenize(**env)


@pytest.mark.parametrize("password", ["hush#mum", "hush mum", "hush%zzmum", "hush[mum"])
@pytest.mark.parametrize(
    "variable, scheme",
    [("http_proxy", "http"), ("https_proxy", "https"), ("HTTPS_PROXY", "https"), ("ALL_PROXY", "http")],
)
def test_a_proxys_password_is_never_printed(tokenize, hub, variable, scheme, password):
    with serve(lambda request: request.reply(407, {})) as proxy:
        env = {variable: proxy.url.replace("//", f"//keeper:{password}@"), "no_proxy": None}
        message = tokenize(status=2, HF_ENDPOINT=hub.server.url.replace("http", scheme), **env)
    assert f"proxy in {variable}" in message and "hush" not in message and "mum" not in message


@pytest.mark.parametrize(
    "credentials", ["keeper:hush", "keeper:hush@mum", "127.0.0.1:{port}#hush", "127.0.0.1:{port}/hush"]
)
def test_a_password_in_the_endpoint_is_never_printed(tokenize, credentials):
    """In the last two, the start of the password passes for a port."""
    with dead_endpoint(listening=False) as endpoint:
        port = endpoint.rpartition(":")[2]
        message = tokenize(status=2, HF_ENDPOINT=endpoint.replace("//", f"//{credentials.format(port=port)}@"))
    assert "HF_ENDPOINT" in message and "hush" not in message and "mum" not in message
    assert "{port}" not in credentials or f":{port}" not in message


def test_an_address_given_as_the_model_is_never_printed(tokenize, hub):
    assert "web address" in tokenize(hub.server.url.replace("//", f"//keeper:{TOKEN}@") + f"/{MODEL}", status=2)


def test_no_secret_reaches_the_cache_or_the_message_of_a_failed_download(tokenize, hub, tmp_path):
    hub.storage.answer = lambda request: request.reply(403, {})
    assert "HTTP 403" in tokenize(status=2, HF_TOKEN=TOKEN)
    hub.storage.answer = hub.answer_from_storage
    tokenize(HF_TOKEN=TOKEN)
    stored = b"".join(path.read_bytes() for path in (tmp_path / "home").rglob("*") if path.is_file())
    assert TOKEN.encode() not in stored and SIGNATURE.encode() not in stored


def test_a_malformed_token_is_named_but_not_shown(tokenize, hub):
    assert "HF_TOKEN" in tokenize(status=2, HF_TOKEN=f"{TOKEN}\r\nX-Other: 1")
    assert not hub.server.requests


def test_a_download_that_is_cut_short_resumes(tokenize, hub):
    hub.cuts = [1000, 500]
    tokenize()
    assert hub.ranges() == [None, "bytes=1000-", "bytes=1500-"]


def test_a_server_that_ignores_ranges_is_read_from_the_start(tokenize, hub):
    hub.cuts, hub.honours_ranges = [1000], False
    tokenize()
    assert hub.ranges() == [None, "bytes=1000-"]


def test_a_download_that_keeps_failing_is_resumed_by_the_next_run(tokenize, hub, cache):
    hub.cuts = [1000] + [0] * 5
    message = tokenize(status=2)
    assert "cannot reach" in message and "will resume" in message
    assert not (cache / "snapshots" / COMMIT / "tokenizer.json").exists()
    tokenize()
    assert hub.ranges()[-1] == "bytes=1000-"


def test_a_damaged_partial_download_is_fetched_again(tokenize, hub, cache):
    (cache / "blobs").mkdir(parents=True)
    (cache / "blobs" / f"{BLOB}.incomplete").write_bytes(b"damaged")
    tokenize()
    assert hub.ranges() == ["bytes=7-", None]


@pytest.mark.parametrize("large", [set(), {"tokenizer.json"}], ids=["git-sha1", "sha256"])
def test_wrong_contents_never_enter_the_cache(tokenize, hub, cache, large):
    hub.corrupt, hub.large = True, large
    assert "wrong checksum" in tokenize(status=2)
    assert not any(path.stat().st_size for path in (cache / "blobs").iterdir())


def test_a_file_too_large_for_the_disk_is_refused_before_it_starts(tokenize, hub):
    hub.overrides = {"X-Linked-Size": 2**60}
    assert "set HF_HOME" in tokenize(status=1)
    assert not hub.storage.requests


def test_a_busy_hub_is_asked_again(tokenize, hub):
    hub.failures = [(503, {}), (429, {})]
    tokenize()
    assert not hub.failures


@pytest.mark.parametrize(
    "where, status, header, value",
    [
        ("server", 429, "RateLimit", '"pages";r=9;t=900, "resolvers";r=0;t=2'),
        ("server", 503, "Retry-After", "{date}"),
        ("storage", 429, "Retry-After", "2"),
    ],
)
def test_a_busy_hub_is_left_alone_for_as_long_as_it_asks(tokenize, hub, where, status, header, value):
    server = getattr(hub, where)
    answer, arrivals = server.answer, []

    def busy_at_first(request):
        arrivals.append(time.time())
        if len(arrivals) > 1:
            return answer(request)
        return request.reply(status, {header: value.format(date=email.utils.formatdate(time.time() + 4, usegmt=True))})

    server.answer = busy_at_first
    assert "waiting" in tokenize()
    assert arrivals[1] - arrivals[0] >= 2


def test_a_quota_that_is_not_used_up_asks_for_no_wait(tokenize, hub):
    hub.failures = [(503, {"RateLimit": '"resolvers";r=2999;t=900'})]
    assert "waiting" not in tokenize()


@pytest.mark.parametrize("seconds, shown", [(7200, "2h00m"), (10**30, "8760h")])
def test_a_wait_beyond_the_bound_is_named_and_not_begun(tokenize, hub, seconds, shown):
    hub.failures = [(429, {"Retry-After": seconds})]
    assert f"tried again in {shown}" in tokenize(status=2)
    assert len(hub.server.requests) == 1


def test_processes_that_fetch_at_once_download_once(client, hub, stalled_download, tmp_path):
    first, go_on = stalled_download
    second = client.start("tokenize", "--model", MODEL, "--file", tmp_path / "text.txt")
    assert b"waiting for another process" in second.stderr.readline()
    go_on.set()
    assert finish(first).stdout == finish(second).stdout
    assert len(hub.storage.requests) == 1


def test_processes_that_share_no_lock_both_get_the_file(tokenize, cache, stalled_download):
    first, go_on = stalled_download
    shutil.rmtree(cache.parent / ".locks")
    tokenize()
    go_on.set()
    assert json.loads(finish(first).stdout)
    assert (cache / "snapshots" / COMMIT / "tokenizer.json").read_bytes() == TOKENIZER
    assert not list(cache.rglob("*.incomplete"))


def test_the_download_of_a_killed_process_is_resumed(tokenize, hub, cache, stalled_download):
    first, _ = stalled_download
    first.kill()
    first.wait()
    tokenize()
    assert hub.ranges() == [None, "bytes=1000-"]
    assert not list(cache.rglob("*.incomplete"))


@pytest.mark.parametrize("listening", [False, True], ids=["refusing", "silent"])
def test_the_cache_stands_in_for_a_hub_out_of_reach(tokenize, listening):
    tokenize()
    with dead_endpoint(listening) as endpoint:
        assert "cached copy" in tokenize(HF_ENDPOINT=endpoint, HF_HUB_ETAG_TIMEOUT=1)


def test_the_hub_gets_more_patience_when_the_cache_is_not_enough(tokenize, hub, cache):
    tokenize()
    (cache / "blobs" / BLOB).unlink()
    hub.failures = [(503, {})]
    tokenize()
    assert len(hub.storage.requests) == 2


def test_a_hub_out_of_reach_with_nothing_cached_is_named(tokenize):
    with dead_endpoint(listening=False) as endpoint:
        assert f"cannot reach the hub at {endpoint}" in tokenize(status=2, HF_ENDPOINT=endpoint)


def test_offline_uses_the_cache_alone(tokenize, hub, cache):
    assert "HF_HUB_OFFLINE" in tokenize(status=2, HF_HUB_OFFLINE="1")
    assert not hub.server.requests
    tokenize()
    hub.server.requests.clear()
    tokenize(HF_HUB_OFFLINE="true")
    (cache / "blobs" / BLOB).unlink()
    assert "cached copy has no tokenizer" in tokenize(status=2, HF_HUB_OFFLINE="1")
    assert not hub.server.requests
    tokenize()


@pytest.mark.parametrize("token, remedy", [(None, "set HF_TOKEN"), (TOKEN, "that HF_TOKEN belongs to")])
def test_a_gated_model_says_how_to_get_access(tokenize, hub, token, remedy):
    hub.failures = [(403 if token else 401, {"X-Error-Code": "GatedRepo"})]
    message = tokenize(status=2, HF_TOKEN=token)
    assert f"accept its terms at https://huggingface.co/{MODEL}" in message and remedy in message


@pytest.mark.parametrize("names_errors", [True, False], ids=["hub", "mirror"])
def test_a_missing_model_may_be_a_mistyped_folder(tokenize, hub, tmp_path, names_errors):
    hub.names_errors = names_errors
    (tmp_path / "models/tiny").mkdir(parents=True)
    (tmp_path / "models/tiny/config.json").touch()
    message = tokenize("models/tinny", status=2)
    assert "has no such model" in message and "models/tiny?" in message


def test_what_a_mirror_lacks_is_not_recorded_as_absent(tokenize, hub, cache):
    hub.names_errors = False
    tokenize()
    assert not (cache / ".no_exist").exists()


@pytest.mark.parametrize("header, named", [("X-Repo-Commit", "commit id"), ("X-Linked-Etag", "ETag")])
def test_names_from_the_server_cannot_lead_outside_the_cache(tokenize, hub, tmp_path, header, named):
    hub.overrides = {header: "../../../../escaped"}
    assert f"no valid {named}" in tokenize(status=2)
    assert not list(tmp_path.rglob("escaped*"))


@pytest.mark.full
def test_the_cache_is_shared_with_huggingface_hub(finetune, distilgpt2, tmp_path):
    from huggingface_hub import scan_cache_dir, try_to_load_from_cache

    name = "distilbert/distilgpt2"
    (tmp_path / "text.txt").write_text("Hello world")
    arguments = ["tokenize", "--model", name, "--file", tmp_path / "text.txt"]
    assert finetune.json(*arguments) == [15496, 995]
    assert finetune.json(*arguments, env={"HF_HUB_OFFLINE": None, "HF_HUB_CACHE": tmp_path / "hub"}) == [15496, 995]
    assert not scan_cache_dir(tmp_path / "hub").warnings
    with open(try_to_load_from_cache(name, "tokenizer.json", cache_dir=tmp_path / "hub"), "rb") as ours:
        assert ours.read() == (distilgpt2 / "tokenizer.json").read_bytes()
