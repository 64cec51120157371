"""ModernBERT's `config.json`, and its names for our weights."""

from typing import Any

from ernie_jax.errors import UserError
from ernie_jax.model.config import EncoderConfig

FORMAT = "modernbert"

# Modules with one name are joined there, in this order.
LAYER = {
    "attention_norm": "attn_norm",
    **dict.fromkeys(("query", "key", "value"), "attn.Wqkv"),
    "output": "attn.Wo",
    "feed_forward_norm": "mlp_norm",
    **dict.fromkeys(("gate", "up"), "mlp.Wi"),
    "down": "mlp.Wo",
}
# Its defaults for these ids lie beyond a small vocabulary.
SPECIAL_ROLES = {"pad": "pad", "cls": "cls", "bos": "cls", "sep": "sep", "eos": "sep"}
_GLOBAL, _LOCAL = "full_attention", "sliding_attention"


def write_config(encoder: EncoderConfig) -> dict[str, Any]:
    """With the keys that both transformers 4 and 5 read."""
    return {
        "hidden_activation": encoder.activation,
        "classifier_activation": encoder.activation,
        "classifier_pooling": "mean",
        "norm_eps": encoder.norm_epsilon,
        "attention_bias": encoder.attention_bias,
        "local_attention": 2 * encoder.window,
        "global_attn_every_n_layers": encoder.global_every,
        "global_rope_theta": encoder.rotary_base,
        "local_rope_theta": encoder.local_rotary_base,
        **{f"{place}_dropout": encoder.dropout for place in ("embedding", "mlp", "classifier")},
    }


def read_config(config: dict[str, Any], name: str) -> dict[str, Any]:
    """The fields of `EncoderConfig` that this family names in its own way."""
    activation = config.get("hidden_activation", "gelu")
    ours = {"norm_bias": False, "mlp_bias": False, "classifier_bias": False, "decoder_bias": True}
    for key, value in ours.items():
        if config.get(key, value) != value:
            raise UserError(f"{name} has {key} = {config[key]}; our modern block has {value}.")
    if config.get("classifier_activation", "gelu") != activation:
        raise UserError(f"{name} has one activation in its layers and another in its head.")

    kinds = config.get("layer_types") or []
    every = config.get("global_attn_every_n_layers", 3)
    if kinds != _kinds(len(kinds), every):
        every = [*kinds, _GLOBAL].index(_GLOBAL, 1)
    if kinds != _kinds(len(kinds), every):
        raise UserError(f"The global layers of {name} are not evenly spaced from the first.")

    rotary = config.get("rope_parameters") or {}
    if config.get("rope_scaling") or any(
        r.get("rope_type", "default") != "default" for r in rotary.values()
    ):
        raise UserError(f"{name} scales its rotary positions, which we do not.")
    base = rotary.get(_GLOBAL, {}).get("rope_theta", config.get("global_rope_theta", 160_000))
    local = rotary.get(_LOCAL, {}).get("rope_theta", config.get("local_rope_theta", 10_000))
    return {
        "block": "modern",
        "activation": activation,
        "dropout": config.get("embedding_dropout", 0.0),
        "norm_epsilon": config.get("norm_eps", 1e-5),
        "window": config.get("local_attention", 128) // 2,
        "global_every": every,
        "rotary_base": base,
        "local_rotary_base": local or base,
        "attention_bias": config.get("attention_bias", False),
    }


def _kinds(layers: int, global_every: int) -> list[str]:
    return [_LOCAL if layer % global_every else _GLOBAL for layer in range(layers)]
