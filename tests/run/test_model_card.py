"""The README.md that a run leaves beside its weights."""

import re
import shlex

import pytest

from hub_server import COMMIT, MODEL, serving_hub
from resuming import files_in, reopen, saving


def card_of(folder):
    return (folder / "README.md").read_text()


def test_the_card_gives_the_run_and_no_local_path(finetune, train, models, tmp_path):
    run = train(finetune, **saving({"optimizer": {"learning_rate": 0.002}}, steps=3))
    card, summary = card_of(run.model), run.summary
    assert card.startswith("---\nlibrary_name: transformers\n") and "base_model" not in card
    assert "| `optimizer.learning_rate` | `0.002` |" in card and "| `training.steps` | `3` |" in card
    assert f"from {summary['initial_eval_loss']:.4f} to {summary['eval_loss']:.4f}" in card
    assert f"`{summary['config']['data']['train'].rpartition('/')[2]}`" in card
    assert str(models) not in card and str(tmp_path) not in card
    for command in re.findall(r"^finetune (.*)", card, re.MULTILINE):
        finetune.run(*(run.model / word if word.startswith(".") else word for word in shlex.split(command)))
    assert (run.output / "model.gguf").exists()


def test_a_longer_run_rewrites_its_card_but_not_an_edited_one(finetune, train):
    run = train(finetune, **saving({}, steps=3))
    first = card_of(run.model)
    reopen(finetune, run, "training.steps=4")
    assert card_of(run.output / "earlier/step-00000003/model") == first != card_of(run.model)
    edited = card_of(run.model).replace("## Data", "## My data")
    (run.model / "README.md").write_text(edited)
    reopen(finetune, run, "training.steps=5")
    assert card_of(run.model) == edited


@pytest.mark.full
def test_the_hub_reads_an_adapters_card_and_its_python_runs(finetune, train, models, tmp_path, monkeypatch):
    from huggingface_hub import ModelCard

    with serving_hub() as hub:
        hub.files = files_in(models / "llama")
        run = train(finetune.with_env(**hub.settings(tmp_path)), "llama", model=MODEL, lora={"rank": 2})
    card = ModelCard.load(run.adapter / "README.md")
    assert (card.data.base_model, card.data.base_model_relation, card.data.library_name) == (MODEL, "adapter", "peft")
    assert f"at commit `{COMMIT}`" in card.text and "| `lora.rank` | `2` |" in card.text
    code, names = re.search(r"```python\n(.*?)```", card.text, re.DOTALL)[1], {}
    monkeypatch.chdir(run.adapter)
    exec(code.replace(MODEL, str(models / "llama")), names)
    assert names["model"].peft_config["default"].r == 2
