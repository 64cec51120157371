"""Stored descriptions are refused by file and field when they do not fit their schema."""

import json
import posixpath
import random

import msgspec
import pytest

from ernie_jax import UserError
from ernie_jax.io import stored


class Index(msgspec.Struct):
    size: stored.Count
    names: list[stored.FileName]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"size": "1\nimport os", "names": []}, r"Expected `int`, got `str` - at `\$.size`"),
        ({"size": -1, "names": []}, r">= 0 - at `\$.size`"),
        ({"size": 1}, "missing required field `names`"),
        ({"size": 1, "names": ["a", "../b"]}, r"a file inside its folder - at `\$.names\[1\]`"),
        ([], "Expected `object`"),
    ],
)
def test_a_misfit_is_named(tmp_path, content, message):
    (tmp_path / "index.json").write_text(json.dumps(content))
    with pytest.raises(UserError, match=f"index.json cannot be used: .*{message}"):
        stored.read(tmp_path / "index.json", Index)


def test_a_file_name_stays_inside_its_folder():
    rng, taken = random.Random(0), set()
    for _ in range(2000):
        name = "".join(rng.choices(["a", ".", "..", "/", "\n", " [1]"], k=rng.randint(0, 4)))
        try:
            taken.add(stored.convert(name, stored.FileName, "test"))
        except UserError:
            continue
        assert posixpath.normpath(posixpath.join("/top", name)) == f"/top/{name}"
    assert {"a", "a/a", ".a", "a..a", "a [1]"} <= taken
