"""ModernBERT's `config.json`, and its names for our weights."""

from typing import Any

from ernie_jax.errors import UserError
from ernie_jax.hub.schema import ModernConfig, RopeByLayerType, RopeParameters
from ernie_jax.model.config import EncoderConfig

FORMAT = "modernbert"

# Modules that share a name are concatenated in ModernBERT, in this order.
LAYER = {
    "attention_norm": "attn_norm",
    **dict.fromkeys(("query", "key", "value"), "attn.Wqkv"),
    "output": "attn.Wo",
    "feed_forward_norm": "mlp_norm",
    **dict.fromkeys(("gate", "up"), "mlp.Wi"),
    "down": "mlp.Wo",
}
# ModernBERT's default ids for these tokens are out of range for a small vocabulary.
SPECIAL_ROLES = {"pad": "pad", "cls": "cls", "bos": "cls", "sep": "sep", "eos": "sep"}
_GLOBAL, _LOCAL = "full_attention", "sliding_attention"


def write_config(encoder: EncoderConfig) -> dict[str, Any]:
    """Returns ModernBERT's own config keys, in a form that both transformers 4 and 5 read."""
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


def read_config(config: ModernConfig, name: str) -> dict[str, Any]:
    """Returns the fields of `EncoderConfig` that ModernBERT names in its own way."""
    required = {
        "norm_bias": False,
        "mlp_bias": False,
        "classifier_bias": False,
        "decoder_bias": True,
    }
    for key, value in required.items():
        if getattr(config, key) != value:
            raise UserError(f"{name} has {key} = {not value}; our modern block has {value}.")
    if config.classifier_activation != config.hidden_activation:
        raise UserError(f"{name} has one activation in its layers and another in its head.")

    types, every = config.layer_types or [], config.global_attn_every_n_layers
    if types != _layer_types(len(types), every):
        every = [*types, _GLOBAL].index(_GLOBAL, 1)
    if types != _layer_types(len(types), every):
        raise UserError(f"The global layers of {name} are not evenly spaced from the first.")

    rope = config.rope_parameters or RopeByLayerType()
    full = rope.full_attention or RopeParameters()
    local = rope.sliding_attention or RopeParameters()
    if config.rope_scaling or {full.rope_type, local.rope_type} != {"default"}:
        raise UserError(f"{name} scales its rotary positions, which we do not.")
    base = full.rope_theta or config.global_rope_theta
    return {
        "block": "modern",
        "activation": config.hidden_activation,
        "dropout": config.embedding_dropout,
        "norm_epsilon": config.norm_eps,
        "positions": config.max_position_embeddings,
        "window": config.local_attention // 2,
        "global_every": every,
        "rotary_base": base,
        "local_rotary_base": local.rope_theta or config.local_rope_theta or base,
        "attention_bias": config.attention_bias,
    }


def _layer_types(layers: int, global_every: int) -> list[str]:
    return [_LOCAL if layer % global_every else _GLOBAL for layer in range(layers)]
