"""What `finetune`, `predict` and `embed` share: settings, a mesh, and the model on it."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ernie_jax.adapt.inference import Engine
from ernie_jax.adapt.table import Fields, Row, Table
from ernie_jax.adapt.windows import Cutter
from ernie_jax.data.schema import Head
from ernie_jax.errors import UserError
from ernie_jax.model.heads import Model
from ernie_jax.model.parameters import Parameters, initialize
from ernie_jax.tasks.catalog import BUILT_IN
from ernie_jax.train import mesh
from ernie_jax.train.hardware import Hardware, keep_compiled_steps
from ernie_jax.train.trainer import ModelOf, blueprint_of
from ernie_jax.workflows import inheritance, settings, soundness
from ernie_jax.workflows.start import Start

# A file, or the texts themselves: a string, a pair, or for tagging a list of words.
Source = str | Path | Iterable[str | Sequence[str]]

_LONGEST = 512
_RATE_AT_BASE, _BASE_SIZE = 4e-5, 12 * 768
# About a minute of base on a GPU, or a few on a CPU.
_CHECKPOINT_EVERY = {"cpu": 200, "gpu": 10_000, "tpu": 10_000}
_ROWS_AT_A_TIME = 16_384


class Downstream:
    def __init__(
        self,
        start: Start,
        gin_files: settings.GinFiles,
        gin_bindings: settings.Bindings,
        defaults: Mapping[str, Any] | None = None,
    ) -> None:
        keep_compiled_steps()
        if start.run:
            soundness.require_objectives(start.run, BUILT_IN)
        self.start, self.hardware = start, Hardware.find()
        encoder = start.model.encoder
        # Smaller encoders need larger steps.
        rate = _RATE_AT_BASE * (_BASE_SIZE / (encoder.layers * encoder.width)) ** 0.8
        length = encoder.positions if encoder.is_modern else min(_LONGEST, encoder.positions)
        values = {
            "LEARNING_RATE": float(f"{rate:.2g}"),
            "SEQ_LEN": start.model.tuning.get("length", length),
            "CHECKPOINT_EVERY": _CHECKPOINT_EVERY[self.hardware.platform],
        }
        layers = [*start.defaults(), "runs/finetune.gin", values, defaults or {}]
        self.run = settings.load(gin_files, gin_bindings, layers).run
        self.methods, self.config = settings.load_methods()
        start.require([], self.run)
        # Rows are padded to suit the mesh, so any batch size fits.
        any_mesh = self.hardware.devices * (self.run.layout.microbatches or 1)
        shape = mesh.mesh_shape(replace(self.run, batch_size=any_mesh), self.hardware)
        self.mesh = mesh.make_mesh(shape)
        self.cutter = Cutter(start.model.vocabulary, self.run.seq_len)

    def load(self, heads: Sequence[Head], model: ModelOf = Model) -> tuple[Engine, Parameters]:
        blueprint = blueprint_of(self.run.encoder, heads, model)
        shapes = mesh.place_weights(blueprint.shapes, self.mesh)
        weights = initialize(shapes, 0, 0, inheritance.weights_for(self.start, shapes, heads, []))
        return Engine(blueprint, self.run, self.hardware, self.mesh), weights


def names_of(text_field: str | Sequence[str]) -> list[str]:
    return [text_field] if isinstance(text_field, str) else list(text_field)


def rows_of(
    source: Source,
    known: Fields,
    text_field: str | Sequence[str],
    encoding: str,
    keep: Sequence[str] = (),
) -> Iterator[list[Row]]:
    """Every row, empty or not, a part at a time, so that a file of any size takes little memory."""
    if isinstance(source, str | Path):
        given = names_of(text_field)
        table = Table(source, encoding, known.layout, given, known.texts, verbatim=True)
        rows = table.rows(table.like(known, given), keep)
    elif keep:
        raise UserError("keep names columns of a file, and a list of texts has none.")
    elif hasattr(source, "keys"):
        raise UserError("Give a file, or a list of texts or of pairs, such as table['text'].")
    else:
        rows = (_row(number, item, known) for number, item in enumerate(source, 1))
    first = list(itertools.islice(rows, _ROWS_AT_A_TIME))
    if not first:
        raise UserError(f"{source if isinstance(source, str | Path) else 'The input'} has no rows.")
    return itertools.chain([first], iter(lambda: list(itertools.islice(rows, _ROWS_AT_A_TIME)), []))


def _row(number: int, item: str | Sequence[str] | None, known: Fields) -> Row:
    if item is None or (isinstance(item, float) and item != item):  # As pandas has an empty cell.
        return Row(f"Item {number}", [None] * len(known.texts))
    if not isinstance(item, str | list | tuple):
        raise UserError(f"Item {number} is a {type(item).__name__}; expected a text or a pair.")
    texts: list[Any] = [item] if isinstance(item, str) else list(item)
    if known.layout == "words" and not isinstance(item, str):
        texts = [texts]
    if len(texts) != len(known.texts):
        raise UserError(f"Item {number} has {len(texts)} text(s); it needs {len(known.texts)}.")
    return Row(f"Item {number}", texts)
