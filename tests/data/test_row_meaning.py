"""What is trained is what a row means to the trainer that it was written for, or else the row is refused."""

import csv
import io
import json
import shutil

import numpy as np
import pytest

from data_reading import DataReader, chat, json_lines
from runs import only
from tiny_models import CTRL_CODE, ctrl_ids

IDS = [32, 33, 34, 35]
# Prints every part of a chat, so that two rows with the same tokens were read alike.
THOROUGH = (
    "{{ tools | tojson if tools }}{% for m in messages %}{{ m.role }}:{{ m.reasoning_content }}{{ m.content or '' }}"
    "{% for call in m.tool_calls or [] %}{{ call.function | tojson }}{% endfor %}<|im_end|>{% endfor %}"
    "{{ 'assistant:' if add_generation_prompt }}"
)
FUNCTION = {"name": "tide", "parameters": {"type": "object"}}
TOOLS = [{"type": "function", "function": FUNCTION}]
CALL = {"name": "tide", "arguments": {"port": "Oban"}}
CALL_AS_TEXT = CALL | {"arguments": json.dumps(CALL["arguments"])}


@pytest.fixture
def read(finetune, train, tmp_path):
    return DataReader(finetune, train, tmp_path)


def turns(*contents):
    """What THOROUGH makes of a user's and an assistant's turns. An answer in capitals is trained on."""
    said = [f"{'assistant' if index % 2 else 'user'}:" for index in range(len(contents))]
    trained = [index % 2 and text.isupper() for index, text in enumerate(contents)]
    return "".join(
        f"{who}[{text}<|im_end|>]" if learned else f"{who}{text}<|im_end|>"
        for who, text, learned in zip(said, contents, trained, strict=True)
    )


def marked(index, **fields):
    row = chat("a", "b", "c", "D")
    row["messages"][index] |= fields
    return row


def share_gpt(*pairs, **fields):
    return {"conversations": [{"from": who, "value": value} for who, value in pairs], **fields}


def table(rows, cell=str):
    with io.StringIO() as text:
        writer = csv.DictWriter(text, list(dict.fromkeys(name for row in rows for name in row)))
        writer.writeheader()
        writer.writerows({name: cell(v) if isinstance(v, list) else v for name, v in row.items()} for row in rows)
        return text.getvalue()


def test_masks_beside_ids_choose_the_targets(read):
    names = ["completion_mask", "assistant_masks", "assistant_tokens_mask", "loss_mask", "response_mask"]
    rows = [{"input_ids": IDS, name: [0, 0, 1, 1]} for name in names] + [
        {"input_ids": IDS, "loss_mask": [False, False, True, True]},
        {"input_ids": IDS, "completion_mask": [0, 1, 1, 1], "assistant_masks": [1, 0, 1, 1]},
        {"input_ids": IDS, "labels": [-100, 33, 34, 35], "loss_mask": [1.0, 0.0, 1.0, 1.0]},
        {"input_ids": IDS, "label_ids": [-100, -100, 34, 35]},
    ]
    expected = [{"input_ids": IDS, "labels": [-100, -100, 34, 35]}] * len(rows)
    for reading in (read.rows(*rows), read("a.csv", table(rows)), read("b.csv", table(rows, np.array))):
        assert reading.rows == expected
        assert "warning" not in reading.stderr


def test_padding_is_dropped_wherever_it_is(read):
    rows = [
        {"input_ids": [97, 98, 0, 0], "attention_mask": [1, 1, 0, 0]},
        {"input_ids": [-1, 97, 98], "attention_mask": [0, 1, 1], "labels": [-1, -100, 98]},
        {"input_ids": [97, 0, 98], "attention_mask": [True, False, True], "completion_mask": [0, 1, 1]},
    ]
    assert read.rows(*rows).texts == ["[ab]", "a[b]", "a[b]"]


@pytest.mark.parametrize(
    "bounds", [{"position_ids": [0, 1, 2, 0, 1]}, {"seq_lengths": [3, 2]}, {"attention_mask": [1, 1, 1, 2, 2]}]
)
def test_rows_that_were_packed_are_parted(read, bounds):
    assert read.rows({"input_ids": list(b"abcde"), **bounds}).texts == ["[abc]", "[de]"]


def test_a_turn_that_is_switched_off_is_context(read):
    switches = [{"loss": False}, {"loss_mask": 0}, {"loss_weight": 0.0}, {"train": False}, {"weight": False}]
    switches += [{"weight": "0"}, {"masked": True}, {"training": False}, {"weight": 1, "loss": False}]
    rows = [marked(1, **switch) for switch in switches] + [chat("a", "b", "c", "D", loss_mask=[0, 0, 0, 1])]
    rows.append(share_gpt(("human", "a"), ("gpt", "b"), ("human", "c"), ("gpt", "D")))
    for message, weight in zip(rows[-1]["conversations"], [0.0, 0.0, None, 1.0], strict=True):
        message["weight"] = weight
    reading = read.rows(*rows, chat_template=THOROUGH)
    assert reading.texts == [turns("a", "b", "c", "D")] * len(rows)
    assert "warning" not in reading.stderr
    everything = "[user:a<|im_end|>assistant:]b<|im_end|>[user:c<|im_end|>assistant:D<|im_end|>]"
    assert read.rows(rows[0], chat_template=THOROUGH, train_on="all").texts == [everything]


def test_a_chat_with_every_turn_switched_off_keeps_its_place(read):
    silent = chat("a", "b")
    silent["messages"][1]["loss"] = False
    reading = read.rows(silent, chat("a", "B"), chat_template=THOROUGH)
    assert reading.texts == [turns("a", "b"), turns("a", "B")]
    assert "rows.jsonl:1" in reading.line_about("1 row with no token to learn from")


def test_bad_answers_are_skipped_and_counted(read):
    rows = [
        chat("a", "GOOD", label=True),
        chat("a", "BAD", label=False),
        {"prompt": "a", "completion": "BAD", "label": False},
        {"instruction": "a", "output": "BAD", "kto_tag": False},
        chat("a", "BAD", weight=0),
        {"text": "a class", "label": False},
    ]
    for reading in (read.rows(*rows, chat_template=THOROUGH), read("a.csv", table(rows), chat_template=THOROUGH)):
        assert reading.texts == [turns("a", "GOOD"), "[a class<|endoftext|>]"]
        assert "4 rows skipped" in reading.stderr


@pytest.mark.parametrize(
    "row, words",
    [
        (chat("A", "B", images=["a.jpg"]), '"images"'),
        ({"instruction": "<audio>", "output": "B", "audios": ["a.wav"]}, '"audios"'),
        ({"text": "A caption", "image": {"path": "a.jpg"}}, '"image"'),
        ({"input_ids": IDS, "pixel_values": [[0.5]]}, '"pixel_values"'),
        (marked(0, images=["aGk="]), '"images"'),
        (chat([{"type": "video", "text": "a.mp4"}], "B"), '"video"'),
        (marked(1, weight=0.5), "write 1 or 0"),
        (marked(1, mask=True), '"mask"'),
        (marked(1, content=[{"type": "text", "text": "b", "train": False}]), "only in part"),
        (chat("A", "B", label=0), "a bad answer or a class"),
        (chat("A", "B", loss_mask=[1]), "for each message"),
        ({"input_ids": IDS, "completion_mask": [0, 1]}, "4 input_ids but 2 completion_mask"),
        ({"input_ids": IDS, "loss_mask": [0, 0.5, 1, 1]}, "0.5"),
        ({"input_ids": IDS, "prompt_mask": [1, 1, 0, 0]}, '"prompt_mask"'),
        ({"input_ids": IDS, "seq_lengths": [1, 2]}, "add up to 3"),
        ({"input_ids": "[1 2 ... 9]"}, "shortened"),
        (marked(1, tool_calls=[{"function": {"name": "f", "arguments": '{"a": '}}]), "not valid JSON"),
        (marked(1, tool_calls=[{"function": {"arguments": {}}}]), 'no "name"'),
        (marked(0, function_call=CALL), "only the assistant"),
        (chat("A", "B", "C", chosen={"role": "assistant", "content": "D"}), '"chosen"'),
        ({"prompt": "A", "chosen": "B", "rejected": "C"}, "preferences"),
        ({"system_prompt": "S", "question": "A", "response": "B"}, "data.columns"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_trained_as_meant_is_refused(read, row, words):
    error = read.rows({"text": "fine"}, row, status=2).error
    assert "rows.jsonl:2" in error and words in error


def test_empty_media_fields_are_no_media(read):
    reading = read.rows(chat("a", "B", images=[], audio=None, video=""), chat_template=THOROUGH)
    assert reading.texts == [turns("a", "B")]
    assert "warning" not in reading.stderr


def test_the_fields_around_an_instruction_or_a_prompt_are_used(read):
    rows = [
        {"instruction": "a", "context": "b", "response": "C"},
        {"instruction": "a", "context": "b", "input": "c", "output": "D"},
        {"instruction": "", "input": "a", "output": "B<|endoftext|>"},
        {"system_prompt": "s", "history": [["a", "B"]], "instruction": "c", "output": "D"},
        {"system": "s", "prompt": "a", "completion": "B"},
        {"system": "s", "prompt": chat("a")["messages"], "completion": "B"},
    ]
    expected = [turns("a\n\nb", "C"), turns("a\n\nb\n\nc", "D"), turns("a", "B")]
    expected += ["system:s<|im_end|>" + turns("a", "B", "c", "D"), "s\n\na[B<|endoftext|>]"]
    expected += ["system:s<|im_end|>" + turns("a", "B")]
    reading = read.rows(*rows, chat_template=THOROUGH)
    assert reading.texts == expected
    assert "warning" not in reading.stderr
    assert read("a.csv", table(rows[3:]), chat_template=THOROUGH).texts == expected[3:]


@pytest.mark.parametrize("threads", [1, 2])
def test_each_field_that_is_not_used_is_named_once(read, threads):
    rows = [
        {"text": "a" * 600, "source": "web", "nothing": None},
        {"instruction": "A", "output": "B", "text": "ready-made"},
        {"prompt": "A", "completion": "B", "context": "C"},
        marked(0, name="Ada", train=True),
        marked(1, mood={"calm": 1}),
        chat("A", "B", enable_thinking=False),
    ]
    line = read.rows(*rows * 200, threads=threads).line_about("not used")
    names = ["source", "text", "context", "name", "train", "mood", "enable_thinking"]
    assert [line.count(f'"{name}"') for name in names] == [1] * len(names)
    assert line.count('"') == 2 * len(names)
    assert '"source" (' in line and "rows.jsonl:1)" in line


def test_fields_that_the_template_prints_are_not_named(read):
    row = marked(0, name="Ada") | {"tools": TOOLS}
    row["messages"][3]["thinking"] = "so"
    reading = read.rows(row, chat_template=THOROUGH.replace("{{ m.role }}", "{{ m.name or m.role }}"))
    assert "Ada:a" in reading.texts[0] and "[soD" in reading.texts[0]
    assert "warning" not in reading.stderr


def test_every_spelling_of_a_call_gives_the_same_row(read):
    def calling(result_role="tool", row=None, **fields):
        messages = chat("a", None, (result_role, "t"), ("assistant", "B"), **(row or {"tools": TOOLS}))
        messages["messages"][1] |= fields
        return messages

    def spoken(call, **fields):
        return share_gpt(("human", "a"), ("function_call", call), ("observation", "t"), ("gpt", "B"), **fields)

    rows = [
        calling(tool_calls=[{"type": "function", "function": CALL}]),
        calling(tool_calls=[{"id": "1", "type": "function", "function": CALL_AS_TEXT}], function_call=None),
        calling(tool_calls=[CALL_AS_TEXT], row={"tools": json.dumps(TOOLS)}),
        calling(tool_calls=json.dumps([{"name": "tide", "args": CALL["arguments"]}])),
        calling("function", function_call=CALL_AS_TEXT, row={"functions": [FUNCTION]}),
        calling("tool_response", role="tool_call", content=json.dumps(CALL)),
        spoken(json.dumps(CALL), tools=json.dumps([FUNCTION])),
        spoken(json.dumps([CALL_AS_TEXT]), tools=TOOLS),
        spoken("""{"name": "tide", "arguments": '{"port": "Oban"}'}""", tools=TOOLS),
    ]
    expected = f"user:a<|im_end|>assistant:[{json.dumps(CALL)}<|im_end|>]tool:t<|im_end|>assistant:[B<|im_end|>]"
    reading = read.rows(*rows, chat_template=THOROUGH)
    assert reading.texts == [json.dumps(TOOLS) + expected] * len(rows)
    assert "warning" not in reading.stderr


def test_calls_that_follow_an_assistants_words_are_one_turn(read):
    call = json.dumps(CALL)
    row = chat("a", "B", ("tool_call", call), ("tool_call", call))
    assert read.rows(row, chat_template=THOROUGH).texts == [f"user:a<|im_end|>assistant:[B{call}{call}<|im_end|>]"]


def test_parts_of_a_message(read):
    parts = [[{"type": "text", key: "h"}, "i"] for key in ("text", "value", "content")]
    parts.append([{"type": "input_text", "text": "hi", "image_url": None}])
    answer = [{"type": "thinking", "thinking": "SO "}, {"type": "output_text", "text": "B"}]
    rows = [chat(one, answer) for one in parts]
    assert read.rows(*rows, chat_template=THOROUGH).texts == [turns("hi", "SO B")] * len(rows)


@pytest.mark.parametrize("cell", [json.dumps, repr, np.array], ids=["json", "python", "numpy"])
def test_lists_in_a_tables_cells_give_the_rows_of_json_lines(read, cell):
    awkward = 'it\'s "so"\\\n\t\xa0\u200b\U000e0001🙂, None'
    rows = [
        {"prompt": chat(awkward, "b", "it's")["messages"], "completion": chat(("assistant", "D"))["messages"]},
        {"prompt": chat("a")["messages"], "completion": "B"},
        marked(1, loss=False, name=None),
        {"prompt": "Write a chat", "completion": json.dumps(chat("a")["messages"])},
        {"text": "[1, 2]"},
    ]
    clean = read.rows(*rows, chat_template=THOROUGH)
    assert clean.texts[0] == turns(awkward, "b", "it's", "D")
    assert read("a.csv", table(rows, cell), chat_template=THOROUGH).rows == clean.rows


def test_arrays_inside_a_cell(read):
    calls = [{"type": "function", "function": {"name": "tide", "arguments": {"days": [1, 2]}}}]
    row = marked(1, tool_calls=calls)
    clean = read.rows(row, chat_template=THOROUGH).rows
    calls[0]["function"]["arguments"]["days"] = np.array([1, 2])
    row["messages"][1]["tool_calls"] = np.array(calls)
    assert read("a.csv", table([row], np.array), chat_template=THOROUGH).rows == clean


def test_a_long_text_row_becomes_windows(read):
    texts = ["abcdefg", "hi", "jklm"]
    rows = [{"text": text} for text in texts]
    reading = read.rows(*rows, sequence_length=4)
    assert reading.texts == ["[abcd]", "d[efg]", "g[<|endoftext|>]", "[hi<|endoftext|>]", "[jklm]", "m[<|endoftext|>]"]
    assert "warning" not in reading.stderr
    assert read.rows(*rows, sequence_length=4, overlong="drop").texts == ["[hi<|endoftext|>]"]
    assert "rows.jsonl:1" in read.rows(*rows, sequence_length=4, overlong="error", status=2).error


def test_each_window_of_a_text_row_opens_with_the_control_code(read, models):
    read.model = models / "ctrl"
    text = "the keeper climbs the ninety nine stairs"
    rows = read.rows({"text": text}, control_code="Moby", sequence_length=8).rows
    ids = ctrl_ids(text)
    assert [row["input_ids"] for row in rows] == [[CTRL_CODE, *ids[at : at + 7]] for at in range(0, len(ids), 7)]


INSTRUCTION = {"system": "S", "instruction": "Add", "input": "1 2", "output": "3"}
IN_ALPACAS_LAYOUT = "S\n\n### Instruction:\nAdd\n\n### Input:\n1 2\n\n### Response:\n[3<|endoftext|>]"


def remove_template(model):
    path = model / "tokenizer_config.json"
    config = json.loads(path.read_text())
    del config["chat_template"]
    path.write_text(json.dumps(config | {"eos_token": "<|endoftext|>"}))


def test_a_model_with_no_template_gets_alpacas_layout(read):
    remove_template(read.model)
    assert read.rows(INSTRUCTION, {"text": "a"}).texts == [IN_ALPACAS_LAYOUT, "[a<|endoftext|>]"]


def test_a_model_with_no_end_token_learns_instructions(read, models):
    read.model = shutil.copytree(models / "ctrl", read.folder / "ctrl")
    config = read.model / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"n_positions": 99}))
    (row,) = read.rows({"instruction": "the lamp", "output": "the keeper"}).rows
    assert [label for label in row["labels"] if label != -100] == ctrl_ids("the keeper")


def test_the_saved_model_keeps_the_layout_of_its_instruction_rows(read):
    remove_template(read.model)
    data = only(read.write("a.jsonl", json_lines({"instruction": "A", "output": "B"})))
    read.model = read.train(read.program, model=read.model, data=data, training={"steps": 1}).output / "model"
    expected = [IN_ALPACAS_LAYOUT, "### Instruction:\nA\n\n### Response:\n[B<|endoftext|>]"]
    assert read.rows(INSTRUCTION, chat("A", "B")).texts == expected


def test_alpacas_layout_can_be_asked_of_a_model_with_a_template(read):
    assert "<|im_start|>" in read.rows(INSTRUCTION).texts[0]
    assert read.rows(INSTRUCTION, chat_template="alpaca").texts == [IN_ALPACAS_LAYOUT]


@pytest.mark.parametrize("order", [1, -1])
def test_chats_beside_instruction_rows_take_the_same_layout(read, order):
    remove_template(read.model)
    expected = [IN_ALPACAS_LAYOUT, "### Instruction:\nA\n\n### Response:\n[B<|endoftext|>]"]
    assert read.rows(*[INSTRUCTION, chat("A", "B")][::order], threads=2).texts == expected[::order]


def test_held_out_chats_are_scored_in_the_layout_that_is_trained(read):
    remove_template(read.model)
    held_out = read.write("held.jsonl", json_lines(chat("A", "B")))
    data = only(read.write("a.jsonl", json_lines(INSTRUCTION)), eval=held_out)
    run = read.train(read.program, model=read.model, data=data, training={"steps": 1})
    scored = read.program.json("eval", "--model", run.model, "--data", held_out, "--json")
    assert scored["loss"] == pytest.approx(run.summary["eval_loss"], rel=1e-4)
