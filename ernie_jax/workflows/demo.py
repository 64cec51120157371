"""`demo`: the three commands on text that ships with Python."""

import json
import re
import tempfile
from pathlib import Path
from pydoc_data.topics import topics

import jax
import numpy as np

from ernie_jax import files, folders
from ernie_jax.data.schema import Batch
from ernie_jax.hub.trained import Trained
from ernie_jax.model.backend import Backend
from ernie_jax.train.run_folder import RunFolder
from ernie_jax.train.trainer import blueprint_of
from ernie_jax.workflows import settings
from ernie_jax.workflows.export import export, load_trained
from ernie_jax.workflows.prepare import prepare
from ernie_jax.workflows.pretrain import pretrain
from ernie_jax.workflows.terminal import Terminal

_HEADING = re.compile(r"^(.+)\n[*=\-~]{4,}\n", re.MULTILINE)
_SENTENCE = ("The result is the value of", " expression.")


def demo(
    out: str | Path | None = None,
    *,
    gin_files: settings.GinFiles = (),
    gin_bindings: settings.Bindings = (),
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
    guesses = _fill_mask(load_trained(RunFolder(folder / "run"))[0], *_SENTENCE)
    terminal.say(f"\n{_SENTENCE[0]} [MASK]{_SENTENCE[1]}")
    terminal.table(((word, f"{chance:.1%}") for word, chance in guesses), right=1)
    return folder


def _sections() -> dict[str, str]:
    """Each section's prose and its title. Topics overlap, so paragraphs are taken once."""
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


def _fill_mask(trained: Trained, before: str, after: str) -> list[tuple[str, float]]:
    vocabulary, special = trained.vocabulary, trained.vocabulary.special
    left = [special["cls"], *vocabulary.encode(before)]
    right = vocabulary.encode(after)
    ids = np.array([[*left, special["mask"], *right, special["sep"]]])
    task = np.array([trained.default_task])
    batch = Batch(ids, np.arange(ids.size)[None], 0 * ids, 0 * ids + 1, task, 0 * task, {})
    blueprint = blueprint_of(trained.encoder, trained.heads)

    @jax.jit
    def chances(parameters: dict[str, jax.Array]) -> jax.Array:
        model = blueprint.bind(parameters)
        head = model.heads[trained.masking_head]
        logits = head(model.encode(batch, Backend()), model.encoder.tokens[...])
        return jax.nn.softmax(logits[0, len(left)])

    odds = np.asarray(chances(dict(trained.parameters)))
    best = np.argsort(-odds)[:3].tolist()
    return [(vocabulary.tokenizer.decode([id]), float(odds[id])) for id in best]
