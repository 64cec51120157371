"""The fields that we read from a model's `config.json`, each bounded since the file is untrusted.

The defaults are transformers'.
"""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from ernie_jax.data.schema import HeadLevel
from ernie_jax.io.stored import FileName

SmallCount = Annotated[int, Meta(ge=1, le=1024)]
TableRows = Annotated[int, Meta(ge=0, le=1024)]
Width = Annotated[int, Meta(ge=1, le=2**17)]
Length = Annotated[int, Meta(ge=2, le=2**24)]
Fraction = Annotated[float, Meta(ge=0, lt=1)]
RotaryBase = Annotated[float, Meta(ge=1, le=1e12)]
Identifier = Annotated[str, Meta(pattern=r"\A[\w-]+\Z", max_length=200)]
TaskName = Annotated[str, Meta(pattern=r"\A[\w+]*\Z", max_length=2000)]


class Versioned(Struct):
    version: Annotated[int, Meta(ge=1)] | None = None


class ModelFamily(Struct):
    """The fields that decide how the rest of the file is read."""

    model_type: Identifier = "bert"  # The oldest folders have no such key.
    ernie_jax: Versioned | None = None


class ExportMetadata(Versioned):
    """The fields that our exports add under the key `ernie_jax`."""

    tasks: Annotated[list[TaskName], Meta(max_length=1024)] = []
    objectives: dict[
        Identifier, dict[Identifier, Any]
    ] = {}  # Each objective checks its own settings.
    masking_head: Identifier | None = None
    pooler: Literal["tanh", "gelu"] | None = None
    heads: dict[Identifier, HeadLevel] = {}
    parts: dict[Identifier, Annotated[int, Meta(ge=2, le=64)]] = {}


class Config(Struct, kw_only=True):
    num_hidden_layers: SmallCount
    hidden_size: Width
    num_attention_heads: SmallCount
    intermediate_size: Width
    max_position_embeddings: Length
    initializer_range: Annotated[float, Meta(ge=0, le=100)] = 0.02
    is_decoder: bool = False
    ernie_jax: ExportMetadata | None = None


class BertConfig(Config, kw_only=True):
    """The config of BERT, and also of ERNIE, RoBERTa and ELECTRA."""

    hidden_act: Identifier = "gelu"
    hidden_dropout_prob: Fraction = 0.1
    layer_norm_eps: Fraction = 1e-12
    position_embedding_type: Identifier | None = None
    type_vocab_size: TableRows = 2
    pad_token_id: Annotated[int, Meta(ge=0, le=2**24)] | None = 1  # Read only for RoBERTa.
    embedding_size: Width = 128  # Read only for ELECTRA.
    use_task_id: bool = False
    task_type_vocab_size: TableRows = 0


class RopeParameters(Struct):
    rope_type: Identifier = "default"
    rope_theta: RotaryBase | None = None


class RopeByLayerType(Struct):
    full_attention: RopeParameters | None = None
    sliding_attention: RopeParameters | None = None


class ModernConfig(Config, kw_only=True):
    hidden_activation: Identifier = "gelu"
    classifier_activation: Identifier = "gelu"
    embedding_dropout: Fraction = 0.0
    norm_eps: Fraction = 1e-5
    attention_bias: bool = False
    norm_bias: bool = False
    mlp_bias: bool = False
    classifier_bias: bool = False
    decoder_bias: bool = True
    local_attention: Length = 128
    rope_scaling: dict[str, Any] | None = None
    # transformers 5 writes these keys.
    layer_types: list[Literal["full_attention", "sliding_attention"]] | None = None
    rope_parameters: RopeByLayerType | None = None
    # transformers 4 writes these.
    global_attn_every_n_layers: SmallCount = 3
    global_rope_theta: RotaryBase = 160_000.0
    local_rope_theta: RotaryBase | None = 10_000.0


class ShardIndex(Struct):
    weight_map: dict[str, FileName] = {}
