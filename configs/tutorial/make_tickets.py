"""A task with checkable answers: a support ticket goes in and a JSON record comes out. The wording is model-written."""

import itertools
import json
import random

from data_reading import chat

NAMES = ["Ada", "Bruno", "Chen", "Dara", "Emil", "Farah", "Gus", "Hana", "Ivo", "Jun", "Kofi", "Lena"]
ITEMS = ["printer", "laptop", "router", "monitor", "keyboard", "phone", "scanner", "headset"]
URGENCY = {"high": "It is urgent.", "normal": "This week is fine.", "low": "There is no hurry."}
WORDINGS = ["{name} here. My {item} in room {room} is broken.", "The {item} in room {room} fails, says {name}."]


def ticket_chats(count):
    """No two are about the same person, thing and urgency."""
    draw = random.Random(1)
    chats = []
    for name, item, priority in draw.sample(list(itertools.product(NAMES, ITEMS, URGENCY)), count):
        record = {"name": name, "item": item, "room": draw.randrange(10, 100), "priority": priority}
        chats.append(chat(f"{draw.choice(WORDINGS).format(**record)} {URGENCY[priority]}", json.dumps(record)))
    return chats


def exact_answers(program, model_flags, chats):
    flags = [*model_flags, "--chat", "--temperature", 0, "--max-new-tokens", 48, "--json"]
    turns = [[message["content"] for message in row["messages"]] for row in chats]
    return sum(program.json("generate", *flags, "--prompt", question)["text"] == answer for question, answer in turns)
