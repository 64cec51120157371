"""Starting from a trained model: which of its weights and optimizer state a new run keeps."""

import shlex
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from ernie_jax.corpus.store import Corpus
from ernie_jax.data.schema import Head
from ernie_jax.errors import UserError
from ernie_jax.model.parameters import Parameters, part_of, place
from ernie_jax.model.pretrained import Pretrained
from ernie_jax.train.config import Run
from ernie_jax.train.step import State
from ernie_jax.train.storage.checkpoints import read_item
from ernie_jax.train.storage.run_folder import RunFolder
from ernie_jax.train.trainer import Trainer

_FIXED = (
    *("block", "layers", "width", "table_width", "heads", "feed_forward"),
    *("activation", "norm_epsilon", "attention_bias"),
)


def require_compatible(model: Pretrained, corpora: Sequence[Corpus], run: Run) -> None:
    for corpus in corpora:
        if not corpus.vocabulary.encodes_as(model.vocabulary):
            raise UserError(
                f"{corpus.folder} was made with another tokenizer than {model.name}'s. Run: "
                f"ernie-jax prepare YOUR_TEXT --tokenizer {shlex.quote(model.name)} --out NEW"
            )
    for name in _FIXED:
        ours, theirs = getattr(run.encoder, name), getattr(model.encoder, name)
        if ours != theirs:
            raise UserError(
                f"The settings make the encoder's {name} {ours}, but {model.name} has {theirs}. "
                "Leave the shape to the model: drop models/*.gin and EncoderConfig's bindings."
            )
    length, positions = run.long_seq_len or run.seq_len, model.encoder.positions
    if length > positions and not run.encoder.is_modern:  # Rotary positions have no table.
        raise UserError(f"SEQ_LEN = {length}, but {model.name} has {positions} positions.")


def definition(model: Pretrained, extending: bool) -> dict[str, Any]:
    """Returns what a run records of the model that it started from."""
    steps = RunFolder(model.run).steps_by_task(model.step) if model.run and extending else {}
    return {"weights": model.checksum, "format": model.format, "earlier_steps": dict(steps)}


def trained_heads(model: Pretrained, heads: Sequence[Head]) -> set[str]:
    """Returns the names of those `heads` that the model has weights for."""
    known = [head.name for head in model.scorable_heads]
    return {
        head.name
        for head in heads
        if (model.masking_head if head.level == "vocabulary" else head.name in known)
    }


def summary(model: Pretrained, trainer: Trainer, tasks: Sequence[str]) -> list[tuple[str, str]]:
    """Returns rows for the run's summary: the model, and the weights that it lacks."""
    shapes = trainer.abstract.parameters
    lacking = shapes.keys() - weights_for(model, shapes, trainer.heads, tasks)
    rows = [("starts from", f"{model.name}, step {model.step:,}" if model.run else model.name)]
    if fresh := sorted({part_of(name) for name in lacking}):
        rows.append(("new weights", ", ".join(fresh)))
    return rows


def weights_for(
    model: Pretrained, shapes: Parameters, heads: Sequence[Head], tasks: Sequence[str]
) -> dict[str, np.ndarray]:
    """Returns the weights that the model has, in the run's names and shapes."""
    found = {}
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
            found[name] = _fit(model, name, weights[name], wanted.shape, heads)
    return found


def state_for(
    model: Pretrained,
    trainer: Trainer,
    tasks: Sequence[str],
    extending: bool,
    biases: Callable[[], Parameters],
) -> State:
    """Builds the initial state. An extended run also keeps its parts' optimizer state."""
    heads = trainer.heads
    weights = weights_for(model, trainer.abstract.parameters, heads, tasks)
    # They cost a read of the corpus, which a model with its own heads does not need.
    if any(head.predicts_tokens and head.output_bias not in weights for head in heads):
        weights = biases() | weights
    state = trainer.fresh_state(weights)
    if not (model.run and extending):
        return state
    folder = RunFolder(model.run)
    if (name := folder.manifest["optimizer"]["name"]) != trainer.run.optimizer.name:
        raise UserError(f"--add-task keeps the run's optimizer, which is {name!r}.")
    stored = read_item(folder.checkpoint(model.step), "optimizer")

    def restore(path: tuple[Any, ...], fresh: jax.Array) -> Any:
        keys, value = jax.tree_util.keystr(path, simple=True, separator="/").split("/"), stored
        if keys[0] not in stored:
            return fresh
        for key in keys:
            value = value[key if isinstance(value, Mapping) else int(key)]
        return place(_fit(model, keys[-1], value, fresh.shape, heads), fresh.sharding)

    return State(state.parameters, jax.tree.map_with_path(restore, state.optimizer))


def _fit(
    model: Pretrained, name: str, weight: Any, shape: tuple[int, ...], heads: Sequence[Head]
) -> Any:
    """Resizes a table: rows that no input reaches are dropped, and new rows repeat the last."""
    by_piece = [head.output_bias for head in heads if head.predicts_tokens]
    is_table = name in by_piece or (part_of(name) == "encoder" and name.count(".") == 1)
    if is_table and len(weight) != shape[0]:
        weight = weight[np.minimum(np.arange(shape[0]), len(weight) - 1)]
    if weight.shape != shape:
        raise UserError(f"{name} has the shape {weight.shape} in {model.name}, and {shape} here.")
    return weight
