"""Writing a model in transformers' ModernBERT, ERNIE, BERT, RoBERTa or ELECTRA format."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from ernie_jax.errors import UserError
from ernie_jax.hub import modernbert
from ernie_jax.hub.naming import joined, names, tuned_names
from ernie_jax.io import files
from ernie_jax.model.config import EncoderConfig
from ernie_jax.model.pretrained import Pretrained

VERSION = 2  # Version 1 is the same, with no modern block and no head that compares parts.
FORMATS = ("ernie", "bert", "roberta", "electra", modernbert.FORMAT)
CONFIG, WEIGHTS, HEADS = "config.json", "model.safetensors", "heads.safetensors"

Weights = dict[str, np.ndarray]

# For each kind of fine-tuning, transformers' class, and its name for the loss.
_TUNED = {
    "classification": ("ForSequenceClassification", "single_label_classification"),
    "regression": ("ForSequenceClassification", "regression"),
    "ranking": ("ForSequenceClassification", "multi_label_classification"),
    "tagging": ("ForTokenClassification", None),
    "answering": ("ForQuestionAnswering", None),
}


def choose_format(model: Pretrained, requested: str | None) -> str:
    """Returns the format that was requested, or the default one, if it can hold the model."""
    if (method := model.tuning.get("method", "head")) != "head":
        raise UserError(f"transformers has no class for --method {method}; use ernie-jax predict.")
    possible = [name for name in FORMATS if not _unsupported_reason(model, name)]
    default = "electra" if model.detecting_head and not model.masking_head else model.format
    format = requested or (default if default in possible else next(iter(possible), default))
    if reason := _unsupported_reason(model, format):
        others = f" Use --format {' or '.join(possible)}." * bool(possible)
        raise UserError(f"transformers' {format} cannot hold this model: {reason}.{others}")
    return format


def _unsupported_reason(model: Pretrained, format: str) -> str | None:
    """Returns why that format's classes cannot compute this model, or None if they can."""
    encoder = model.encoder
    if encoder.is_modern != (format == "modernbert"):
        return f"this one has the {encoder.block} block, and models/*.gin chooses a run's block"
    if format == "roberta" and encoder.activation != "gelu":
        return "it needs the exact GELU"
    if format != "electra" and encoder.table_width != encoder.width:
        return "its embeddings are as wide as its layers"
    pools = bool(model.tuning) and model.heads[0].level == "sentence"
    if pools and not encoder.is_modern and (format == "electra") != (encoder.pooler == "gelu"):
        return f"its classifier does not pool with {encoder.pooler}"
    return None


def write(model: Pretrained, folder: Path, format: str) -> None:
    weights = dict(model.parameters)
    weights["encoder.tasks"] = weights["encoder.tasks"][model.task_order]
    padded = [head.output_bias for head in model.heads if head.predicts_tokens]
    for name in ("encoder.tokens", *padded):
        weights[name] = weights[name][: model.encoder.vocab_size]
    if skipped := _skipped_positions(model, format):
        weights["encoder.positions"] = np.pad(weights["encoder.positions"], ((skipped, 0), (0, 0)))
    if format != "ernie":
        # Every token takes one row of this table, so the task embedding can be added to it.
        # The tied output then shifts all logits alike, which leaves the probabilities as they are.
        table = "encoder.tokens" if model.encoder.is_modern else "encoder.sentences"
        default = weights["encoder.tasks"][0]
        weights[table] = weights[table] + default
        weights["encoder.tasks"] = weights["encoder.tasks"] - default
    weights = {name: w.T if name.endswith(".kernel") else w for name, w in weights.items()}
    hf_names = names(model.encoder, model.masking_head, model.detecting_head, format)
    if model.tuning:
        hf_names = tuned_names(hf_names, model, format)
    if format != "ernie":
        hf_names.pop("encoder.tasks", None)  # The remainder is saved with the other heads.
    groups = joined({name: hf_name for name, hf_name in hf_names.items() if name in weights})
    fused = {name: np.concatenate([weights[p] for p in parts]) for name, parts in groups.items()}
    _save(fused, folder / WEIGHTS)
    if others := {name: w for name, w in weights.items() if name not in hf_names}:
        _save(others, folder / HEADS)
    length = model.tuning.get("length", model.encoder.positions)
    model.vocabulary.save(folder, length, token_types=not model.encoder.is_modern)
    files.write_json(folder / CONFIG, _config(model, format))


def _skipped_positions(model: Pretrained, format: str) -> int:
    """Returns the number of unused position rows: RoBERTa counts from after its padding id."""
    return model.vocabulary.special["pad"] + 1 if format == "roberta" else 0


def _save(weights: Weights, path: Path) -> None:
    contiguous = {name: np.ascontiguousarray(weight) for name, weight in weights.items()}
    # The library's own writer makes files that only their owner can read.
    path.write_bytes(safetensors.numpy.save(contiguous, {"format": "pt"}))


def transformers_config(encoder: EncoderConfig, format: str) -> dict[str, Any]:
    """Returns the config with every key given, since transformers' defaults are not ours."""
    config = {
        "model_type": format,
        "vocab_size": encoder.vocab_size,
        "hidden_size": encoder.width,
        "num_hidden_layers": encoder.layers,
        "num_attention_heads": encoder.heads,
        "intermediate_size": encoder.feed_forward,
        "max_position_embeddings": encoder.positions,
        "initializer_range": encoder.init_scale,
        "tie_word_embeddings": True,
    }
    if encoder.is_modern:
        return config | modernbert.write_config(encoder)
    config |= {
        "hidden_act": encoder.activation,
        "hidden_dropout_prob": encoder.dropout,
        "attention_probs_dropout_prob": 0.0,
        "type_vocab_size": encoder.sentence_types,
        "layer_norm_eps": encoder.norm_epsilon,
    }
    if format == "ernie":
        config |= {"use_task_id": True, "task_type_vocab_size": encoder.task_types}
    if format == "electra":
        config["embedding_size"] = encoder.table_width
    return config


def _config(model: Pretrained, format: str) -> dict[str, Any]:
    tasks = [model.tasks[id] for id in model.task_order[: len(model.tasks)]]
    prefix = "ModernBert" if format == modernbert.FORMAT else format.title()
    roles = modernbert.SPECIAL_ROLES if model.encoder.is_modern else {"pad": "pad"}
    return transformers_config(model.encoder, format) | {
        "architectures": [prefix + (class_suffix(model, format) or "Model")],
        "max_position_embeddings": model.encoder.positions + _skipped_positions(model, format),
        **{f"{role}_token_id": model.vocabulary.special[token] for role, token in roles.items()},
        "ernie_jax": {
            "version": VERSION,
            "tasks": tasks,
            "objectives": model.objectives,
            "masking_head": model.masking_head,
            "pooler": model.encoder.pooler,
            "heads": {head.name: head.level for head in model.heads},
            "parts": {head.name: head.parts for head in model.heads if head.parts},
        },
        **(_tuned_config(model.tuning) if model.tuning else {}),
    }


def class_suffix(model: Pretrained, format: str) -> str:
    """Returns the end of transformers' class name, such as "ForMaskedLM", or "" for no head."""
    if model.tuning:
        return _TUNED[model.tuning["kind"]][0]
    if format == "electra":
        return "ForPreTraining" if model.detecting_head else ""
    return "ForMaskedLM" if model.masking_head else ""


def _tuned_config(tuning: Mapping[str, Any]) -> dict[str, Any]:
    _, problem = _TUNED[tuning["kind"]]
    config: dict[str, Any] = {
        "problem_type": problem,
        "id2label": dict(enumerate(tuning["outputs"])),
        "label2id": {label: number for number, label in enumerate(tuning["outputs"])},
    }
    if problem == "regression":
        # Otherwise a cross-encoder would apply a sigmoid to the single output.
        config["sentence_transformers"] = {"activation_fn": "torch.nn.modules.linear.Identity"}
    return config
