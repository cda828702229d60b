"""The chat templates in the installed TRL package give transformers' text, with loss on the assistant's turns alone."""

import copy
import dataclasses
import importlib.util
import itertools
import json
import pathlib
import re

import pytest

from data_reading import ROOMY, DataReader
from tiny_models import write_model

pytestmark = pytest.mark.full

TRL = importlib.util.find_spec("trl")
TEMPLATES = sorted(pathlib.Path(TRL.origin).parent.glob("chat_templates/*.jinja")) if TRL else [None]
TAGS = re.compile(r"<[|｜][^<>\s\"']+>|<\w+\|>|<(?:start|end)_of_\w+>|</s>|</assistant>")
TOKENS = {"bos_token": "<|im_start|>", "eos_token": "<|endoftext|>"}
LENGTH = 16384
DOUBLED_REASONING = re.compile(r"</think>\s*<think>")
PARAMETERS = {"type": "object", "properties": {"port": {"type": "string", "description": "A port"}}, "required": []}
TOOLS = [{"type": "function", "function": {"name": "tide", "description": "Tool_text", "parameters": PARAMETERS}}]


def user(number):
    return {"role": "user", "content": f"Question_{number} é?"}


def answer(number, **fields):
    return {"role": "assistant", "content": f"Answer_{number}.", **fields}


def calls(number, **fields):
    call = {"name": "tide", "arguments": {"port": f"Port_{number}"}}
    return (
        answer(number, content="", tool_calls=[{"id": f"call0000{number}", "type": "function", "function": call}])
        | fields
    )


def result(number):
    return {"role": "tool", "name": "tide", "tool_call_id": f"call0000{number}", "content": f"Result_{number}"}


def thought(number):
    return {"reasoning_content": f"Thought_{number}"}


CHATS = {
    "plain": {"messages": [user(1), answer(1)]},
    "system": {"messages": [{"role": "system", "content": "System_1"}, user(1), answer(1), user(2), answer(2)]},
    "tools": {"messages": [user(1), calls(1), result(1), answer(2), user(3), answer(3)], "tools": TOOLS},
    "reasoning": {"messages": [user(1), answer(1, **thought(1)), user(2), answer(2, **thought(2))]},
    "inline": {
        "messages": [user(1), answer(1, content="<think>\nThought_1\n</think>\n\nAnswer_1."), user(2), answer(2)]
    },
    "agent": {"messages": [user(1), calls(1, **thought(1)), result(1), answer(2, **thought(2))], "tools": TOOLS},
}


def words_in(value):
    """The words by which the pieces of a chat are known."""
    return set(re.findall(r"[A-Z][a-z]+_\d|Tool_text", json.dumps(value)))


def spellings_of(messages):
    """The chat as it is, then in the other ways in which templates want one."""
    for in_parts, null_content, as_text in itertools.product([False, True], repeat=3):
        spelled = copy.deepcopy(messages)
        for message in spelled:
            if in_parts:
                message["content"] = [{"type": "text", "text": message["content"]}]
            for call in message.get("tool_calls", []):
                if null_content:
                    message["content"] = None
                if as_text:
                    call["function"]["arguments"] = json.dumps(call["function"]["arguments"])
        yield spelled


@dataclasses.dataclass
class Reference:
    """What transformers makes of one assistant's turn."""

    words: set
    prompt: str
    text: str  # of the chat up to the end of the turn
    marked: str | None  # what its generation blocks hold after the prompt

    @property
    def is_faithful(self):
        """False where transformers loses the reasoning, or writes an empty one before it."""
        return self.words <= words_in(self.text) and not DOUBLED_REASONING.search(self.text[len(self.prompt) - 20 :])


def render(template, messages, tools, **options):
    from transformers.utils.chat_template_utils import render_jinja_template

    (text,), spans = render_jinja_template([messages], tools, chat_template=template, **TOKENS, **options)
    return text, spans


def references(template, row):
    """One for each answer, in the first spelling that loses nothing. None if there is no such spelling."""
    has_marks = bool(re.search(r"{%-?\s*generation", template))
    for messages in spellings_of(row["messages"]):
        turns = []
        try:
            for end in (index + 1 for index, message in enumerate(messages) if message["role"] == "assistant"):
                prompt, _ = render(template, messages[: end - 1], row.get("tools"), add_generation_prompt=True)
                text, spans = render(template, messages[:end], row.get("tools"), return_assistant_tokens_mask=has_marks)
                blocks = [text[max(start, len(prompt)) : stop] for start, stop in spans[0]] if has_marks else []
                marked = "".join(blocks) if has_marks else None
                turns.append(Reference(words_in(messages[end - 1]), prompt, text, marked))
        except Exception:
            continue
        printed = "".join(turn.prompt + turn.text for turn in turns)
        # Reasoning can be put back under a template that knows its tags.
        lost = {word for word in words_in(row) - words_in(printed) if "Thought" not in word or "think>" not in template}
        if not lost and "{'port'" not in printed:
            return turns
    return None


class Reader(DataReader):
    """Its model has the template's tags as special tokens, and otherwise a token for each byte."""

    def use(self, template):
        config = ROOMY | {"vocab_size": 1000, "max_position_embeddings": LENGTH}
        file = write_model(self.model, config) / "tokenizer.json"
        tokenizer = json.loads(file.read_text())
        tokenizer["model"]["merges"] = []
        added = tokenizer["added_tokens"]
        for tag in sorted(set(TAGS.findall(template)) - {token["content"] for token in added}):
            added.append(added[0] | {"id": max(token["id"] for token in added) + 1, "content": tag})
        file.write_text(json.dumps(tokenizer))
        self.tags = {token["id"]: token["content"] for token in added}
        # GLM's models stop at the next heading.
        stops = ["<|endoftext|>", *(["<|user|>", "<|observation|>"] if "[gMASK]" in template else [])]
        config["eos_token_id"] = [token for token, tag in self.tags.items() if tag in stops]
        (self.model / "config.json").write_text(json.dumps(config))
        (self.model / "tokenizer_config.json").write_text(json.dumps(TOKENS))
        (self.model / "chat_template.jinja").write_text(template)

    def text(self, ids):
        return b"".join(self.tags[token].encode() if token > 255 else bytes([token]) for token in ids).decode()

    def turns(self, *rows):
        """Each run of trained tokens, as (the text before it, its text)."""
        for made in self.rows(*rows, sequence_length=LENGTH).rows:
            ids, place = made["input_ids"], 0
            for trained, run in itertools.groupby(made["labels"], lambda label: label != -100):
                start, place = place, place + len(list(run))
                if trained:
                    yield self.text(ids[:start]), self.text(ids[start:place])


def check_turn(reference, prompt, turn):
    assert words_in(turn) == reference.words
    assert TAGS.fullmatch(turn[turn.rindex("<") :])
    if DOUBLED_REASONING.search(reference.prompt):
        assert not DOUBLED_REASONING.search(turn)
    elif not reference.is_faithful:
        assert re.search(r"Thought_\d\s*(</think>|<channel\|>)", turn)
        assert not DOUBLED_REASONING.search(prompt[-20:] + turn)
        assert turn.count("<think>") + prompt.rstrip().endswith("<think>") == turn.count("</think>")
    elif reference.text.startswith(reference.prompt):
        assert prompt == reference.prompt
        # GLM's turns are ended by the next heading, and Phi's chats by one more token.
        rest = reference.text.removeprefix(prompt + re.sub(r"<\|(user|observation)\|>$", "", turn))
        assert not words_in(rest) and len(TAGS.findall(rest)) <= 2
        if reference.marked is not None:
            # After a tool's result, DiffusionGemma's prompt has no heading, so the model has to write it.
            # Some marks also start after a space that follows the prompt, which the model has to write too.
            marked = reference.marked.lstrip().removeprefix(turn.removeprefix("<|turn>model\n").lstrip())
            assert marked.strip() in ("", TOKENS["eos_token"])
    elif "Thought" in turn and prompt != reference.prompt:
        # The prompt rules reasoning out, so the turn is trained as the template writes it.
        assert reference.text.startswith(prompt + turn)
    else:
        assert prompt == reference.prompt
        assert turn.count("</think>") - turn.count("<think>") == prompt.rstrip().endswith("<think>")


@pytest.mark.parametrize("path", TEMPLATES, ids=lambda path: path and path.stem)
def test_a_public_template(finetune, train, tmp_path, path):
    template = path.read_text()
    read = Reader(finetune, train, tmp_path)
    read.use(template)
    expected = {name: turns for name, row in CHATS.items() if (turns := references(template, row))}
    assert "plain" in expected
    for name in CHATS.keys() - expected.keys():
        assert re.search(r"leaves out|line \d+:", read.rows(CHATS[name], status=2).error), name

    rows = [CHATS[name] for name in expected]
    for reference, (prompt, turn) in zip(itertools.chain(*expected.values()), read.turns(*rows), strict=True):
        check_turn(reference, prompt, turn)

    whole = [read.text(row["input_ids"]) for row in read.rows(*rows, sequence_length=LENGTH, train_on="all").rows]
    for turns in expected.values():
        if all(turn.is_faithful for turn in turns):
            assert turns[-1].text in whole
