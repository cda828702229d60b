"""Each assistant's turn is trained as the model will have to produce it. The templates here are model-written."""

import json

import pytest

from data_reading import ROOMY, DataReader, chat
from tiny_models import write_model

END = "<|im_end|>"


def template(turn="{{ m.content }}", ending=END, prompt="assistant:", other="{{ m.content }}" + END):
    """`turn` and `ending` are for the assistant's messages, and `other` for the rest."""
    return (
        f"{{% for m in messages %}}{{{{ m.role }}}}:"
        f"{{% if m.role == 'assistant' %}}{turn}{ending}{{% else %}}{other}{{% endif %}}{{% endfor %}}"
        f"{{% if add_generation_prompt %}}{{{{ {prompt!r} }}}}{{% endif %}}"
    )


def with_fields(row, **fields_by_message):
    """Keywords such as m1={"name": ...} add fields to that message."""
    for key, fields in fields_by_message.items():
        row["messages"][int(key[1:])] |= fields
    return row


def calling(content=None, arguments='{"port": "Oban"}', count=1):
    call = {"type": "function", "function": {"name": "tide", "arguments": arguments}}
    return with_fields(chat("Q", content), m1={"tool_calls": [call] * count})


def each_call(text):
    return "{% for c in m.tool_calls or [] %}" + text + "{% endfor %}"


CUTS = "{{ m.content.split('</think>')[-1] }}"
REASONS_LAST = "{% if loop.last %}<think>{{ m.reasoning_content }}</think>{% endif %}{{ m.content }}"
REASONS = "<think>{{ m.reasoning_content }}</think>{{ m.content }}"
CALL = each_call("{{ c.function.name }}{{ c.function.arguments | tojson }}")
CALLED = 'user:Q$assistant:[tide{"port": "Oban"}$]'
TWO_THOUGHTS = with_fields(chat("Q", "A", "R", "B"), m1={"reasoning_content": "a"}, m3={"reasoning_content": "b"})
ONE_THOUGHT = with_fields(chat("Q", "42"), m1={"reasoning_content": "six sevens"})
INLINE = chat("Q", "<think>six sevens</think>42")


@pytest.fixture
def read(finetune, train, tmp_path):
    return DataReader(finetune, train, tmp_path)


def texts(read, row, chat_template, **settings):
    """With $ for the end of a turn."""
    return [text.replace(END, "$") for text in read.rows(row, chat_template=chat_template, **settings).texts]


LAID_OUT = {
    "reasoning that is cut": (INLINE, template(CUTS), ["user:Q$assistant:[<think>six sevens</think>42$]"]),
    "cut under another tag": (
        chat("Q", "[R]six sevens[/R]42"),
        template("{{ m.content.split('[/R]')[-1] }}"),
        ["user:Q$assistant:[[R]six sevens[/R]42$]"],
    ),
    "cut from the history": (
        chat("Q", "<think>a</think>A", "R", "<think>b</think>B"),
        template(CUTS),
        ["user:Q$assistant:[<think>a</think>A$]", "user:Q$assistant:A$user:R$assistant:[<think>b</think>B$]"],
    ),
    "cut, and opened by the prompt": (
        INLINE,
        template(CUTS, prompt="assistant:<think>\n"),
        ["user:Q$assistant:<think>\n[six sevens</think>42$]"],
    ),
    "cut, and closed by the prompt unless asked for": (
        INLINE,
        template("</think>" + CUTS) + "{{ ('<think>' if thinking else '</think>') if add_generation_prompt }}",
        ["user:Q$assistant:<think>[six sevens</think>42$]"],
    ),
    "opened by the prompt, with none": (
        chat("Q", "42"),
        template(prompt="assistant:<think>"),
        ["user:Q$assistant:<think>[</think>42$]"],
    ),
    "closed by the prompt alone": (
        chat("Q", "42"),
        template(prompt="assistant:<think></think>"),
        ["user:Q$assistant:<think></think>[42$]"],
    ),
    "a field where tags are wanted": (
        ONE_THOUGHT,
        template(CUTS),
        ["user:Q$assistant:[<think>\nsix sevens\n</think>\n\n42$]"],
    ),
    "tags where a field is wanted": (INLINE, template(REASONS), ["user:Q$assistant:[<think>six sevens</think>42$]"]),
    "reasoning on two turns": (
        TWO_THOUGHTS,
        template(REASONS_LAST),
        ["user:Q$assistant:[<think>a</think>A$]", "user:Q$assistant:A$user:R$assistant:[<think>b</think>B$]"],
    ),
    "reasoning that is kept": (
        TWO_THOUGHTS,
        template(REASONS),
        ["user:Q$assistant:[<think>a</think>A$]user:R$assistant:[<think>b</think>B$]"],
    ),
    "a result that ends differently as the last message": (
        chat("Q", "A", ("tool", "T"), ("assistant", "B")),
        template(other="{{ m.content }}{{ ' ' if m.role == 'tool' and not loop.last }}" + END),
        ["user:Q$assistant:[A$]tool:T$assistant:[B$]"],
    ),
    "a system prompt that is shown only in the prompt": (
        chat(("system", "S"), "Q", "A", "R", "B"),
        "{% for m in messages[1:] %}{% if m.role == 'user' %}({{ messages[0].content if loop.last }}{{ m.content }})"
        "{% else %} {{ m.content }}<|im_end|>{% endif %}{% endfor %}",
        ["(SQ)[ A$]", "(Q) A$(SR)[ B$]"],
    ),
    "an end of text after the chat": (
        chat("Q", "A", "R", "B"),
        template() + "{{ eos_token if not add_generation_prompt }}",
        ["user:Q$assistant:[A$]user:R$assistant:[B$]<|endoftext|>"],
    ),
    "a heading after every chat": (
        chat("Q", "A"),
        template(prompt="") + "{{ '<|im_start|>' }}",
        ["user:Q$<|im_start|>[assistant:A$]<|im_start|>"],
    ),
    "an end token inside the answer": (chat("Q", f"A{END}B"), template(), ["user:Q$assistant:[A$B$]"]),
    "two closing tokens": (
        chat("Q", "A"),
        template(ending="<|im_start|>" + END),
        ["user:Q$assistant:[A<|im_start|>$]"],
    ),
    "a call after the end token": (
        calling("A"),
        template(ending=END + each_call("{{ c.function | tojson }}" + END)),
        ['user:Q$assistant:[A${"name": "tide", "arguments": {"port": "Oban"}}$]'],
    ),
    "a call after the only end token": (
        calling(""),
        template(ending=END + CALL),
        [CALLED.replace("$]", "]").replace("[", "[$")],
    ),
    "a call with an end token of its own": (
        calling(),
        template(CALL + "{{ m.content }}", ending="{{ '<|im_start|>' if m.tool_calls else '<|im_end|>' }}"),
        [CALLED.replace("$]", "<|im_start|>]")],
    ),
    "arguments under tojson": (calling(), template(CALL + "{{ m.content }}"), [CALLED]),
    "arguments added to a string": (
        calling(),
        template(each_call("{{ c.function.name + c.function.arguments }}") + "{{ m.content }}"),
        [CALLED],
    ),
    "arguments printed as they are": (
        calling(arguments={"port": "Oban"}),
        template(each_call("{{ c.function.name }}{{ c.function.arguments }}") + "{{ m.content }}"),
        [CALLED],
    ),
    "arguments under from_json": (
        calling(),
        template(each_call("{{ c.function.name }}{{ c.function.arguments | from_json | tojson }}") + "{{ m.content }}"),
        [CALLED],
    ),
    **{
        f"content {content!r} tested for none": (
            calling(content),
            template("{% if m.content is none %}" + CALL + "{% else %}{{ m.content | safe }}{% endif %}"),
            [CALLED],
        )
        for content in (None, "")
    },
    "no content added to a string": (calling(), template("{{ '' + m.content }}" + CALL), [CALLED]),
    "content only in parts": (
        chat("Q", "A"),
        template("{{ m.content[0].text }}", other="{{ m.content[0].text }}" + END),
        ["user:Q$assistant:[A$]"],
    ),
    "tools that the system prompt names": (
        chat(("system", "Use tide."), "Q", "A", tools=[{"type": "function", "function": {"name": "tide"}}]),
        template(),
        ["system:Use tide.$user:Q$assistant:[A$]"],
    ),
}


@pytest.mark.parametrize("row, chat_template, expected", LAID_OUT.values(), ids=LAID_OUT)
def test_a_turn_follows_its_prompt_and_is_trained_in_full(read, row, chat_template, expected):
    assert texts(read, row, chat_template) == expected


FIRST_CALL = "{% set c = (m.tool_calls or [none])[0] %}{{ c.function | tojson if c else m.content }}"
REFUSED = {
    "no end token": (chat("Q", "A"), template(ending="{{ '\\n' }}"), "ends message 2 with no token"),
    "only the next heading": (
        chat("Q", "A"),
        "{% for m in messages %}<|im_start|>{{ m.role }}:{{ m.content }} {% endfor %}",
        "ends message 2 with no token",
    ),
    "no end to a call": (calling(), template(CALL, "{{ m.content + '<|im_end|>' if m.content }}"), "with no token"),
    "a message": (
        chat(("system", "S"), "Q", "A"),
        template(other="{{ m.content if m.role == 'user' }}"),
        "leaves out the system message 1",
    ),
    "a call": (calling(), template(), "leaves out a tool call of message 2"),
    "a second call": (calling(count=2), template(FIRST_CALL), "leaves out a tool call of message 2"),
    "the text beside a call": (calling("A"), template(FIRST_CALL), "leaves out the text beside the calls of message 2"),
    "arguments": (calling(), template(each_call("{{ c.function.name }}")), "leaves out the arguments of a call"),
    "tools": (chat("Q", "A", tools=[{"name": "tide"}]), template(), 'leaves out the row\'s "tools"'),
    "documents": (chat("Q", "A", documents=[{"text": "D"}]), template(), 'leaves out the row\'s "documents"'),
    "reasoning": (ONE_THOUGHT, template(), "leaves out the reasoning of message 2"),
    "room for reasoning": (INLINE, template(CUTS, prompt="assistant:</think>"), "leaves no room"),
}


@pytest.mark.parametrize("row, chat_template, words", REFUSED.values(), ids=REFUSED)
def test_what_a_template_cannot_teach_is_refused(read, row, chat_template, words):
    error = read.rows(row, chat_template=chat_template, status=2).error
    assert "rows.jsonl:1" in error and words in error


def test_training_on_all_needs_no_end_token_and_loses_no_reasoning(read):
    assert texts(read, chat("Q", "A"), template(ending=""), train_on="all") == ["[user:Q$assistant:A]"]
    assert texts(read, INLINE, template(CUTS), train_on="all") == ["[user:Q$assistant:<think>six sevens</think>42$]"]
    assert texts(read, TWO_THOUGHTS, template(REASONS_LAST), train_on="all") == [
        "user:Q$assistant:[<think>a</think>A$]",
        "[user:Q$assistant:A$user:R$assistant:<think>b</think>B$]",
    ]
    assert "leaves out" in read.rows(calling(), chat_template=template(), train_on="all", status=2).error


def test_the_next_heading_ends_a_turn_if_the_model_stops_at_it(read):
    config = json.loads((read.model / "config.json").read_text())
    (start,) = read.rows({"text": "<|im_start|>"}).rows[0]["input_ids"][:1]
    (read.model / "config.json").write_text(json.dumps(config | {"eos_token_id": [start]}))
    headed = (
        "{% for m in messages %}{{ '<|im_start|>' if m.role == 'user' else '>' }}{{ m.content }}{% endfor %}"
        "{{ '>' if add_generation_prompt }}"
    )
    assert texts(read, chat("Q", "A", "R", "B"), headed) == ["<|im_start|>Q>[A<|im_start|>]R>[B<|im_start|>]"]


def test_a_model_with_no_end_token_is_not_refused(read, models):
    read.model = models / "ctrl"
    (row,) = read.rows(chat("a", "b")).rows
    assert [label for label in row["labels"] if label != -100] != []


@pytest.mark.parametrize("numbered", [False, True])
def test_every_turn_of_a_long_chat_is_found(read, numbered):
    turns = [turn for n in range(60) for turn in (("assistant", f"A{n}"), ("tool", "T" * (n % 3)))]
    row = with_fields(chat("Q", *turns), m41={"weight": 0})
    expected = "user:Q$"
    for index, (role, content) in enumerate(turns, start=1):
        text = f"{content}{index if numbered and role == 'assistant' else ''}$"
        expected += f"{role}:[{text}]" if role == "assistant" and index != 41 else f"{role}:{text}"
    read.model = write_model(read.folder / "long", ROOMY | {"max_position_embeddings": 4096})
    assert texts(read, row, template("{{ m.content }}" + "{{ loop.index0 }}" * numbered), sequence_length=4096) == [
        expected
    ]


def test_a_long_chat_is_split_only_where_a_turn_is_rewritten(read):
    row = chat(*["Q", "A"] * 20, "Q", "<think>b</think>B", *["Q", "A"] * 19)
    first = "user:Q$assistant:[A$]" * 20 + "user:Q$assistant:[<think>b</think>B$]"
    second = "user:Q$assistant:A$" * 20 + "user:Q$assistant:B$" + "user:Q$assistant:[A$]" * 19
    assert texts(read, row, template(CUTS), sequence_length=1024) == [first, second]


def test_alpacas_layout_takes_any_chat(read):
    row = calling()
    row["messages"] = [
        *chat(("system", "S"), "Add\n\n1 2")["messages"],
        row["messages"][1],
        *chat(("tool", "T"), ("assistant", "3"))["messages"],
    ]
    assert texts(read, row | {"tools": [{"name": "tide"}]}, "alpaca") == [
        '### Tools:\n{"name": "tide"}\n\nS\n\n### Instruction:\nAdd\n\n### Input:\n1 2\n\n'
        '### Response:\n[{"name": "tide", "arguments": {"port": "Oban"}}<|endoftext|>]\n\n'
        "### Tool:\nT\n\n### Response:\n[3<|endoftext|>]"
    ]
