"""Writes the tutorial's chats: a support ticket goes in and a JSON record comes out. The wording is model-written.

usage: python configs/tutorial/make_tickets.py
"""

import itertools
import json
import random
from pathlib import Path

NAMES = ["Ada", "Bruno", "Chen", "Dara", "Emil", "Farah", "Gus", "Hana", "Ivo", "Jun", "Kofi", "Lena"]
ITEMS = ["printer", "laptop", "router", "monitor", "keyboard", "phone", "scanner", "headset"]
URGENCY = {"high": "It is urgent.", "normal": "This week is fine.", "low": "There is no hurry."}
WORDINGS = ["{name} here. My {item} in room {room} is broken.", "The {item} in room {room} fails, says {name}."]


def ticket_lines(count: int) -> list[str]:
    """No two are about the same person, thing and urgency."""
    draw = random.Random(1)
    lines = []
    for name, item, priority in draw.sample(list(itertools.product(NAMES, ITEMS, URGENCY)), count):
        record = {"name": name, "item": item, "room": draw.randrange(10, 100), "priority": priority}
        turns = {
            "user": f"{draw.choice(WORDINGS).format(**record)} {URGENCY[priority]}",
            "assistant": json.dumps(record),
        }
        lines.append(json.dumps({"messages": [{"role": role, "content": text} for role, text in turns.items()]}) + "\n")
    return lines


if __name__ == "__main__":
    tickets = ticket_lines(230)
    Path(__file__).with_name("tickets.jsonl").write_text("".join(tickets[:200]))
    Path(__file__).with_name("new-tickets.jsonl").write_text("".join(tickets[200:]))
