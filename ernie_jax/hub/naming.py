"""What transformers calls each of our weights."""

from collections.abc import Mapping

from ernie_jax.hub.trained import Trained
from ernie_jax.model.config import EncoderConfig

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


def tuned_names(table: Mapping[str, str], model: Trained, format: str) -> dict[str, str]:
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
