"""Data sets by hub name, against a stand-in for the hub on the loopback interface."""

import gzip
import json

import pytest

from data_reading import DataReader, json_lines
from hub_server import COMMIT, DATASET, dead_endpoint, serving_hub
from resuming import assert_same_ending, reopen, rewind
from runs import score

CARD = """---
license: mit
configs:
- config_name: main
  default: true
  data_files:
  - split: train
    path: main/train-*
  - split: test
    path: ["main/held.jsonl", "extra/**/*.jsonl"]
- config_name: bare
  data_files: "extra/a/b/c.jsonl"
- config_name: by folder
  data_dir: other
---
# configs: not these
"""
CARDED = ["main/train-0.jsonl", "main/train-1.jsonl", "main/held.jsonl", "extra/a/b/c.jsonl", "other/x_dev.jsonl"]
SHARDS = ["data/train-00000-of-00002.jsonl", "data/train-00001-of-00002.jsonl", "data/my_own-00000-of-00001.jsonl"]
# The files, the card, what the entry says, and the files that it then gives.
LAYOUTS = {
    "default subset": (CARDED, CARD, {}, CARDED[:2]),
    "list of patterns": (CARDED, CARD, {"split": "test"}, CARDED[2:4]),
    "bare pattern": (CARDED, CARD, {"subset": "bare"}, CARDED[3:4]),
    "data_dir": (CARDED, CARD, {"subset": "by folder", "split": "validation"}, CARDED[4:]),
    "shards": ([*SHARDS, "train.jsonl"], None, {}, SHARDS[:2]),
    "folders": (
        ["train/a.jsonl", "test/train.jsonl", "train/b.jsonl"],
        "# Title",
        {},
        ["train/a.jsonl", "train/b.jsonl"],
    ),
    "file names": (["my_train2.jsonl", "constrained.jsonl", "val.jsonl"], None, {}, ["my_train2.jsonl"]),
    "no names": (
        ["a b.jsonl", "b/c.jsonl", "notes.txt", ".d/e.jsonl", "config.json"],
        None,
        {},
        ["a b.jsonl", "b/c.jsonl"],
    ),
}


def files_of(names, card=None):
    """Each file holds one row, which is its name."""
    files = {name: json_lines({"text": name}).encode() for name in names}
    return files | ({"README.md": card.encode()} if card else {})


def names_in(reading):
    return [text.removeprefix("[").removesuffix("<|endoftext|>]") for text in reading.texts]


def write_clone(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


@pytest.fixture
def hub():
    with serving_hub() as hub:
        hub.repository, hub.files, hub.large = f"datasets/{DATASET}", files_of(CARDED, CARD), {CARDED[0]}
        yield hub


@pytest.fixture
def read(finetune, train, hub, tmp_path):
    return DataReader(finetune.with_env(**hub.settings(tmp_path)), train, tmp_path)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_card_or_the_names_choose_the_files(read, hub, layout):
    names, card, entry, expected = LAYOUTS[layout]
    hub.files = files_of(names, card)
    assert names_in(read.path([{"path": DATASET} | entry])) == expected


@pytest.mark.full
@pytest.mark.parametrize("layout", LAYOUTS)
def test_datasets_chooses_the_same_files(tmp_path, layout):
    import datasets

    names, card, entry, expected = LAYOUTS[layout]
    folder = write_clone(tmp_path / "clone", files_of(names, card))
    loaded = datasets.load_dataset(str(folder), entry.get("subset"), cache_dir=tmp_path / "cache")
    assert list(loaded[entry.get("split", "train")]["text"]) == expected


@pytest.mark.full
def test_hugging_faces_client_lists_the_stand_in_page_by_page(hub):
    from huggingface_hub import HfApi

    api = HfApi(endpoint=hub.server.url, token=False)
    assert api.dataset_info(DATASET, revision="main").sha == COMMIT
    assert sorted(api.list_repo_files(DATASET, repo_type="dataset")) == sorted(hub.files)


def test_a_clone_follows_its_card_when_given_a_split(read, tmp_path):
    folder = write_clone(tmp_path / "clone", files_of(CARDED, CARD))
    assert names_in(read.path([{"path": folder, "split": "test"}])) == CARDED[2:4]


def test_a_revision_and_a_path(read, hub):
    older = "d1" * 20
    hub.older[older], hub.refs = files_of(["a/old.jsonl", "b.jsonl"]), {"refs/convert/parquet": older, "v/1": older}
    for name in ("@refs/convert/parquet/a", "@v%2F1/a/*.jsonl", f"@{older}/a/old.jsonl"):
        assert names_in(read.path(f"hf://datasets/{DATASET}{name}")) == ["a/old.jsonl"]


def test_only_the_files_within_a_limit_are_fetched(read, hub):
    hub.files = files_of(SHARDS[1:]) | {SHARDS[0] + ".gz": gzip.compress(json_lines({"text": "a"}).encode() * 3)}
    assert names_in(read.path([{"path": DATASET, "limit": 3}])) == ["a"] * 3
    assert not [path for _, path, _ in hub.server.requests if "00001-of" in path]


def test_the_cache_serves_when_the_hub_does_not(read, hub, tmp_path):
    online = read.program
    read.program = online.with_env(HF_HUB_OFFLINE=1)
    assert "HF_HUB_OFFLINE forbids" in read.path(DATASET, status=2).error
    read.program = online
    assert f"subset main, split train, at commit {COMMIT[:12]}" in read.path(DATASET).stderr
    assert (tmp_path / f"home/hub/datasets--owner--rows/snapshots/{COMMIT}/{CARDED[0]}").is_symlink()
    with dead_endpoint(listening=False) as endpoint:
        for env in ({"HF_HUB_OFFLINE": 1}, {"HF_ENDPOINT": endpoint}):
            read.program = online.with_env(**env)
            assert names_in(read.path(DATASET)) == CARDED[:2]
            assert "needs main/held.jsonl" in read.path([{"path": DATASET, "split": "test"}], status=2).error


def test_a_run_records_the_commit_and_resumes_on_it(read, hub, train):
    data = {"train": DATASET, "eval": DATASET}
    run = train(read.program, data=data, training={"steps": 4, "save_every": 2, "batch_size": 1})
    assert run.summary["commits"] == {f"hf://datasets/{DATASET}": COMMIT}
    card = (run.model / "README.md").read_text()
    assert f'datasets:\n- "{DATASET}"\n' in card and f"{DATASET}` (commit `{COMMIT}`)" in card
    scored = score(read.program, run.model, DATASET, "--subset", "main", "--split", "test")
    assert run.summary["eval_loss"] == pytest.approx(scored["loss"], rel=1e-5)
    hub.older[COMMIT], hub.commit, hub.files = hub.files, "d1" * 20, files_of(["train.jsonl"])
    assert names_in(read.path(DATASET)) == ["train.jsonl"]
    assert_same_ending(reopen(read.program, rewind(run, 2)), run)


def test_init_keeps_the_name_and_the_subset(read):
    text = read.program.run("init", "--model", read.model, "--data", DATASET, "--subset", "bare").stdout
    assert json.dumps({"path": f"hf://datasets/{DATASET}", "subset": "bare"}, separators=",:") in text


@pytest.mark.parametrize(
    "files, entry, cause",
    [
        (files_of(["rows.py", "urls.txt"]), {}, "owner/rows: is made by the Python script rows.py"),
        (files_of(["rows.py"]), {"subset": "en"}, "Python script rows.py"),
        (files_of(CARDED, CARD.replace("  default: true\n", "")), {}, "one of main, bare, by folder"),
        (files_of(CARDED, CARD), {"subset": "mian"}, 'no subset "mian"'),
        (files_of(CARDED, CARD), {"split": "train[:10]"}, "one of test, train, and take its first rows"),
        (files_of(CARDED, CARD.replace("main/held", "main/lost")), {"split": "test"}, "main/lost.jsonl"),
        (files_of(CARDED, "---\nconfigs: [\n---\n"), {}, "the front matter cannot be read"),
        (files_of(["a.png"]), {}, "has no Parquet"),
        (files_of(["../a.jsonl"]), {}, "outside its folder"),
        ({}, {"path": "owner/other"}, "has no such data set"),
        ({}, {"path": f"{DATASET}@gone"}, "no revision gone"),
        ({}, {"path": "owner/rows.jsonl"}, "rows.jsonl: no such file"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_had(read, hub, files, entry, cause):
    hub.files = files
    assert cause in read.path([{"path": DATASET} | entry], status=2).error


def test_a_listing_that_breaks_off_is_not_taken_for_whole(read, hub):
    hub.lost_page = 2
    assert "HTTP 403" in read.path(DATASET, status=2).error
    hub.lost_page = None
    assert names_in(read.path(DATASET)) == CARDED[:2]
