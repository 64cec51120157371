"""Reading transformers' BERT, ERNIE, RoBERTa, ELECTRA and ModernBERT, and our own exports."""

import io
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import safetensors

from ernie_jax.corpus.tokenize.pretrained import load_vocabulary
from ernie_jax.data.schema import DETECTOR, Head
from ernie_jax.errors import UserError
from ernie_jax.hub import export, modernbert, naming
from ernie_jax.hub.config import parse_config
from ernie_jax.hub.export import Weights
from ernie_jax.hub.schema import ExportMetadata, ShardIndex
from ernie_jax.io import files, stored
from ernie_jax.io.extras import require_extra
from ernie_jax.io.model_files import ModelFiles
from ernie_jax.model.config import EncoderConfig
from ernie_jax.model.pretrained import Pretrained

MASKING, DETECTING = "knowledge_masking", "replaced_token"
_HAVE_JUNCTIONS = "sentence_reordering", "sentence_distance", "discourse_relation"
_FLOATS = {"F64": "<f8", "F32": "<f4", "F16": "<f2", "BF16": ml_dtypes.bfloat16}


def load(model: ModelFiles) -> Pretrained:
    """Reads a model. Its embedding tables are not padded, and a missing head is left out."""
    format, encoder, exported, skipped, has_task_embeddings = parse_config(model)
    vocabulary, metadata = load_vocabulary(model), exported or ExportMetadata()
    encoder = replace(encoder, vocab_size=len(vocabulary.pieces))
    masking = metadata.masking_head or MASKING
    detecting = next((n for n, level in metadata.heads.items() if level == DETECTOR), DETECTING)

    hf_weights = _current_names(_read_weights(model), format)
    names = naming.names(encoder, masking, detecting, format)
    weights: Weights = {}
    for hf_name, parts in naming.joined(names).items():
        if hf_name in hf_weights:
            weights |= zip(parts, np.array_split(hf_weights[hf_name], len(parts)), strict=True)
    if encoder.is_modern:
        weights |= {n: hf_weights[hf] for n, hf in naming.MODERN_POOLER.items() if hf in hf_weights}
    if not has_task_embeddings:
        weights["encoder.tasks"] = np.zeros((1, encoder.table_width), np.float32)
    for name in names.keys() - weights.keys():
        if name.startswith("encoder."):
            raise UserError(f"{model.name} has no weight {names[name]}.")
    if mismatch := _mismatch(weights, hf_weights, encoder, skipped):
        raise UserError(f"{model.name} cannot be used: {mismatch}.")
    if skipped:
        weights["encoder.positions"] = weights["encoder.positions"][skipped:]
    if exported and (path := model.find(export.HEADS)):
        weights |= _read_safetensors(path)
    weights = {name: w.T if name.endswith(".kernel") else w for name, w in weights.items()}

    heads = []
    levels: dict[str, Any] = {masking: "vocabulary", **metadata.heads}
    for name, level in levels.items():
        head = Head(name, level, 0, parts=metadata.parts.get(name, 0))
        if (bias := f"heads.{name}{'.classifier' * bool(head.parts)}.bias") in weights:
            heads.append(replace(head, classes=len(weights[bias])))
    if f"heads.{detecting}.verdict.bias" in weights:
        heads.append(Head(detecting, DETECTOR, encoder.vocab_size))
    # An export that has been copied without its other heads has only its default task.
    tasks = metadata.tasks[: len(weights["encoder.tasks"])] or [""]
    return Pretrained(
        model.name, encoder, heads, weights, vocabulary, tasks, 0, format, _objectives(metadata)
    )


def _objectives(metadata: ExportMetadata) -> dict[str, dict[str, Any]]:
    """Returns the objectives' settings, with the values that version 1 implied."""
    implied = {"keep_junctions": False} if metadata.version == 1 else {}
    return {
        name: (implied if name in _HAVE_JUNCTIONS else {}) | values
        for name, values in metadata.objectives.items()
    }


def _mismatch(weights: Weights, hf: Weights, encoder: EncoderConfig, skipped: int) -> str | None:
    table = weights["encoder.tokens"]
    outputs = (weight for name, weight in hf.items() if name.endswith("decoder.weight"))
    if not all(np.array_equal(output, table) for output in outputs):
        return "its output layer differs from its embeddings, and ours is tied to them"
    if len(table) < encoder.vocab_size:
        return "its tokenizer has more pieces than its embeddings"
    if not encoder.is_modern and len(weights["encoder.positions"]) != encoder.positions + skipped:
        return "its max_position_embeddings is not the size of its table"
    return None


def _current_names(weights: Weights, format: str) -> Weights:
    """Renames weights saved by any class or release to the current masked-LM class's names."""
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
    for file, read in ((export.WEIGHTS, _read_safetensors), ("pytorch_model.bin", _read_pickle)):
        if path := model.find(file):
            return read(path)
        if index := model.find(f"{file}.index.json"):
            weights: Weights = {}
            for shard in sorted(set(stored.read(index, ShardIndex).weight_map.values())):
                if not (path := model.find(shard)):
                    raise model.missing_error(f"has no {shard}, which its {index.name} names")
                weights |= read(path)
            return weights
    raise model.missing_error(f"has no {export.WEIGHTS} or pytorch_model.bin")


def _read_safetensors(path: Path) -> Weights:
    try:
        tensors = safetensors.deserialize(files.read_bytes(path))
    except safetensors.SafetensorError as error:
        raise UserError(f"{path} is damaged: {error}") from None
    return {
        name: np.frombuffer(t["data"], _FLOATS[t["dtype"]])
        .reshape(t["shape"])
        .astype("f4", copy=False)
        for name, t in tensors
        if t["dtype"] in _FLOATS and t["shape"]
    }


def _read_pickle(path: Path) -> Weights:
    require_extra("torch", f"Reading {path}")
    import torch

    content = io.BytesIO(files.read_bytes(path))
    try:
        # This loader builds tensors and runs nothing else that the file names.
        tensors = torch.load(content, "cpu", weights_only=True)
        tensors = tensors.get("state_dict", tensors)
        return {name: tensor.detach().float().numpy() for name, tensor in tensors.items()}
    except Exception:  # Its errors have no common base class.
        raise UserError(f"{path} is damaged, or holds more than weights and is unsafe.") from None
