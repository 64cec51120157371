"""Writing a model as transformers' ERNIE, or as the exactly equal BERT."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from ernie_jax import files
from ernie_jax.corpus.vocabulary import Vocabulary
from ernie_jax.data.schema import Head
from ernie_jax.model.config import EncoderConfig

VERSION = 1
FORMATS = ("ernie", "bert")
CONFIG = "config.json"

Weights = dict[str, np.ndarray]

_LAYER = {
    "query": "attention.self.query",
    "key": "attention.self.key",
    "value": "attention.self.value",
    "output": "attention.output.dense",
    "attention_norm": "attention.output.LayerNorm",
    "up": "intermediate.dense",
    "down": "output.dense",
    "feed_forward_norm": "output.LayerNorm",
}
_TABLES = {
    "tokens": "word_embeddings",
    "positions": "position_embeddings",
    "sentences": "token_type_embeddings",
    "tasks": "task_type_embeddings",
}


@dataclass(frozen=True)
class Trained:
    encoder: EncoderConfig
    heads: Sequence[Head]
    parameters: Mapping[str, np.ndarray]
    vocabulary: Vocabulary
    tasks: Sequence[str]  # By id.
    default_task: int  # The one to use when a caller names none.

    @property
    def masking_head(self) -> str | None:
        """The one that was trained with the default task's embedding, if there are several."""
        names = [head.name for head in self.heads if head.level == "vocabulary"]
        own = self.tasks[self.default_task].split("+")
        return max(names, key=own.__contains__, default=None)

    @property
    def task_order(self) -> list[int]:
        """Pipelines pass no task id, so the default task changes places with task 0."""
        order = list(range(self.encoder.task_types))
        order[0], order[self.default_task] = self.default_task, 0
        return order


def names(config: EncoderConfig, masking_head: str | None, format: str) -> dict[str, str]:
    """transformers' name for each of our weights that it has a place for."""
    modules = {"encoder.norm": f"{format}.embeddings.LayerNorm", "pooler": f"{format}.pooler.dense"}
    for n in range(config.layers):
        for ours, theirs in _LAYER.items():
            modules[f"encoder.layers.{n}.{ours}"] = f"{format}.encoder.layer.{n}.{theirs}"
    table = {f"encoder.{ours}": f"{format}.embeddings.{t}.weight" for ours, t in _TABLES.items()}
    if masking_head:
        modules[f"heads.{masking_head}.dense"] = "cls.predictions.transform.dense"
        modules[f"heads.{masking_head}.norm"] = "cls.predictions.transform.LayerNorm"
        table[f"heads.{masking_head}.bias"] = "cls.predictions.bias"
    for ours, theirs in modules.items():
        table[f"{ours}.{'scale' if ours.endswith('norm') else 'kernel'}"] = f"{theirs}.weight"
        table[f"{ours}.bias"] = f"{theirs}.bias"
    return table


def write(model: Trained, folder: Path, format: str) -> None:
    weights = dict(model.parameters)
    weights["encoder.tasks"] = weights["encoder.tasks"][model.task_order]
    padded = [f"heads.{head.name}.bias" for head in model.heads if head.level == "vocabulary"]
    for name in ("encoder.tokens", *padded):
        weights[name] = weights[name][: model.encoder.pieces]
    if format == "bert":
        # Every token has one sentence type, so adding the task there gives the same sum.
        weights["encoder.sentences"] = (
            weights["encoder.sentences"] + weights.pop("encoder.tasks")[0]
        )
    weights = {name: w.T if name.endswith(".kernel") else w for name, w in weights.items()}
    theirs = names(model.encoder, model.masking_head, format)
    _save({theirs[n]: w for n, w in weights.items() if n in theirs}, folder / "model.safetensors")
    if others := {name: w for name, w in weights.items() if name not in theirs}:
        _save(others, folder / "heads.safetensors")
    model.vocabulary.save(folder, model.encoder.positions)
    files.write_json(folder / CONFIG, _config(model, format))


def _save(weights: Weights, path: Path) -> None:
    contiguous = {name: np.ascontiguousarray(weight) for name, weight in weights.items()}
    # The library's own writer makes files that only their owner can read.
    path.write_bytes(safetensors.numpy.save(contiguous, {"format": "pt"}))


def transformers_config(encoder: EncoderConfig, format: str) -> dict[str, Any]:
    """Everything is spelt out, since transformers' defaults are not ours."""
    config = {
        "model_type": format,
        "vocab_size": encoder.pieces,
        "hidden_size": encoder.width,
        "num_hidden_layers": encoder.layers,
        "num_attention_heads": encoder.heads,
        "intermediate_size": encoder.feed_forward,
        "hidden_act": encoder.activation,
        "hidden_dropout_prob": encoder.dropout,
        "attention_probs_dropout_prob": 0.0,
        "max_position_embeddings": encoder.positions,
        "type_vocab_size": encoder.sentence_types,
        "layer_norm_eps": encoder.norm_epsilon,
        "initializer_range": encoder.init_scale,
        "tie_word_embeddings": True,
    }
    if format == "ernie":
        config |= {"use_task_id": True, "task_type_vocab_size": encoder.task_types}
    return config


def _config(model: Trained, format: str) -> dict[str, Any]:
    tasks = [model.tasks[id] for id in model.task_order[: len(model.tasks)]]
    return transformers_config(model.encoder, format) | {
        "architectures": [format.title() + ("ForMaskedLM" if model.masking_head else "Model")],
        "pad_token_id": model.vocabulary.special["pad"],
        "ernie_jax": {
            "version": VERSION,
            "tasks": tasks if format == "ernie" else tasks[:1],
            "heads": {head.name: head.level for head in model.heads},
        },
    }
