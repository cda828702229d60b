"""Writes the tutorial's chats: a support ticket goes in and a JSON record comes out. The wording is model-written.

The tutorial reads them as Parquet tables, and the benchmarks as JSON Lines.

usage: python configs/tutorial/make_tickets.py
"""

import itertools
import json
import random
from pathlib import Path

import pyarrow.parquet

NAMES = ["Ada", "Bruno", "Chen", "Dara", "Emil", "Farah", "Gus", "Hana", "Ivo", "Jun", "Kofi", "Lena"]
ITEMS = ["printer", "laptop", "router", "monitor", "keyboard", "phone", "scanner", "headset"]
URGENCY = {"high": "It is urgent.", "normal": "This week is fine.", "low": "There is no hurry."}
WORDINGS = ["{name} here. My {item} in room {room} is broken.", "The {item} in room {room} fails, says {name}."]


def draw_tickets(count: int) -> list[dict[str, str]]:
    """No two are about the same person, thing and urgency."""
    draw = random.Random(1)
    rows = []
    for name, item, priority in draw.sample(list(itertools.product(NAMES, ITEMS, URGENCY)), count):
        record = {"name": name, "item": item, "room": draw.randrange(10, 100), "priority": priority}
        complaint = f"{draw.choice(WORDINGS).format(**record)} {URGENCY[priority]}"
        rows.append({"complaint": complaint, "ticket": json.dumps(record)})
    return rows


def write(name: str, rows: list[dict[str, str]]) -> None:
    path = Path(__file__).with_name(name)
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), path.with_suffix(".parquet"))
    chats = [
        [{"role": "user", "content": row["complaint"]}, {"role": "assistant", "content": row["ticket"]}] for row in rows
    ]
    path.with_suffix(".jsonl").write_text("".join(json.dumps({"messages": chat}) + "\n" for chat in chats))


if __name__ == "__main__":
    tickets = draw_tickets(230)
    write("tickets", tickets[:200])
    write("new-tickets", tickets[200:])
