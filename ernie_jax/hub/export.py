"""Writing a model as transformers' ERNIE, or as the exactly equal BERT, RoBERTa or ELECTRA."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from ernie_jax import files
from ernie_jax.corpus.vocabulary import Vocabulary
from ernie_jax.data.schema import Head
from ernie_jax.model.config import EncoderConfig

VERSION = 1
FORMATS = ("ernie", "bert", "roberta", "electra")
CONFIG, WEIGHTS, HEADS = "config.json", "model.safetensors", "heads.safetensors"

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
_BERT_HEAD = [f"cls.predictions.{n}" for n in ("transform.dense", "transform.LayerNorm", "bias")]
_ROBERTA_HEAD = [f"lm_head.{name}" for name in ("dense", "layer_norm", "bias")]
# For each kind of fine-tuning, transformers' class, and its name for the loss.
_TUNED = {
    "classification": ("ForSequenceClassification", "single_label_classification"),
    "regression": ("ForSequenceClassification", "regression"),
    "ranking": ("ForSequenceClassification", "multi_label_classification"),
    "tagging": ("ForTokenClassification", None),
    "answering": ("ForQuestionAnswering", None),
}


@dataclass(frozen=True)
class Trained:
    encoder: EncoderConfig
    heads: Sequence[Head]
    parameters: Mapping[str, np.ndarray]
    vocabulary: Vocabulary
    tasks: Sequence[str]  # By id.
    default_task: int  # The one to use when a caller names none.
    format: str = "ernie"  # That of the model that it started from.
    objectives: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)  # Their settings.
    # Of a fine-tuned model: its task's `kind`, its `outputs`' names, and the `length` it reads.
    tuning: Mapping[str, Any] = field(default_factory=dict)

    @property
    def masking_head(self) -> str | None:
        """The one that was trained with the default task's embedding, if there are several."""
        names = [head.name for head in self.heads if head.level == "vocabulary"]
        own = self.tasks[self.default_task].split("+")
        return max(names, key=own.__contains__, default=None)

    @property
    def detecting_head(self) -> str | None:
        return next((head.name for head in self.heads if head.level == "replaced"), None)

    @property
    def whole_heads(self) -> list[Head]:
        """A public discriminator comes without the generator that it would be scored against."""
        return [h for h in self.heads if not h.predicts_pieces or h.piece_bias in self.parameters]

    def detecting(self) -> "Trained":
        """With the task that brought the detecting head as its default."""
        own = (id for id, task in enumerate(self.tasks) if self.detecting_head in task.split("+"))
        return replace(self, default_task=next(own, self.default_task))

    def objection(self, format: str) -> str | None:
        """Why transformers' classes of that format cannot compute this model, if they cannot."""
        encoder = self.encoder
        if format == "roberta" and encoder.activation != "gelu":
            return "it needs the exact GELU"
        if format != "electra" and encoder.table_width != encoder.width:
            return "its embeddings are as wide as its layers"
        pools = bool(self.tuning) and self.heads[0].level == "sentence"
        if pools and (format == "electra") != (encoder.pooler == "gelu"):
            return f"its classifier does not pool with {encoder.pooler}"
        return None

    @property
    def task_order(self) -> list[int]:
        """Pipelines pass no task id, so the default task changes places with task 0."""
        order = list(range(self.encoder.task_types))
        order[0], order[self.default_task] = self.default_task, 0
        return order


def names(
    config: EncoderConfig, masking_head: str | None, detecting_head: str | None, format: str
) -> dict[str, str]:
    """transformers' name for each of our weights that it has a place for."""
    modules = {"encoder.norm": f"{format}.embeddings.LayerNorm"}
    if format != "electra":
        modules["pooler"] = f"{format}.pooler.dense"
    elif detecting_head:
        modules[f"heads.{detecting_head}.dense"] = "discriminator_predictions.dense"
        modules[f"heads.{detecting_head}.verdict"] = "discriminator_predictions.dense_prediction"
    if config.table_width != config.width:
        modules["encoder.project"] = f"{format}.embeddings_project"
    for n in range(config.layers):
        for ours, theirs in _LAYER.items():
            modules[f"encoder.layers.{n}.{ours}"] = f"{format}.encoder.layer.{n}.{theirs}"
    table = {f"encoder.{ours}": f"{format}.embeddings.{t}.weight" for ours, t in _TABLES.items()}
    if masking_head and format != "electra":
        dense, norm, bias = _ROBERTA_HEAD if format == "roberta" else _BERT_HEAD
        modules |= {f"heads.{masking_head}.dense": dense, f"heads.{masking_head}.norm": norm}
        table[f"heads.{masking_head}.bias"] = bias
    return table | _weights_of(modules)


def write(model: Trained, folder: Path, format: str) -> None:
    weights = dict(model.parameters)
    weights["encoder.tasks"] = weights["encoder.tasks"][model.task_order]
    padded = [head.piece_bias for head in model.heads if head.predicts_pieces]
    for name in ("encoder.tokens", *padded):
        weights[name] = weights[name][: model.encoder.pieces]
    skipped = _skipped_positions(model, format)
    weights["encoder.positions"] = np.pad(weights["encoder.positions"], ((skipped, 0), (0, 0)))
    if format != "ernie":
        # Every token has one sentence type, so adding the task there gives the same sum.
        default = weights["encoder.tasks"][0]
        weights["encoder.sentences"] = weights["encoder.sentences"] + default
        weights["encoder.tasks"] = weights["encoder.tasks"] - default
    weights = {name: w.T if name.endswith(".kernel") else w for name, w in weights.items()}
    theirs = names(model.encoder, model.masking_head, model.detecting_head, format)
    if model.tuning:
        theirs = _tuned_names(theirs, model, format)
    if format != "ernie":
        del theirs["encoder.tasks"]  # What is left of them goes with the other heads.
    _save({theirs[n]: w for n, w in weights.items() if n in theirs}, folder / WEIGHTS)
    if others := {name: w for name, w in weights.items() if name not in theirs}:
        _save(others, folder / HEADS)
    model.vocabulary.save(folder, model.tuning.get("length", model.encoder.positions))
    files.write_json(folder / CONFIG, _config(model, format))


def _tuned_names(table: Mapping[str, str], model: Trained, format: str) -> dict[str, str]:
    (head,), table = model.heads, dict(table)
    modules = {f"heads.{head.name}": "classifier"}
    if head.level == "token":
        table = {ours: theirs for ours, theirs in table.items() if not ours.startswith("pooler.")}
        if model.tuning["kind"] == "answering":
            modules = {f"heads.{head.name}": "qa_outputs"}
    elif format in ("roberta", "electra"):
        modules = {"pooler": "classifier.dense", f"heads.{head.name}": "classifier.out_proj"}
    return table | _weights_of(modules)


def _weights_of(modules: Mapping[str, str]) -> dict[str, str]:
    table = {}
    for ours, theirs in modules.items():
        table[f"{ours}.{'scale' if ours.endswith('norm') else 'kernel'}"] = f"{theirs}.weight"
        table[f"{ours}.bias"] = f"{theirs}.bias"
    return table


def _skipped_positions(model: Trained, format: str) -> int:
    """RoBERTa counts positions from just after its padding's id."""
    return model.vocabulary.special["pad"] + 1 if format == "roberta" else 0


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
    if format == "electra":
        config["embedding_size"] = encoder.table_width
    return config


def _config(model: Trained, format: str) -> dict[str, Any]:
    tasks = [model.tasks[id] for id in model.task_order[: len(model.tasks)]]
    head = model.masking_head and "ForMaskedLM"
    if format == "electra":
        head = model.detecting_head and "ForPreTraining"
    return transformers_config(model.encoder, format) | {
        "architectures": [format.title() + (head or "Model")],
        "max_position_embeddings": model.encoder.positions + _skipped_positions(model, format),
        "pad_token_id": model.vocabulary.special["pad"],
        "ernie_jax": {
            "version": VERSION,
            "tasks": tasks,
            "objectives": model.objectives,
            "masking_head": model.masking_head,
            "pooler": model.encoder.pooler,
            "heads": {head.name: head.level for head in model.heads},
        },
        **(_tuned_config(model.tuning, format) if model.tuning else {}),
    }


def _tuned_config(tuning: Mapping[str, Any], format: str) -> dict[str, Any]:
    architecture, problem = _TUNED[tuning["kind"]]
    config: dict[str, Any] = {
        "architectures": [format.title() + architecture],
        "problem_type": problem,
        "id2label": dict(enumerate(tuning["outputs"])),
        "label2id": {label: number for number, label in enumerate(tuning["outputs"])},
    }
    if problem == "regression":
        # Or a cross-encoder would squash a lone output with a sigmoid.
        config["sentence_transformers"] = {"activation_fn": "torch.nn.modules.linear.Identity"}
    return config
