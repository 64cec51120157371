"""`demo`: the three commands on text that ships with Python."""

import json
import re
import tempfile
from pathlib import Path
from pydoc_data.topics import topics

from ernie_jax.io import files, folders
from ernie_jax.report.terminal import Terminal
from ernie_jax.settings import gin_config
from ernie_jax.workflows.export import export
from ernie_jax.workflows.load import load
from ernie_jax.workflows.prepare import prepare
from ernie_jax.workflows.pretrain import pretrain

_HEADING = re.compile(r"^(.+)\n[*=\-~]{4,}\n", re.MULTILINE)
_SENTENCE = "The result is the value of [MASK] expression."


def demo(
    out: str | Path | None = None,
    *,
    gin_files: gin_config.GinFiles = (),
    gin_bindings: gin_config.Bindings = (),
) -> Path:
    """Trains a tiny model on Python's language reference, in `out` or a temporary folder."""
    folder = files.path_of(out or tempfile.mkdtemp(prefix="ernie-jax-demo-"))
    terminal = Terminal()
    with folders.new_folder(folder, last="text.jsonl") as staging:
        rows = (json.dumps({"title": title, "text": text}) for text, title in _sections().items())
        files.write_text(staging / "text.jsonl", "\n".join(rows) + "\n")
    corpus = prepare(folder / "text.jsonl", folder / "corpus", gin_files=["runs/demo.gin"])
    terminal.say()
    gin_files = ["runs/demo.gin", *gin_files]
    pretrain(corpus, folder / "run", gin_files=gin_files, gin_bindings=gin_bindings)
    terminal.say()
    export(folder / "run", folder / "model")
    (guesses,) = load(folder / "model").fill_mask([_SENTENCE], top_k=3)
    terminal.say(f"\n{_SENTENCE}")
    terminal.table(((one["token_str"], f"{one['score']:.1%}") for one in guesses), right=1)
    return folder


def _sections() -> dict[str, str]:
    """Returns each section's prose and title. Topics overlap, so a paragraph is taken once."""
    sections, seen = {}, set()
    for topic in topics.values():
        parts = _HEADING.split(topic)[1:]
        for title, body in zip(parts[::2], parts[1::2], strict=True):
            blocks = [" ".join(block.split()) for block in body.split("\n\n")]
            prose = [b for b in blocks if b.endswith(".") and b[0].isalpha() and b not in seen]
            seen.update(prose)
            if prose:
                sections["\n".join(prose)] = title
    return sections
