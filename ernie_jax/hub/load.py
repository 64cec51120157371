"""Reading transformers' BERT, ERNIE, RoBERTa, ELECTRA and ModernBERT, and our own exports."""

import io
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import safetensors

from ernie_jax import files
from ernie_jax.corpus.borrowing import borrow_vocabulary
from ernie_jax.data.schema import Head
from ernie_jax.errors import UserError
from ernie_jax.hub import export, modernbert, naming
from ernie_jax.hub.export import Weights
from ernie_jax.hub.trained import Trained
from ernie_jax.model.config import ACTIVATIONS, EncoderConfig
from ernie_jax.model_files import ModelFiles

MASKING, DETECTING = "knowledge_masking", "replaced_token"
_FORMATS = {
    **{name: name for name in export.FORMATS},
    "xlm-roberta": "roberta",
    "camembert": "roberta",
}
_ACTIVATIONS = dict.fromkeys(("gelu_new", "gelu_fast"), "gelu_pytorch_tanh")
_FLOATS = {"F64": "<f8", "F32": "<f4", "F16": "<f2", "BF16": ml_dtypes.bfloat16}


def load(model: ModelFiles) -> Trained:
    """The tables have the model's own rows, and a head or pooler that it lacks is left out."""
    config = model.settings(export.CONFIG) or model.settings("bert_config.json")
    if not config:
        raise model.lacks(f"is neither a run nor a model: it has no {export.CONFIG}")
    ours = config.get("ernie_jax", {})
    if ours.get("version", export.VERSION) not in range(1, export.VERSION + 1):
        raise UserError(f"{model.name} was exported by a later ernie_jax. Upgrade ernie_jax.")
    format, vocabulary = _format(config, model.name), borrow_vocabulary(model)
    try:
        skipped = config.get("pad_token_id", 1) + 1 if format == "roberta" else 0
        encoder = _encoder(config, model.name, len(vocabulary.pieces), skipped)
    except (KeyError, TypeError) as error:
        raise UserError(f"The {export.CONFIG} of {model.name} is incomplete: {error}") from None
    tasks, levels = ours.get("tasks", []), ours.get("heads", {})
    masking = ours.get("masking_head") or MASKING
    detecting = next((name for name in levels if levels[name] == "replaced"), DETECTING)

    theirs = _current_names(_read_weights(model), format)
    names = naming.names(encoder, masking, detecting, format)
    weights: Weights = {}
    for their, parts in naming.joined(names).items():
        if their in theirs:
            weights |= zip(parts, np.array_split(theirs[their], len(parts)), strict=True)
    if encoder.is_modern:
        weights |= {o: theirs[t] for o, t in naming.MODERN_POOLER.items() if t in theirs}
    if not config.get("use_task_id"):
        weights["encoder.tasks"] = np.zeros((1, encoder.table_width), np.float32)
    for our in names.keys() - weights.keys():
        if our.startswith("encoder."):
            raise UserError(f"{model.name} has no weight {names[our]}.")
    if fault := _fault(weights, theirs, encoder, skipped):
        raise UserError(f"{model.name} cannot be used: {fault}.")
    if skipped:
        weights["encoder.positions"] = weights["encoder.positions"][skipped:]
    if path := ours and model.find(export.HEADS):
        weights |= _safetensors(path)
    weights = {name: w.T if name.endswith(".kernel") else w for name, w in weights.items()}

    heads = []
    for name, level in ({masking: "vocabulary"} | levels).items():
        head = Head(name, level, 0, parts=ours.get("parts", {}).get(name, 0))
        if (bias := f"heads.{name}{'.classifier' * bool(head.parts)}.bias") in weights:
            heads.append(replace(head, classes=len(weights[bias])))
    if f"heads.{detecting}.verdict.bias" in weights:
        heads.append(Head(detecting, "replaced", encoder.pieces))
    return Trained(
        encoder, heads, weights, vocabulary, tasks or [""], 0, format, ours.get("objectives", {})
    )


def _fault(ours: Weights, theirs: Weights, encoder: EncoderConfig, skipped: int) -> str | None:
    table = ours["encoder.tokens"]
    outputs = (weight for name, weight in theirs.items() if name.endswith("decoder.weight"))
    if not all(np.array_equal(output, table) for output in outputs):
        return "its output layer differs from its embeddings, and ours is tied to them"
    if len(table) < encoder.pieces:
        return "its tokenizer has more pieces than its embeddings"
    if not encoder.is_modern and len(ours["encoder.positions"]) != encoder.positions + skipped:
        return "its max_position_embeddings is not the size of its table"
    return None


def _format(config: dict[str, Any], name: str) -> str:
    kind = config.get("model_type", "bert")  # The oldest folders do not say.
    if kind not in _FORMATS:
        raise UserError(f"{name} is a {kind} model; we read {', '.join(_FORMATS)}.")
    if config.get("position_embedding_type") not in (None, "absolute") or config.get("is_decoder"):
        raise UserError(f"{name} is not an encoder with absolute positions.")
    # RoBERTa's head has the exact GELU, whatever its layers have.
    known = ["gelu"] if _FORMATS[kind] == "roberta" else [*ACTIVATIONS, *_ACTIVATIONS]
    key = "hidden_activation" if kind == modernbert.FORMAT else "hidden_act"
    if (activation := config.get(key, "gelu")) not in known:
        raise UserError(f"{name} has the activation {activation}; we have {', '.join(known)}.")
    return _FORMATS[kind]


def _encoder(config: dict[str, Any], name: str, pieces: int, skipped: int) -> EncoderConfig:
    is_electra = config.get("model_type") == "electra"
    if config.get("model_type") == modernbert.FORMAT:
        own = modernbert.read_config(config, name)
    else:
        own = {
            "activation": config.get("hidden_act", "gelu"),
            "dropout": config.get("hidden_dropout_prob", 0.1),
            "norm_epsilon": config.get("layer_norm_eps", 1e-12),
            "embedding_width": config["embedding_size"] if is_electra else None,
            "pooler": config.get("ernie_jax", {}).get("pooler", "gelu" if is_electra else "tanh"),
            "sentence_types": max(config.get("type_vocab_size", 2), EncoderConfig.sentence_types),
        }
    return EncoderConfig(
        layers=config["num_hidden_layers"],
        width=config["hidden_size"],
        heads=config["num_attention_heads"],
        feed_forward_ratio=config["intermediate_size"] / config["hidden_size"],
        init_scale=config.get("initializer_range", 0.02),
        positions=config["max_position_embeddings"] - skipped,
        task_types=max(config.get("task_type_vocab_size", 0), EncoderConfig.task_types),
        pieces=pieces,
        **own | {"activation": _ACTIVATIONS.get(own["activation"], own["activation"])},
    )


def _current_names(weights: Weights, format: str) -> Weights:
    """As a masked-LM class names them today, whichever class or release saved them."""
    if format == modernbert.FORMAT:
        return {
            re.sub(r"^(?=embeddings|layers|final_norm)", "model.", n): w for n, w in weights.items()
        }
    renamed = {}
    for name, weight in weights.items():
        name = re.sub(
            r"^(\w+\.)?(?=(embeddings|embeddings_project|encoder|pooler)\.)",
            f"{format}.",
            name,
            count=1,
        )
        name = re.sub(r"\.gamma$", ".weight", re.sub(r"\.beta$", ".bias", name))
        renamed[name.replace(".decoder.bias", ".bias")] = weight
    return renamed


def _read_weights(model: ModelFiles) -> Weights:
    for file, read in ((export.WEIGHTS, _safetensors), ("pytorch_model.bin", _pickle)):
        if path := model.find(file):
            return read(path)
        if parts := sorted(
            set(model.settings(f"{file}.index.json").get("weight_map", {}).values())
        ):
            found = filter(None, map(model.find, parts))
            return {name: weight for path in found for name, weight in read(path).items()}
    raise model.lacks(f"has no {export.WEIGHTS} or pytorch_model.bin")


def _safetensors(path: Path) -> Weights:
    try:
        tensors = safetensors.deserialize(files.read_bytes(path))
    except safetensors.SafetensorError as error:
        raise UserError(f"{path} is damaged: {error}") from None
    return {
        name: np.frombuffer(t["data"], _FLOATS[t["dtype"]])
        .reshape(t["shape"])
        .astype("f4", copy=False)
        for name, t in tensors
        if t["dtype"] in _FLOATS
    }


def _pickle(path: Path) -> Weights:
    try:
        import torch
    except ImportError:
        raise UserError(f'Reading {path} needs PyTorch: pip install ".[torch]".') from None
    content = io.BytesIO(files.read_bytes(path))
    try:
        # This loader builds tensors and runs nothing else that the file names.
        tensors = torch.load(content, "cpu", weights_only=True)
        tensors = tensors.get("state_dict", tensors)
        return {name: tensor.detach().float().numpy() for name, tensor in tensors.items()}
    except Exception:  # Its errors have no common base.
        raise UserError(f"{path} is damaged, or holds more than weights and is unsafe.") from None
