"""The mapping from our weights' names to transformers' names."""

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
_EMBEDDINGS = {
    "tokens": "word_embeddings",
    "positions": "position_embeddings",
    "sentences": "token_type_embeddings",
    "tasks": "task_type_embeddings",
}
_BERT_HEAD = [f"cls.predictions.{n}" for n in ("transform.dense", "transform.LayerNorm", "bias")]
_ROBERTA_HEAD = [f"lm_head.{name}" for name in ("dense", "layer_norm", "bias")]
# ModernBERT has one dense layer and norm under its head, whichever head that is.
MODERN_POOLER = {
    "pooler.dense.kernel": "head.dense.weight",
    "pooler.norm.scale": "head.norm.weight",
}


def names(
    config: EncoderConfig, masking_head: str | None, detecting_head: str | None, format: str
) -> dict[str, str]:
    """Returns transformers' name for each of our weights that its classes have.

    Weights that share a name are concatenated there, in the order given here.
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
        for name, hf_name in _LAYER.items():
            modules[f"encoder.layers.{n}.{name}"] = f"{format}.encoder.layer.{n}.{hf_name}"
    mapping = {f"encoder.{n}": f"{format}.embeddings.{hf}.weight" for n, hf in _EMBEDDINGS.items()}
    if masking_head and format != "electra":
        dense, norm, bias = _ROBERTA_HEAD if format == "roberta" else _BERT_HEAD
        modules |= {f"heads.{masking_head}.dense": dense, f"heads.{masking_head}.norm": norm}
        mapping[f"heads.{masking_head}.bias"] = bias
    return mapping | _weight_names(modules)


def _modern_names(config: EncoderConfig, masking_head: str | None) -> dict[str, str]:
    modules = {"encoder.norm": "model.embeddings.norm", "encoder.final_norm": "model.final_norm"}
    for n in range(config.layers):
        for name, hf_name in modernbert.LAYER.items():
            modules[f"encoder.layers.{n}.{name}"] = f"model.layers.{n}.{hf_name}"
    del modules["encoder.layers.0.attention_norm"]
    mapping = {"encoder.tokens": "model.embeddings.tok_embeddings.weight"}
    if masking_head:
        modules |= {f"heads.{masking_head}.{part}": f"head.{part}" for part in ("dense", "norm")}
        mapping[f"heads.{masking_head}.bias"] = "decoder.bias"
    return mapping | {
        name: hf_name
        for name, hf_name in _weight_names(modules).items()
        if hf_name.endswith(".weight") or (config.attention_bias and ".attn." in hf_name)
    }


def tuned_names(mapping: Mapping[str, str], model: Pretrained, format: str) -> dict[str, str]:
    (head,), mapping = model.heads, dict(mapping)
    modules = {f"heads.{head.name}": "classifier"}
    if model.encoder.is_modern:
        mapping |= MODERN_POOLER
    elif head.level == "token":
        mapping = {name: hf for name, hf in mapping.items() if not name.startswith("pooler.")}
        if model.tuning["kind"] == "answering":
            modules = {f"heads.{head.name}": "qa_outputs"}
    elif format in ("roberta", "electra"):
        modules = {"pooler": "classifier.dense", f"heads.{head.name}": "classifier.out_proj"}
    return mapping | _weight_names(modules)


def joined(mapping: Mapping[str, str]) -> dict[str, list[str]]:
    """Returns, for each of transformers' weights, the names of ours that it concatenates."""
    groups: dict[str, list[str]] = {}
    for name, hf_name in mapping.items():
        groups.setdefault(hf_name, []).append(name)
    return groups


def _weight_names(modules: Mapping[str, str]) -> dict[str, str]:
    mapping = {}
    for name, hf_name in modules.items():
        mapping[f"{name}.{'scale' if name.endswith('norm') else 'kernel'}"] = f"{hf_name}.weight"
        mapping[f"{name}.bias"] = f"{hf_name}.bias"
    return mapping
