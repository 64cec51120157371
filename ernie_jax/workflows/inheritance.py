"""What a new run inherits from the model that it starts from: weights, and optimizer state."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from ernie_jax.data.schema import Head
from ernie_jax.errors import UserError
from ernie_jax.model.parameters import Parameters, part_of, place
from ernie_jax.train.checkpoints import read_item
from ernie_jax.train.pretraining import Pretrainer
from ernie_jax.train.step import State
from ernie_jax.workflows.start import Start


def notes(start: Start, trainer: Pretrainer, tasks: Sequence[str]) -> list[tuple[str, str]]:
    """Rows for the run's summary."""
    shapes = trainer.abstract.parameters
    lacking = shapes.keys() - weights_for(start, shapes, trainer.heads, tasks)
    rows = [("starts from", f"{start.name}, step {start.step:,}" if start.run else start.name)]
    if fresh := sorted({part_of(name) for name in lacking}):
        rows.append(("new weights", ", ".join(fresh)))
    return rows


def weights_for(
    start: Start, shapes: Parameters, heads: Sequence[Head], tasks: Sequence[str]
) -> dict[str, np.ndarray]:
    """Those that the model has, in the run's names and shapes."""
    model, found = start.model, {}
    weights = dict(model.parameters)
    for head in heads:
        # Every kind of masking can start from the model's masked-LM head.
        if head.level == "vocabulary" and f"heads.{head.name}.bias" not in weights:
            own = f"heads.{model.masking_head}."
            for name in [name for name in weights if name.startswith(own)]:
                weights[name.replace(own, f"heads.{head.name}.")] = weights[name]
    # A new task starts as the model's default one, so that its outputs are the model's.
    rows = [model.tasks.index(t) if t in model.tasks else model.default_task for t in tasks]
    weights["encoder.tasks"] = weights["encoder.tasks"][[*rows, model.default_task]]
    for name, wanted in shapes.items():
        if name in weights:
            found[name] = _fit(start, name, weights[name], wanted.shape, heads)
    return found


def state_for(
    start: Start,
    trainer: Pretrainer,
    tasks: Sequence[str],
    extending: bool,
    biases: Callable[[], Parameters],
) -> State:
    """An extended run also keeps the optimizer's state for every part that it had."""
    heads = trainer.heads
    weights = weights_for(start, trainer.abstract.parameters, heads, tasks)
    # They cost a read of the corpus, which a model with its own heads does not need.
    if any(head.predicts_pieces and head.piece_bias not in weights for head in heads):
        weights = biases() | weights
    state = trainer.fresh_state(weights)
    if not (start.run and extending):
        return state
    if (name := start.run.manifest["optimizer"]["name"]) != trainer.run.optimizer.name:
        raise UserError(f"--add-task keeps the run's optimizer, which is {name!r}.")
    stored = read_item(start.run.checkpoint(start.step), "optimizer")

    def restore(path: tuple[Any, ...], fresh: jax.Array) -> Any:
        keys, value = jax.tree_util.keystr(path, simple=True, separator="/").split("/"), stored
        if keys[0] not in stored:
            return fresh
        for key in keys:
            value = value[key if isinstance(value, Mapping) else int(key)]
        return place(_fit(start, keys[-1], value, fresh.shape, heads), fresh.sharding)

    return State(state.parameters, jax.tree.map_with_path(restore, state.optimizer))


def _fit(
    start: Start, name: str, weight: Any, shape: tuple[int, ...], heads: Sequence[Head]
) -> Any:
    """Tables lose rows that no input reaches, and new rows repeat the last one."""
    by_piece = [head.piece_bias for head in heads if head.predicts_pieces]
    is_table = name in by_piece or (part_of(name) == "encoder" and name.count(".") == 1)
    if is_table and len(weight) != shape[0]:
        weight = weight[np.minimum(np.arange(shape[0]), len(weight) - 1)]
    if weight.shape != shape:
        raise UserError(f"{name} has the shape {weight.shape} in {start.name}, and {shape} here.")
    return weight
