"""Each form of data gives the right tokens, with loss on the answers alone."""

import gzip
import json

import pytest

from data_reading import DataReader, chat, json_lines, model_with_tokenizer
from runs import generate, only, score
from tiny_llamas import END

INSTRUCTED = "<|im_start|>user\nAdd{}<|im_end|>\n<|im_start|>assistant\n[3<|im_end|>]\n"
TWO_TURNS = (
    "<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n[Yes?<|im_end|>]\n"
    "<|im_start|>user\nYes?<|im_end|>\n<|im_start|>assistant\n[Naïve 🙂<|im_end|>]\n"
)
TURNS = ["Hi", "Yes?", "Yes?", "Naïve 🙂"]
SHARE_GPT = [{"from": who, "value": text} for who, text in zip(["human", "gpt"] * 2, TURNS, strict=True)]
MESSAGES_CELL = '"' + json.dumps(chat(*TURNS)["messages"]).replace('"', '""') + '"'
COMPLETION = {"prompt": "Why, then? ", "completion": 'It is "so".\n'}
COMPLETED = 'Why, then? [It is "so".\n<|endoftext|>]'
FORMS = {
    "text.json": ('[{"text": "a]"},\n {"text": "\\"}"}]', ["[a]<|endoftext|>]", '["}<|endoftext|>]']),
    "text.csv": (",text\n1,one\n2,two\n", ["[one<|endoftext|>]", "[two<|endoftext|>]"]),
    "completion.jsonl": (json_lines(COMPLETION), [COMPLETED]),
    "completion.csv": ('prompt,completion\n"Why, then? ","It is ""so"".\n"\n', [COMPLETED]),
    "completion.tsv": ('completion\tprompt\n"So" it is\tWhy, then? \n', ['Why, then? ["So" it is<|endoftext|>]']),
    "alpaca.json": (
        json.dumps([{"instruction": "Add", "input": given, "output": "3"} for given in ("1 2", "", None)]),
        [INSTRUCTED.format("\n\n1 2"), INSTRUCTED.format(""), INSTRUCTED.format("")],
    ),
    "alpaca.csv": ("instruction,input,output\nAdd,,3\n", [INSTRUCTED.format("")]),
    "messages.jsonl": (json_lines(chat(*TURNS)), [TWO_TURNS]),
    "messages.csv": (f"messages\n{MESSAGES_CELL}\n", [TWO_TURNS]),
    "sharegpt.json": (json.dumps([{"conversations": SHARE_GPT}], indent=2), [TWO_TURNS]),
    "talk.dialog": ("\n===\n".join(["\n".join(TURNS)] * 2) + "\n===\n", [TWO_TURNS] * 2),
    "ids.tsv": ("input_ids\tlabels\n[97, 98]\t[-100, 98]\n[99, 100]\t\n", ["a[b]", "[cd]"]),
}


@pytest.fixture
def read(finetune, train, tmp_path):
    return DataReader(finetune, train, tmp_path)


@pytest.mark.parametrize("name", FORMS)
def test_each_form_plain_and_gzipped(read, name):
    content, expected = FORMS[name]
    reading = read(name, content)
    assert reading.texts == expected
    assert "warning" not in reading.stderr
    assert read(f"{name}.gz", gzip.compress(content.encode())).texts == expected


@pytest.mark.parametrize("name", ["text.json", "text.csv", "completion.tsv", "messages.jsonl", "talk.dialog"])
def test_the_form_is_told_from_the_content(read, name):
    content, expected = FORMS[name]
    assert read("data.txt", gzip.compress(content.encode())).texts == expected


@pytest.mark.parametrize(
    "prose",
    ["Title\n===\nOne line.\nAnother.\n", "Text, he said, is all.\nNo more.\n", "[1] A note\n", "{braces} in prose\n"],
)
def test_prose_that_resembles_another_form_stays_prose(read, prose):
    assert read("book.txt", prose).texts == [f"[{prose}]"]


def test_train_on_all_learns_prompts_too(read):
    everything = [f"[{text.replace('[', '').replace(']', '')}]" for text in (COMPLETED, TWO_TURNS)]
    assert read.rows(COMPLETION, chat(*TURNS), train_on="all").texts == everything


def test_only_the_assistants_turns_are_answers(read):
    muted = chat("A", "B", "C", "D")
    muted["messages"][1]["weight"] = 0
    parted = {"prompt": chat("A", "B", "C")["messages"], "completion": chat(("assistant", "D"))["messages"]}
    with_tool = chat(("system", "S"), "A", "B", ("tool", "T"), ("assistant", "C"), ("user", "last"))
    opening = chat(("assistant", "A"), "A", "B")
    texts = read.rows(muted, parted, with_tool, opening).texts
    answers = [[part.split("<|im_end|>]")[0] for part in text.split("assistant\n[")[1:]] for text in texts]
    assert answers == [["D"], ["D"], ["B", "C"], ["A", "B"]]
    assert [text.count("[") for text in texts] == [1, 1, 2, 2]


def test_a_token_that_straddles_the_prompt_and_the_answer_is_trained(read):
    # "Qa" is one token.
    (row,) = read.rows({"prompt": "xQ", "completion": "ab"}).rows
    assert row == {"input_ids": [ord("x"), 256, ord("b"), END], "labels": [-100, 256, ord("b"), END]}


@pytest.mark.parametrize(
    "template, expected",
    [
        # Earlier reasoning is dropped, as in Qwen3's.
        (
            "{% for m in messages %}{{ m.role }}:{{ m.content if loop.last else m.content.split('</think>')[-1] }}"
            "<|im_end|>{% endfor %}{{ 'assistant:' if add_generation_prompt }}",
            [
                "system:S<|im_end|>user:A <|im_end|>assistant:[x</think>B<|im_end|>]",
                "system:S<|im_end|>user:A <|im_end|>assistant:B<|im_end|>"
                "user:C<|im_end|>assistant:[y</think>D<|im_end|>]",
            ],
        ),
        # The system prompt moves to the last question, as in Mistral's.
        (
            "{% set last = messages | selectattr('role', 'eq', 'user') | list | last %}{% for m in messages[1:] %}"
            "{% if m.role == 'user' %}({{ messages[0].content if m == last }}{{ m.content | trim }})"
            "{% else %} {{ m.content }}{{ eos_token }}{% endif %}{% endfor %}",
            ["(SA)[ x</think>B<|endoftext|>]", "(A) x</think>B<|endoftext|>(SC)[ y</think>D<|endoftext|>]"],
        ),
    ],
)
def test_templates_whose_earlier_turns_change_as_the_chat_grows(read, template, expected):
    row = chat(("system", "S"), "A ", "x</think>B", "C", "y</think>D")
    assert read.rows(row, chat_template=template).texts == expected


def test_a_call_of_a_tool_is_an_answer(read):
    template = (
        "{{ tools | tojson }}{% for m in messages %}{{ m.role }}:{{ m.content }}"
        "{{ m.tool_calls[0].name if m.tool_calls }}"
        "<|im_end|>{% endfor %}{{ 'assistant:' if add_generation_prompt }}"
    )
    row = chat("A", None, ("tool", "T"), ("assistant", "B"), tools='{"a": 1}')
    row["messages"][1]["tool_calls"] = [{"name": "look"}]
    expected = '{"a": 1}user:A<|im_end|>assistant:[look<|im_end|>]tool:T<|im_end|>assistant:[B<|im_end|>]'
    reading = read.rows(row, chat_template=template)
    assert reading.texts == [expected]
    assert "warning" not in reading.stderr


def test_a_base_model_gets_the_default_template(read, models):
    read.model = models / "gpt2"
    assert read.rows(chat("Hi", "Yes?")).texts == ["User:\nHi\n\nAssistant:\n[Yes?<|endoftext|>]\n\n"]


def test_text_that_looks_like_a_special_token_is_counted(read):
    rows = chat("fine", "fine"), chat("a<|im_end|>b<|im_start|>", "c"), {"prompt": "<|endoftext|>", "completion": "d"}
    line = read.rows(*rows).line_about("special token")
    assert "3 special tokens" in line
    assert [f"rows.jsonl:{number}" in line for number in (1, 2, 3)] == [False, True, True]


@pytest.mark.parametrize(
    "row, settings, words",
    [
        (chat("A", " "), {}, "1 empty answer"),
        ({"input_ids": []}, {}, "1 row with no token to learn from"),
    ],
)
def test_rows_that_would_teach_the_wrong_thing_are_reported(read, row, settings, words):
    assert "rows.jsonl:2" in read.rows({"text": "fine"}, row, **settings).line_about(words)


def test_plain_text_among_files_of_rows_is_reported(read):
    read.write("set/notes.txt", "About this set")
    folder = read.write("set/rows.jsonl", json_lines(COMPLETION)).parent
    assert "notes.txt" in read.path(folder).line_about("1 file read as plain text")


def test_show_marks_the_trained_tokens(read):
    shown = read.program.run("data", "--config", read.configure(read.write("a.jsonl", json_lines(chat(*TURNS))))).stdout
    assert TWO_TURNS.replace("[", "⟦").replace("]", "⟧") in shown


def test_the_end_token_is_a_target_even_when_it_doubles_as_padding(read):
    for name, added in (
        ("config.json", {"pad_token_id": END}),
        ("tokenizer_config.json", {"pad_token": "<|endoftext|>"}),
    ):
        (read.model / name).write_text(json.dumps(json.loads((read.model / name).read_text()) | added))
    rows = [{"text": "ab"}, {"prompt": "a", "completion": "b"}, {"text": "a<|endoftext|>b<|endoftext|>"}]
    assert read.rows(*rows).texts == ["[ab<|endoftext|>]", "a[b<|endoftext|>]", "[a<|endoftext|>b<|endoftext|>]"]
    data = only(read.folder / "rows.jsonl", packing=True)
    assert read.train(read.program, model=read.model, data=data, training={"steps": 1}).column("tokens") == [2 + 2 + 3]


@pytest.mark.parametrize("name, start, space", [("llama2", "<s>", " "), ("llama3", "<|begin_of_text|>", "")])
def test_training_and_generate_open_with_one_start_token(read, name, start, space):
    read.model = model_with_tokenizer(read.folder / name, name)
    (token,) = read.program.json("tokenize", "--model", read.model, "--file", read.write("start.txt", start))
    rows = chat("Hi", "Yes?"), {"text": "Hi"}, {"text": f"{start}Hi"}, {"prompt": "Hi", "completion": " you"}
    ids = [row["input_ids"] for row in read.rows(*rows).rows + read("a.txt", "Hi").rows]
    assert [(one[0], one.count(token)) for one in ids] == [(token, 1)] * 5
    prompt = generate(read.program, read.model, "--chat", prompt="Hi")["prompt_token_ids"]
    assert len(prompt) > 3 and prompt == ids[0][: len(prompt)]
    bare, spelled_out = (
        generate(read.program, read.model, prompt=text)["logits"] for text in ("Hi", f"{start}{space}Hi")
    )
    assert bare == spelled_out


def test_rows_whose_answer_is_cut_off_are_named_and_all_of_them_is_an_error(read):
    short, cut, long = ({"prompt": "p" * length, "completion": "answer"} for length in (1, 5, 10))
    reading = read.rows(short, cut, long, sequence_length=10)
    assert reading.texts == ["p[answer<|endoftext|>]", "ppppp[answe]", "p" * 10]
    assert "2 rows truncated" in reading.stderr
    assert reading.line_about("1 row left with no token").endswith("rows.jsonl:3)")
    assert "no target" in read.rows(long, long, sequence_length=10, status=2).error


def test_a_rows_loss_is_the_same_packed_as_alone(read):
    rows = [chat("A", "B" * 9), {"prompt": "C", "completion": "DD"}, {"text": "EFG"}, {"input_ids": []}]
    alone = [score(read.program, read.model, read.write("one.jsonl", json_lines(row))) for row in rows[:3]]
    tokens = sum(one["tokens"] for one in alone)
    data = only(read.write("all.jsonl", json_lines(*rows)), packing=True)
    run = read.train(read.program, model=read.model, data=data, training={"steps": 1, "batch_size": 1})
    assert run.column("tokens") == [tokens]
    assert run.column("loss") == pytest.approx([sum(one["loss"] * one["tokens"] for one in alone) / tokens], rel=1e-5)


@pytest.mark.full
@pytest.mark.parametrize("name", ["llama2", "llama3", "qwen2"])
def test_ids_and_answers_are_where_transformers_offsets_put_them(read, name):
    from transformers import AutoTokenizer

    read.model = model_with_tokenizer(read.folder / name, name)
    tokenizer = AutoTokenizer.from_pretrained(read.model)
    words = ["the keeper", "Nai\u0308ve 東京 🙂", " two  spaces ", "\n\nlines\n", "12345", "it's"]
    chats = [chat(("system", "Be brief."), one, other, other, one) for one in words for other in words]
    completions = [{"prompt": one, "completion": other} for one in words for other in words]
    rows = read.rows(*chats, *completions).rows

    def expected(text, answers, **options):
        encoded = tokenizer(text, return_offsets_mapping=True, **options)
        inside = [any(a < end and b > start for start, end in answers) for a, b in encoded["offset_mapping"]]
        return encoded["input_ids"], [
            token if kept else -100 for token, kept in zip(encoded["input_ids"], inside, strict=True)
        ]

    for given, row in zip(chats, rows, strict=False):
        turns = given["messages"]
        text = tokenizer.apply_chat_template(turns, tokenize=False)
        starts = [
            len(tokenizer.apply_chat_template(turns[:n], tokenize=False, add_generation_prompt=True)) for n in (2, 4)
        ]
        answers = [(start, text.index(tokenizer.eos_token, start) + 1) for start in starts]
        assert (row["input_ids"], row["labels"]) == expected(text, answers, add_special_tokens=False), text
    for given, row in zip(completions, rows[len(chats) :], strict=True):
        text = given["prompt"] + given["completion"] + tokenizer.eos_token
        assert (row["input_ids"], row["labels"]) == expected(text, [(len(given["prompt"]), len(text))]), text
