"""Rows, models and runs for DPO and GRPO."""

import random
import sys

from runs import merged
from tiny_adapters import ADAPTERS, write_adapter
from tiny_models import FAMILIES, LETTERS, VARIANTS, read_rows, write_letter_model, write_rows

STEPS = 6
PAIRS_IN_STEP = 5
PROMPTS_IN_STEP, GENERATIONS, NEW_TOKENS = 2, 4, 9
END = len(LETTERS)
# It logs what it is given, and gives some groups equal rewards.
JUDGE = """
import json, sys
with open("answers.jsonl", "a") as log:
    for line in sys.stdin:
        row = json.loads(line)
        row["reward"] = min(row["completion"].count(row["letter"]), 2) / 2
        print(json.dumps(row), file=log, flush=True)
        print(row["reward"])
"""


def draw_pairs(count, seed, chats=False):
    draw = random.Random(seed)

    def text(most):
        return "".join(draw.choices("abcdef ghij", k=draw.randint(1, most))).strip() or "a"

    def pair():
        if not chats:
            return {"prompt": text(15) + ":", "chosen": " " + text(18), "rejected": " " + text(18)}
        roles = {"prompt": "user", "chosen": "assistant", "rejected": "assistant"}
        return {name: [{"role": role, "content": text(8)}] for name, role in roles.items()}

    return [pair() for _ in range(count)]


def dpo_settings(folder, chats=False, **changes):
    """For the tiny models that have a tokenizer.json. The last step of the epoch is short."""
    data = {
        "train": write_rows(folder / "pairs.jsonl", draw_pairs(27, 1, chats)),
        "eval": write_rows(folder / "new-pairs.jsonl", draw_pairs(7, 2, chats)),
    }
    training = {"steps": STEPS, "batch_size": PAIRS_IN_STEP, "eval_every": 3, "sample_prompts": []}
    return merged({"name": "llama", "data": data, "dpo": {"beta": 0.2}, "training": training}, changes)


def write_letter_adapter(folder, model):
    write_adapter(folder, model, ADAPTERS["llama-lora"][1])
    return folder


def draw_prompts(count, seed):
    draw = random.Random(seed)
    return [
        {"prompt": "".join(draw.choices(LETTERS, k=draw.randint(3, 14))), "letter": draw.choice(LETTERS)}
        for _ in range(count)
    ]


def grpo_settings(folder, family="llama", **changes):
    """Nothing is held out, so the judge's log has the steps' answers in order."""
    (folder / "judge.py").write_text(JUDGE)
    rows = write_rows(folder / "prompts.jsonl", draw_prompts(STEPS * PROMPTS_IN_STEP, 1))
    reward = {"command": [sys.executable, str(folder / "judge.py")]}
    settings = {
        "model": write_letter_model(folder / family, (FAMILIES | VARIANTS)[family]),
        "data": {"train": rows, "eval_fraction": 0},
        "grpo": {"reward": reward, "generations": GENERATIONS, "max_new_tokens": NEW_TOKENS},
        "training": {"steps": STEPS, "batch_size": PROMPTS_IN_STEP, "sample_prompts": []},
    }
    settings = merged(settings, changes)
    settings["data"].setdefault("eval", None)
    if "reward" in changes.get("grpo", {}):
        settings["grpo"]["reward"] = changes["grpo"]["reward"]
    return settings


def judged_answers(run):
    return read_rows(run.config.parent / "answers.jsonl")


def answer_ids(text):
    return [LETTERS.index(letter) for letter in text] + ([END] if len(text) < NEW_TOKENS else [])
