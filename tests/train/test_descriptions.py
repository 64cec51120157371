"""Runs, prompts and dialogue indexes: released ones are read, and misfits refused by name."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import ernie_jax
from ernie_jax import UserError
from ernie_jax.adapt import methods
from ernie_jax.adapt.dialogue.index import Index
from ernie_jax.adapt.prompts.stored import StoredPrompt
from ernie_jax.tasks.catalog import BUILT_IN
from ernie_jax.train.storage.migrations import upgraded
from ernie_jax.train.storage.run_folder import RunFolder
from ernie_jax.train.storage.saved_model import require_objectives

RELEASED = Path(__file__).parents[1] / "released"
CODE = "1\nimport antigravity"


def copy_of(name, tmp_path):
    return Path(shutil.copytree(RELEASED / name, tmp_path / name))


def leaves(tree, path=()):
    if isinstance(tree, dict | list) and tree:
        for key, inner in tree.items() if isinstance(tree, dict) else enumerate(tree):
            yield from leaves(inner, (*path, key))
    else:
        yield path, tree


def changed(tree, path, value):
    inner = copy = json.loads(json.dumps(tree))
    for key in path[:-1]:
        inner = inner[key]
    inner[path[-1]] = value
    return copy


def misfits(tree):
    """Each value in turn, as one of another type or out of any bounds."""
    for path, value in leaves(tree):
        wrong = [[{}], 7] if isinstance(value, str) else [CODE, [[None]], float("nan")]
        yield from ((path, changed(tree, path, one)) for one in wrong)


def with_description(path, change):
    arrays = safetensors.numpy.load_file(path)
    described = json.loads(arrays["about"].tobytes())
    for where, about in change(described["about"]):
        content = json.dumps(described | {"about": about}).encode()
        safetensors.numpy.save_file(arrays | {"about": np.frombuffer(content, np.uint8)}, path)
        yield where


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("name", ["run", "tuned", "prompt", "dialogue"])
def test_every_field_of_a_run_is_checked(tmp_path, name, version):
    manifest = json.loads((RELEASED / name / "run.json").read_text())
    manifest = upgraded(manifest) if version == 2 else manifest

    def read(content):
        (tmp_path / "run.json").write_text(json.dumps(content))
        folder = RunFolder(tmp_path)
        if "tuning" in folder.manifest:
            methods.require_valid(folder.manifest["tuning"], tmp_path / "run.json")
        require_objectives(folder, BUILT_IN)

    read(manifest)
    for path, wrong in misfits(manifest):
        with pytest.raises(UserError) as refusal:
            read(wrong)
            pytest.fail(f"{path} was taken")
        if path != ("version",):
            assert re.search(rf"run\.json cannot be used: .*`\$\.{path[0]}", str(refusal.value))


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        (("seq_len",), CODE, r"Expected `int`, got `str` - at `\$.seq_len`"),
        (("seq_len",), 10**9, r"<= 1048576 - at `\$.seq_len`"),
        (("encoder", "layers"), 10**9, r"<= 4096 - at `\$.encoder.layers`"),
        (("encoder", "layers"), 2, r"have 1, not 2 - at `\$.encoder.layers`"),
        (("encoder", "width"), 32, r"have 16, not 32 - at `\$.encoder.width`"),
        (("encoder", "activation"), CODE, "EncoderConfig.activation is one of"),
        (("encoder", CODE), 1, r"unknown field .* at `\$.encoder`"),
        (("stages", 0), {"other": 2}, r"not among the run's - at `\$.stages`"),
        (("tuning", "method"), "cont", "--method is head or"),
        (("tuning", "settings", "labels"), ["a", "b", "c"], r"at `\$.tuning.outputs`"),
    ],
)
def test_predict_names_the_file_and_the_field(tmp_path, path, value, message):
    file = copy_of("tuned", tmp_path) / "run.json"
    file.write_text(json.dumps(changed(json.loads(file.read_text()), path, value)))
    with pytest.raises(UserError, match=f"run.json cannot be used: .*{message}"):
        ernie_jax.predict(file.parent, ["a text"])


@pytest.mark.parametrize("content", ['{"stage_ends": ["3"]}', '{"stage_ends": [-1]}', "{}", "[]"])
def test_stage_decisions_are_checked(tmp_path, content):
    (tmp_path / "decisions.json").write_text(content)
    with pytest.raises(UserError, match=r"decisions\.json cannot be used"):
        RunFolder(tmp_path).cuts()


@pytest.mark.parametrize(
    ("name", "file", "read"),
    [("prompt", "prompt", StoredPrompt.find), ("dialogue", "index", Index.read)],
)
def test_every_field_of_a_prompt_or_an_index_is_checked(tmp_path, name, file, read):
    folder = copy_of(name, tmp_path)
    assert read(folder)
    for path in with_description(folder / f"{file}.safetensors", misfits):
        with pytest.raises(UserError, match=rf"{file}\.safetensors cannot be used: .* at `\$"):
            read(folder)
            pytest.fail(f"{path} was taken")


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("tokenizer.json", "{", r"tokenizer\.json is damaged"),
        ("run.json", "[" * 100_000, r"run\.json is damaged"),
        ("checkpoints/2/checksums/metadata", '{"parameters": "../x"}', "its checksums cannot be"),
    ],
    ids=["tokenizer", "nesting", "checksums"],
)
def test_other_files_of_a_run_are_named(tmp_path, file, content, message):
    (copy_of("tuned", tmp_path) / file).write_text(content)
    with pytest.raises(UserError, match=message):
        ernie_jax.predict(tmp_path / "tuned", ["a text"])


def test_a_released_speaker_replies_as_it_did():
    expected = json.loads((RELEASED / "dialogue" / "expected.json").read_text())
    speaker = ernie_jax.Speaker(RELEASED / "dialogue")
    for method, reply in expected["replies"].items():
        assert speaker.reply(expected["history"], expected["words"], method) == reply
