"""Writes the rows of the DPO and GRPO examples. The wording is model-written. No held-out prompt is trained on.

A rejected answer is what the model says before training. Rejecting what it would never say changes little.

usage: python configs/preferences/make_rows.py build/finetune
"""

import itertools
import json
import random
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

CAPITALS = (
    "France:Paris Italy:Rome Spain:Madrid Japan:Tokyo Egypt:Cairo Peru:Lima Kenya:Nairobi Norway:Oslo Greece:Athens "
    "Canada:Ottawa Poland:Warsaw Cuba:Havana Ireland:Dublin Austria:Vienna Portugal:Lisbon Sweden:Stockholm "
    "Finland:Helsinki Hungary:Budapest Thailand:Bangkok Ghana:Accra Chile:Santiago Germany:Berlin Denmark:Copenhagen "
    "Belgium:Brussels Morocco:Rabat Vietnam:Hanoi Nepal:Kathmandu Jordan:Amman Senegal:Dakar Iceland:Reykjavik"
)
OPPOSITES = (
    "hot:cold tall:short fast:slow early:late rich:poor wet:dry loud:quiet full:empty strong:weak thick:thin "
    "open:closed heavy:light clean:dirty young:old hard:soft wide:narrow deep:shallow happy:sad near:far high:low "
    "sharp:blunt rough:smooth cheap:expensive tight:loose true:false first:last inside:outside up:down push:pull "
    "win:lose"
)
WORDS = (
    "lamp river garden window horse bread winter bridge candle forest letter mountain kitchen ocean pencil rabbit "
    "school train umbrella village wallet apple basket castle doctor engine farmer guitar hammer island jacket kettle "
    "ladder market needle orange pillow queen rocket spider table valley whale bottle cloud desert eagle flower glass "
    "honey lemon mirror night piano rain snow tiger tower water wind anchor blanket carpet dragon feather gate harbor "
    "king lake moon nest owl paper road ship stone sugar tent wagon wolf bell chair clock coat door fire fish grass "
    "hat house key milk mouse park ring roof salt sand shoe soup star storm street sun tea tree wall wheel book cat "
    "dog bird cake camera cheese coffee friend music teacher baby beach boat city cookie dream egg field fox frog "
    "game gift hill ice library monkey nurse painter picture pizza plane pond puppy rose sheep singer sky song story "
    "summer tomato truck turtle wave zebra"
)
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def turn(role: str, content: str) -> list[dict[str, str]]:
    return [{"role": role, "content": content}]


def own_answers(finetune: str, questions: list[str]) -> list[str]:
    flags = ["--model", MODEL, "--chat", "--temperature", "0", "--max-new-tokens", "40"]
    with tempfile.NamedTemporaryFile("w", suffix=".txt") as file:
        print(*questions, sep="\n", file=file, flush=True)
        lines = subprocess.check_output([finetune, "generate", "--input", file.name, *flags], text=True)
    return [json.loads(line)["text"].strip() for line in lines.splitlines()]


def draw_pairs(draw: random.Random, finetune: str) -> list[dict[str, Any]]:
    facts = []
    for kind, entries in (("capital", CAPITALS), ("opposite", OPPOSITES)):
        for subject, value in (entry.split(":") for entry in entries.split()):
            facts.append((f"What is the {kind} of {subject}?", f"The {kind} of {subject} is {value}"))
    for a, b in draw.sample(list(itertools.combinations_with_replacement(range(2, 13), 2)), 50):
        facts.append((f"What is {a} plus {b}?", f"The sum of {a} and {b} is {a + b}"))
        facts.append((f"What is {a} times {b}?", f"The product of {a} and {b} is {a * b}"))
    draw.shuffle(facts)
    answers = own_answers(finetune, [question for question, _ in facts])
    return [
        {"prompt": turn("user", question), "chosen": turn("assistant", f"{fact}."), "rejected": turn("assistant", own)}
        for (question, fact), own in zip(facts, answers, strict=True)
        if own != f"{fact}."
    ]


def draw_prompts(draw: random.Random) -> list[dict[str, Any]]:
    words = WORDS.split()
    draw.shuffle(words)
    return [{"prompt": turn("user", f"Write one short sentence with the word {word}."), "word": word} for word in words]


def write(name: str, rows: list[dict[str, Any]], held_out: int) -> None:
    for prefix, part in (("", rows[held_out:]), ("new-", rows[:held_out])):
        Path(__file__).with_name(f"{prefix}{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in part))


if __name__ == "__main__":
    write("pairs", draw_pairs(random.Random(1), sys.argv[1]), 30)
    write("words", draw_prompts(random.Random(2)), 32)
