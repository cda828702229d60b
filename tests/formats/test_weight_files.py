"""A model gives the same loss however its weights are stored, and broken weights exit 2 with the cause."""

import json
import os
import pickle
import zipfile

import pytest

from tiny_models import read_safetensors, write_safetensors


@pytest.fixture
def evaluate(finetune, models, gpt2_copy):
    """Evaluates the copy of the tiny GPT-2: its loss, or the message if it is to fail."""

    def run(status=0):
        result = finetune.run(
            "eval", "--model", gpt2_copy, "--data", models / "gpt2-eval.jsonl", "--json", status=status
        )
        return result.stderr if status else json.loads(result.stdout)["loss"]

    return run


def take_weights(folder):
    tensors = read_safetensors(folder / "model.safetensors")
    (folder / "model.safetensors").unlink()
    return tensors


def write_shards(folder, file, tensors, write):
    weight_map = {name: f"{index % 3}-{file}" for index, name in enumerate(tensors)}
    for shard in set(weight_map.values()):
        write(folder / shard, {name: tensors[name] for name in tensors if weight_map[name] == shard})
    (folder / f"{file}.index.json").write_text(json.dumps({"metadata": {}, "weight_map": weight_map}))


def test_safetensors_in_shards(evaluate, gpt2_copy):
    expected = evaluate()
    write_shards(gpt2_copy, "model.safetensors", take_weights(gpt2_copy), write_safetensors)
    assert evaluate() == expected
    (gpt2_copy / "1-model.safetensors").unlink()
    assert "has no 1-model.safetensors" in evaluate(status=2)


def test_truncated_weights_are_named(evaluate, gpt2_copy):
    os.truncate(gpt2_copy / "model.safetensors", 20000)
    assert "model.safetensors: is truncated" in evaluate(status=2)


@pytest.mark.parametrize("file", ["model.safetensors", "pytorch_model.bin"])
def test_a_git_lfs_pointer_is_named(evaluate, gpt2_copy, file):
    take_weights(gpt2_copy)
    assert "has no weights" in evaluate(status=2)
    (gpt2_copy / file).write_text(f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 5\n")
    assert "git lfs pull" in evaluate(status=2)


def test_a_pickle_that_would_run_code_is_refused(evaluate, gpt2_copy, tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    take_weights(gpt2_copy)
    with zipfile.ZipFile(gpt2_copy / "pytorch_model.bin", "w") as archive:
        archive.writestr("archive/data.pkl", pickle.dumps({"weight": MakesAFolder()}, protocol=2))
    assert "posix.mkdir" in evaluate(status=2)
    assert not (tmp_path / "ran").exists()


@pytest.mark.full
@pytest.mark.parametrize("sharded", [False, True], ids=["whole", "sharded"])
@pytest.mark.parametrize("zipped", [False, True], ids=["old", "zip"])
def test_pytorch_files_with_transposed_views_of_one_storage(evaluate, gpt2_copy, zipped, sharded):
    import torch

    def write(path, tensors):
        storage = torch.cat([torch.tensor(values.T.copy()).flatten() for values in tensors.values()])
        parts = storage.split([values.size for values in tensors.values()])
        views = {name: part.view(tensors[name].T.shape).t() for name, part in zip(tensors, parts, strict=True)}
        torch.save(views, path, _use_new_zipfile_serialization=zipped)

    expected, tensors = evaluate(), take_weights(gpt2_copy)
    if sharded:
        write_shards(gpt2_copy, "pytorch_model.bin", tensors, write)
    else:
        write(gpt2_copy / "pytorch_model.bin", tensors)
    assert evaluate() == expected
