"""`finetune tokenize` gives transformers' ids."""

import json
import random
import shutil
import unicodedata
from pathlib import Path

import pytest

from harness import FIXTURES
from make_format_fixtures import AWKWARD, reference_ids
from make_tokenizer_fixtures import FORMS, TEXTS, TOKENIZERS, expected, write_form


@pytest.fixture
def tokenize(finetune, tmp_path):
    def run(model, text):
        (tmp_path / "text.txt").write_bytes(text.encode())
        return finetune.json("tokenize", "--model", model, "--file", tmp_path / "text.txt")

    return run


def assert_same_ids(ours, tokenizer, text):
    """Shows only the first difference, since pytest would take minutes to compare lists this long."""
    theirs = reference_ids(tokenizer, text)
    if ours != theirs:
        at = next(at for at, pair in enumerate(zip([*ours, None], [*theirs, None], strict=False)) if len(set(pair)) > 1)
        near = slice(max(at - 3, 0), at + 5)
        pytest.fail(f"id {at}: {ours[near]}, not {theirs[near]}, near {tokenizer.decode(theirs[near])!r}")


def random_text(seed, runs=30000):
    """Short runs from scripts, spaces and tokens, so that every kind meets every other."""
    generator = random.Random(seed)
    pieces = [
        *" \t\n\r\x0b\x1c\x85\xa0\u2009\u3000'",
        "  ",
        "'s",
        "'ll",
        "\n\n",
        "<|endoftext|>",
        "<unk>",
        "@@",
        "</w>",
    ]
    pieces += ["the", " of", "ing", "km", "1999", "..."]
    pieces += ["<s>", "</s>", "▁", "<|im_end|>", "<|eot_id|>", "<think>", "[INST]", "[/INST]", "keep", "'S", "/"]
    pieces += ["<bos>", "<table>", "<|end|>", "<|turn>", "e a"]
    blocks = [(0x20, 0x7F), (0x61, 0x7B), (0, 0x800), (0x800, 0xD800), (0xE000, 0x20000), (0x20000, 0x110000)]
    blocks += [(0x300, 0x370), (0x1100, 0x1200)]
    parts = []
    for _ in range(runs):
        block = generator.choice(blocks)
        parts += [chr(generator.randrange(*block)) for _ in range(generator.randrange(4))]
        parts += generator.choices(pieces, k=generator.randrange(3))
    return "".join(parts)


@pytest.mark.parametrize("folder, name", [("byte-level", "tokenizer.json"), ("ctrl", "CTRL")])
def test_a_folder_with_only_the_tokenizer_gives_the_ids_of_the_exact_text(tokenize, folder, name):
    cases = json.loads((FIXTURES / "formats/tokenizer_cases.json").read_text())["cases"]
    expected = next(case["ids"] for case in cases if case["name"] == name)
    assert [tokenize(FIXTURES / "formats" / folder, text) for text in AWKWARD] == expected


def test_a_tokenizer_that_is_not_implemented_exits_2_with_its_name(finetune, tmp_path):
    (tmp_path / "tokenizer.json").write_text('{"model": {"type": "WordPiece"}}')
    result = finetune.run("tokenize", "--model", tmp_path, "--file", tmp_path / "tokenizer.json", status=2)
    assert "WordPiece is not implemented" in result.stderr


def test_a_run_warns_once_of_a_byte_without_a_token(finetune, train, models, tmp_path):
    model = shutil.copytree(models / "gpt2", tmp_path / "model")
    (model / "vocab.json").write_text((model / "vocab.json").read_text().replace('"~"', '"<gone>"'))
    rows = tmp_path / "rows.jsonl"
    rows.write_text("".join(json.dumps({"prompt": f"~{number}", "completion": " lit"}) + "\n" for number in range(30)))
    run = train(finetune, model=model, data={"train": rows, "eval": None}, training={"sample_prompts": ["~"]})
    assert run.stderr.count("no token for the byte 0x7e") == 1


def test_ctrl_gives_its_published_ids(tokenize, shared_data):
    assert tokenize(shared_data / "ctrl-tokenizer", "Opinion My dog is cute") == [43213, 586, 3153, 8, 83781]
    assert tokenize(shared_data / "ctrl-tokenizer", "one.\n\nTwo") == [6081, 964, 246533, 246533, 1010]


@pytest.fixture(params=["shakespeare", "awkward", "random", "one long word"])
def text(request):
    if request.param == "shakespeare":
        return (request.getfixturevalue("shared_data") / "shakespeare.txt").read_text()
    if request.param == "one long word":
        return "".join(random.Random(2).choices(["the", "ing", "a", "e", "ss", "q"], k=3000))
    return "".join(AWKWARD) if request.param == "awkward" else random_text(seed=1)


@pytest.mark.full
def test_distilgpt2_equals_transformers_from_both_forms(tokenize, distilgpt2, tmp_path, text):
    from transformers import AutoTokenizer

    ours = tokenize(distilgpt2, text)
    assert_same_ids(ours, AutoTokenizer.from_pretrained(distilgpt2), text)
    for file in ("vocab.json", "merges.txt"):
        shutil.copy(distilgpt2 / file, tmp_path)
    from_older_form = tokenize(tmp_path, text) == ours
    assert from_older_form


@pytest.mark.full
def test_ctrl_equals_transformers_apart_from_the_kept_newlines(tokenize, shared_data, text):
    from transformers import CTRLTokenizer

    folder = shared_data / "ctrl-tokenizer"
    assert_same_ids(tokenize(folder, text), CTRLTokenizer(folder / "vocab.json", folder / "merges.txt"), text)


@pytest.mark.full
def test_every_character_is_split_as_transformers_splits_it(tokenize, tmp_path):
    """A real vocabulary hides most splits. Here "a", "1" and "!" merge with the next byte of their word."""
    from tokenizers.pre_tokenizers import ByteLevel
    from transformers import GPT2Tokenizer

    alphabet = sorted(ByteLevel.alphabet())
    merges = [(probe, byte) for probe in "a1!" for byte in alphabet]
    tokens = [*alphabet, *map("".join, merges)]
    tokenizer = GPT2Tokenizer(vocab={token: index for index, token in enumerate(tokens)}, merges=merges)
    tokenizer.save_pretrained(tmp_path / "probe")
    # The planes left out hold only unassigned and private characters, so a sample of them will do.
    codes = [*range(0xD800), *range(0xE000, 0x34000), *range(0xE0000, 0xE0200), *range(0x34000, 0x110000, 257)]
    for first in range(0, len(codes), 50000):
        text = "".join("a{0}1{0}!{0}".format(chr(code)) for code in codes[first : first + 50000])
        assert_same_ids(tokenize(tmp_path / "probe", text), tokenizer, text)


@pytest.fixture(scope="module")
def smollm2_tokenizer():
    from huggingface_hub import hf_hub_download

    files = ["tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "config.json"]
    paths = [hf_hub_download("HuggingFaceTB/SmolLM2-135M-Instruct", file) for file in files]
    return Path(paths[-1]).parent


@pytest.mark.full
def test_smollm2_equals_transformers_and_its_file_alone_equals_tokenizers(tokenize, smollm2_tokenizer, tmp_path, text):
    """The two differ, because GPT-2's class leaves out the file's Digits step."""
    from transformers import AutoTokenizer, TokenizersBackend

    assert_same_ids(tokenize(smollm2_tokenizer, text), AutoTokenizer.from_pretrained(smollm2_tokenizer), text)
    file = shutil.copy(smollm2_tokenizer / "tokenizer.json", tmp_path)
    assert_same_ids(tokenize(tmp_path, text[:200000]), TokenizersBackend(tokenizer_file=file), text[:200000])


@pytest.mark.full
@pytest.mark.parametrize("name", FORMS)
def test_each_form_equals_transformers_on_random_text(tokenize, tmp_path, name):
    from transformers import AutoTokenizer

    folder = write_form(name, tmp_path / "form")
    text = "".join(TEXTS) + random_text(seed=name, runs=5000)
    assert_same_ids(tokenize(folder, text), AutoTokenizer.from_pretrained(folder), text)


@pytest.mark.full
@pytest.mark.parametrize("name", ["Llama 2 and TinyLlama", "Mistral, Prepend", "Llama 3", "Qwen2"])
def test_each_family_equals_transformers_on_shakespeare(tokenize, shared_data, tmp_path, name):
    from transformers import AutoTokenizer

    folder = write_form(name, tmp_path / "form")
    text = (shared_data / "shakespeare.txt").read_text()[:300000]
    assert_same_ids(tokenize(folder, text), AutoTokenizer.from_pretrained(folder), text)


@pytest.mark.full
def test_every_character_is_normalised_as_transformers_normalises_it(tokenize):
    """Each alone, decomposed, and between two marks that it would reorder if it were one."""
    from transformers import AutoTokenizer

    characters = [chr(code) for code in [*range(0x80, 0xD800), *range(0xF900, 0x20000), *range(0x2F800, 0x2FA20)]]
    marks = [one for one in characters if unicodedata.category(one) in ("Mn", "Mc", "Me")]
    decomposed = [unicodedata.normalize("NFD", one) for one in characters if unicodedata.decomposition(one)]
    text = " ".join([*characters, *decomposed, *(f"a\u0345{mark}\u0334" for mark in marks)])
    assert_same_ids(tokenize(TOKENIZERS / "qwen2", text), AutoTokenizer.from_pretrained(TOKENIZERS / "qwen2"), text)


@pytest.mark.full
def test_the_committed_ids_are_what_transformers_gives():
    is_fresh = expected() == json.loads((TOKENIZERS / "expected.json").read_text())
    assert is_fresh, "run tests/fixtures/make_tokenizer_fixtures.py"
