"""`generate --input` and `eval --generate`: many rows at once give what each gives alone."""

import json
import shutil

import pytest

from data_reading import ROOMY, chat
from harness import case
from runs import TOLERANCE, assert_logits_close, generate, only, score
from tiny_models import CONFIGS, FAMILIES, write_model, write_rows

OPENING = "the old lamp "
# Some share a start that is worth copying, one is the start of another, and one comes twice.
PROMPTS = [OPENING + "is lit", "a", OPENING + "is out", "we row", OPENING, OPENING + "is lit", "so be it", "no"]


def answers(program, model, path, *flags, tokens=6, temperature=0):
    arguments = ["--model", model, "--input", path, "--device", program.device, "--temperature", temperature]
    printed = program.run("generate", *arguments, "--json", "--max-new-tokens", tokens, *flags).stdout
    return [json.loads(line) for line in printed.split("\n") if line]


def ids_of(results):
    return [result["token_ids"] for result in results]


@pytest.fixture
def prompts(tmp_path):
    (tmp_path / "prompts.txt").write_text("\n".join(PROMPTS) + "\n")
    return tmp_path / "prompts.txt"


@pytest.fixture(scope="module")
def roomy(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("roomy"), ROOMY)


@pytest.mark.parametrize(
    "program, name",
    [case("cpu", name) for name in ["gpt2", *FAMILIES]]
    + [case("1xT4", "qwen3"), case("1xT4", "lfm2", full=True), case("1xP100", "gpt2")],
    indirect=["program"],
)
def test_a_batch_gives_each_row_its_own_logits(finetune, program, models, prompts, name):
    together = answers(program, models / name, prompts, "--batch-size", 3, "--logits", "--precision", "fp32", tokens=3)
    alone = {prompt: generate(finetune, models / name, prompt=prompt, tokens=3) for prompt in set(PROMPTS)}
    for prompt, result in zip(PROMPTS, together, strict=True):
        assert (result["text"], result["token_ids"]) == (alone[prompt]["text"], alone[prompt]["token_ids"])
        assert_logits_close(result["logits"], alone[prompt]["logits"], TOLERANCE["fp32"])


def test_rows_that_outgrow_the_context_slide_as_they_do_alone(finetune, models, prompts):
    tokens = 2 * CONFIGS["gpt2"]["n_positions"]
    together = answers(finetune, models / "gpt2", prompts, "--ignore-eos", tokens=tokens)
    alone = [generate(finetune, models / "gpt2", "--ignore-eos", prompt=prompt, tokens=tokens) for prompt in PROMPTS]
    assert ids_of(together) == ids_of(alone)


def test_prompts_that_take_several_passes(finetune, roomy, tmp_path):
    long = [(OPENING * 30) + "x" * count for count in (300, 0, 150)] + ["yes " * 70, "a"]
    (tmp_path / "long.txt").write_text("\n".join(long))
    for prompt, result in zip(long, answers(finetune, roomy, tmp_path / "long.txt", "--logits"), strict=True):
        alone = generate(finetune, roomy, prompt=prompt, tokens=6)
        assert_logits_close(result["logits"], alone["logits"], TOLERANCE["fp32"])


@pytest.mark.parametrize("program", [case("cpu"), case("1xT4")], indirect=True)
def test_a_sample_follows_from_the_seed_and_the_rows_number(finetune, program, models, prompts):
    def sampled(on, seed, batch_size):
        flags = ["--seed", seed, "--batch-size", batch_size, "--top-p", 0.9, "--precision", "fp32"]
        return ids_of(answers(on, models / "gpt2", prompts, *flags, "--repetition-penalty", 1.2, temperature=2))

    one_at_a_time = sampled(finetune, 1, 1)
    assert sampled(program, 1, 5) == one_at_a_time != sampled(finetune, 2, 1)
    assert one_at_a_time[0] != one_at_a_time[5]


def test_rows_that_end_early_keep_their_place(finetune, models, prompts):
    whole = answers(finetune, models / "gpt2", prompts, tokens=12)
    stop = next(letter for result in whole for letter in result["text"] if letter.isascii() and letter.isalnum())
    cut = answers(finetune, models / "gpt2", prompts, "--batch-size", 2, "--stop", stop, tokens=12)
    assert [result["text"] for result in cut] == [result["text"].split(stop)[0] for result in whole]


@pytest.mark.parametrize(
    "row, flags",
    [
        (chat("Hi", "Yes?"), ["--chat"]),
        (chat("Hi"), ["--chat"]),
        (chat(("system", "Be brief."), "Hi", "Yes?"), ["--chat", "--system", "Be brief."]),
        ({"instruction": "Hi", "output": "Yes?"}, ["--chat"]),
        ({"instruction": "Hi"}, ["--chat"]),
        ({"question": "Hi"}, ["--chat"]),
        ({"prompt": chat("Hi")["messages"]}, ["--chat"]),
        ({"prompt": "Hi", "completion": " there"}, []),
        ({"prompt": "Hi"}, []),
        ({"text": "Hi"}, []),
        ({"input_ids": [72, 105, 33, 33], "labels": [-100, -100, 33, 33]}, []),
    ],
    ids=str,
)
def test_a_row_of_any_form_is_asked_without_its_last_answer(finetune, roomy, tmp_path, row, flags):
    [result] = answers(finetune, roomy, write_rows(tmp_path / "rows.jsonl", [row]), "--logits")
    assert result["logits"] == generate(finetune, roomy, *flags, prompt="Hi", tokens=6)["logits"]


@pytest.mark.parametrize("table, flags", [("Question\nHi\n", []), ("id;ask\n1;Hi\n", ["--columns", "instruction=ask"])])
def test_a_table_needs_no_column_of_answers(finetune, roomy, tmp_path, table, flags):
    (tmp_path / "rows.csv").write_text(table)
    alone = generate(finetune, roomy, "--chat", prompt="Hi", tokens=6)
    assert ids_of(answers(finetune, roomy, tmp_path / "rows.csv", *flags)) == ids_of([alone])


def test_earlier_turns_stay_in_the_prompt(finetune, roomy, tmp_path):
    [result] = answers(finetune, roomy, write_rows(tmp_path / "rows.jsonl", [chat("one", "two", "three", "four")]))
    prompt = bytes(token for token in result["prompt_token_ids"] if token < 256).decode()
    assert [word in prompt for word in ("one", "two", "three", "four")] == [True, True, True, False]


@pytest.mark.parametrize("saved", [b"Hi\nNo", b"\xef\xbb\xbfHi\r\n\r\nNo\r\n", "Hi\r\nNo\r\n".encode("utf-16")])
def test_lines_may_be_messages_and_are_read_as_people_save_them(finetune, roomy, tmp_path, saved):
    (tmp_path / "LINES.TXT").write_bytes(saved)
    alone = [generate(finetune, roomy, "--chat", prompt=line, tokens=6) for line in ("Hi", "No")]
    assert ids_of(answers(finetune, roomy, tmp_path / "LINES.TXT", "--chat")) == ids_of(alone)


@pytest.mark.parametrize(
    "name, content, words",
    [("a.txt", "\n", "has no prompts"), ("a.jsonl", '{"prompt": "a"}\n{"prompt": \n', "a.jsonl:2")],
)
def test_a_bad_file_is_refused_before_any_answer(finetune, roomy, tmp_path, name, content, words):
    (tmp_path / name).write_text(content)
    refused = finetune.run("generate", "--model", roomy, "--input", tmp_path / name, status=2)
    assert words in refused.stderr and not refused.stdout


@pytest.fixture
def taught(finetune, train, roomy, tmp_path):
    """A run that learns two answers by heart."""

    def run(**changes):
        data = only(write_rows(tmp_path / "train.jsonl", [chat("a", "yes"), chat("b", "no")]))
        optimizer = {"learning_rate": 1e-2, "weight_decay": 0}
        return train(finetune, model=roomy, data=data, training={"steps": 80}, optimizer=optimizer, **changes)

    return run


def test_eval_gives_the_share_of_exact_answers(finetune, taught, roomy, tmp_path):
    rows = write_rows(
        tmp_path / "test.jsonl", [chat("a", "yes"), chat("b", " no\n"), chat("a", "ye"), chat("b", "now")]
    )
    model = taught().model
    scored = score(finetune, model, rows, "--generate", "--baseline", roomy)
    assert (scored["exact_match"], scored["baseline"]["exact_match"]) == (0.5, 0)
    assert scored["loss"] == score(finetune, model, rows)["loss"]


def test_eval_cannot_compare_plain_text(finetune, roomy, tmp_path):
    rows = write_rows(tmp_path / "test.jsonl", [{"text": "the lamp"}])
    assert "has no answers" in finetune.run("eval", "--model", roomy, "--data", rows, "--generate", status=2).stderr


def test_an_adapter_finds_its_base_and_may_be_the_baseline(finetune, taught, roomy, tmp_path):
    adapter, rows = taught(lora={"rank": 2}).adapter, tmp_path / "train.jsonl"
    expected = score(finetune, roomy, rows, "--adapter", adapter)
    assert finetune.json("eval", "--adapter", adapter, "--data", rows, "--json") == expected
    assert score(finetune, roomy, rows, "--baseline", adapter)["baseline"] == expected

    moved = shutil.copytree(adapter, tmp_path / "moved")
    assert "give that as --model" in finetune.run("eval", "--adapter", moved, "--data", rows, status=2).stderr
    assert score(finetune, roomy, rows, "--baseline", moved)["baseline"] == expected
