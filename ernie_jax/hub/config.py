"""Reading a model's `config.json` as an `EncoderConfig`."""

from typing import Any, NamedTuple

from ernie_jax.errors import UserError
from ernie_jax.hub import export, modernbert
from ernie_jax.hub.schema import BertConfig, Config, ExportMetadata, ModelFamily, ModernConfig
from ernie_jax.io import stored
from ernie_jax.io.model_files import ModelFiles
from ernie_jax.model.config import ACTIVATIONS, EncoderConfig

_FILES = export.CONFIG, "bert_config.json"
_FORMATS = {
    **{name: name for name in export.FORMATS},
    "xlm-roberta": "roberta",
    "camembert": "roberta",
}
_ACTIVATIONS = dict.fromkeys(("gelu_new", "gelu_fast"), "gelu_pytorch_tanh")


class ParsedConfig(NamedTuple):
    format: str
    encoder: EncoderConfig  # Its `vocab_size` is not set yet, since the tokenizer gives it.
    metadata: ExportMetadata | None  # Present if ernie_jax exported the model.
    skipped_positions: int  # The first rows of RoBERTa's position table, which no token uses.
    has_task_embeddings: bool


def parse_config(model: ModelFiles) -> ParsedConfig:
    file, content = next(((f, keys) for f in _FILES if (keys := model.settings(f))), ("", {}))
    if not content:
        raise model.missing_error(f"is neither a run nor a model: it has no {export.CONFIG}")
    name, where = model.name, f"{model.name}/{file}"
    format = _format(stored.convert(content, ModelFamily, where), name)
    if format == modernbert.FORMAT:
        modern = stored.convert(content, ModernConfig, where)
        encoder = _encoder(modern, modernbert.read_config(modern, name), name, where)
        return ParsedConfig(format, encoder, modern.ernie_jax, 0, False)

    config = stored.convert(content, BertConfig, where)
    if config.position_embedding_type not in (None, "absolute"):
        raise UserError(f"{name} is not an encoder with absolute positions.")
    # RoBERTa's head always uses the exact GELU, whatever its layers use.
    if format == "roberta" and config.hidden_act != "gelu":
        raise UserError(f"{name} has the activation {config.hidden_act}; we have gelu.")
    skipped = (config.pad_token_id or 0) + 1 if format == "roberta" else 0
    encoder = _encoder(config, _bert_fields(config, format, skipped), name, where)
    return ParsedConfig(format, encoder, config.ernie_jax, skipped, config.use_task_id)


def _format(family: ModelFamily, name: str) -> str:
    if family.ernie_jax and (family.ernie_jax.version or 0) > export.VERSION:
        raise UserError(f"{name} was exported by a later ernie_jax. Upgrade ernie_jax.")
    if family.model_type not in _FORMATS:
        raise UserError(f"{name} is a {family.model_type} model; we read {', '.join(_FORMATS)}.")
    return _FORMATS[family.model_type]


def _bert_fields(config: BertConfig, format: str, skipped: int) -> dict[str, Any]:
    is_electra, metadata = format == "electra", config.ernie_jax or ExportMetadata()
    return {
        "activation": config.hidden_act,
        "dropout": config.hidden_dropout_prob,
        "norm_epsilon": config.layer_norm_eps,
        "embedding_width": config.embedding_size if is_electra else None,
        "pooler": metadata.pooler or ("gelu" if is_electra else "tanh"),
        "positions": config.max_position_embeddings - skipped,
        "sentence_types": max(config.type_vocab_size, EncoderConfig.sentence_types),
        "task_types": max(config.task_type_vocab_size, EncoderConfig.task_types),
    }


def _encoder(config: Config, fields: dict[str, Any], name: str, where: str) -> EncoderConfig:
    """Builds the config from the keys that all families share, and the family's own `fields`."""
    if config.is_decoder:
        raise UserError(f"{name} is a decoder, not an encoder.")
    activation, known = fields["activation"], [*ACTIVATIONS, *_ACTIVATIONS]
    if activation not in known:
        raise UserError(f"{name} has the activation {activation}; we have {', '.join(known)}.")
    fields = fields | {"activation": _ACTIVATIONS.get(activation, activation)}
    try:
        return EncoderConfig(
            layers=config.num_hidden_layers,
            width=config.hidden_size,
            heads=config.num_attention_heads,
            feed_forward_ratio=config.intermediate_size / config.hidden_size,
            init_scale=config.initializer_range,
            **fields,
        )
    except UserError as error:
        raise UserError(f"{where} cannot be used: {error}") from None
