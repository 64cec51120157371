"""What transformers calls each of our weights."""

from collections.abc import Mapping

from ernie_jax.hub import modernbert
from ernie_jax.model.config import EncoderConfig
from ernie_jax.model.pretrained import Pretrained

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
# ModernBERT has one such layer, for whichever head it has.
MODERN_POOLER = {
    "pooler.dense.kernel": "head.dense.weight",
    "pooler.norm.scale": "head.norm.weight",
}


def names(
    config: EncoderConfig, masking_head: str | None, detecting_head: str | None, format: str
) -> dict[str, str]:
    """transformers' name for each of our weights that it has a place for.

    Weights that share a name are joined there, in the order given here.
    """
    if config.is_modern:
        return _modern_names(config, masking_head)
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


def _modern_names(config: EncoderConfig, masking_head: str | None) -> dict[str, str]:
    modules = {"encoder.norm": "model.embeddings.norm", "encoder.final_norm": "model.final_norm"}
    for n in range(config.layers):
        for ours, theirs in modernbert.LAYER.items():
            modules[f"encoder.layers.{n}.{ours}"] = f"model.layers.{n}.{theirs}"
    del modules["encoder.layers.0.attention_norm"]
    table = {"encoder.tokens": "model.embeddings.tok_embeddings.weight"}
    if masking_head:
        modules |= {f"heads.{masking_head}.{part}": f"head.{part}" for part in ("dense", "norm")}
        table[f"heads.{masking_head}.bias"] = "decoder.bias"
    return table | {
        ours: theirs
        for ours, theirs in _weights_of(modules).items()
        if theirs.endswith(".weight") or (config.attention_bias and ".attn." in theirs)
    }


def tuned_names(table: Mapping[str, str], model: Pretrained, format: str) -> dict[str, str]:
    (head,), table = model.heads, dict(table)
    modules = {f"heads.{head.name}": "classifier"}
    if model.encoder.is_modern:
        table |= MODERN_POOLER
    elif head.level == "token":
        table = {ours: theirs for ours, theirs in table.items() if not ours.startswith("pooler.")}
        if model.tuning["kind"] == "answering":
            modules = {f"heads.{head.name}": "qa_outputs"}
    elif format in ("roberta", "electra"):
        modules = {"pooler": "classifier.dense", f"heads.{head.name}": "classifier.out_proj"}
    return table | _weights_of(modules)


def joined(table: Mapping[str, str]) -> dict[str, list[str]]:
    """Our weights that make up each of theirs."""
    groups: dict[str, list[str]] = {}
    for ours, theirs in table.items():
        groups.setdefault(theirs, []).append(ours)
    return groups


def _weights_of(modules: Mapping[str, str]) -> dict[str, str]:
    table = {}
    for ours, theirs in modules.items():
        table[f"{ours}.{'scale' if ours.endswith('norm') else 'kernel'}"] = f"{theirs}.weight"
        table[f"{ours}.bias"] = f"{theirs}.bias"
    return table
