"""What we read of a model's `config.json`. Anyone may have written it, so every field is bounded.

The defaults are transformers'.
"""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from ernie_jax.data.schema import HeadLevel
from ernie_jax.io.stored import FileName

Few = Annotated[int, Meta(ge=1, le=1024)]
Rows = Annotated[int, Meta(ge=0, le=1024)]
Width = Annotated[int, Meta(ge=1, le=2**17)]
Length = Annotated[int, Meta(ge=2, le=2**24)]
Share = Annotated[float, Meta(ge=0, lt=1)]
Base = Annotated[float, Meta(ge=1, le=1e12)]
Word = Annotated[str, Meta(pattern=r"\A[\w-]+\Z", max_length=200)]
TaskName = Annotated[str, Meta(pattern=r"\A[\w+]*\Z", max_length=2000)]


class Versioned(Struct):
    version: Annotated[int, Meta(ge=1)] | None = None


class Family(Struct):
    """What says how to read the rest."""

    model_type: Word = "bert"  # The oldest folders do not say.
    ernie_jax: Versioned | None = None


class Own(Versioned):
    """What our exports add."""

    tasks: Annotated[list[TaskName], Meta(max_length=1024)] = []
    objectives: dict[Word, dict[Word, Any]] = {}  # Each objective checks its own settings.
    masking_head: Word | None = None
    pooler: Literal["tanh", "gelu"] | None = None
    heads: dict[Word, HeadLevel] = {}
    parts: dict[Word, Annotated[int, Meta(ge=2, le=64)]] = {}


class Config(Struct, kw_only=True):
    num_hidden_layers: Few
    hidden_size: Width
    num_attention_heads: Few
    intermediate_size: Width
    max_position_embeddings: Length
    initializer_range: Annotated[float, Meta(ge=0, le=100)] = 0.02
    is_decoder: bool = False
    ernie_jax: Own | None = None


class BertConfig(Config, kw_only=True):
    """Also ERNIE's, RoBERTa's and ELECTRA's."""

    hidden_act: Word = "gelu"
    hidden_dropout_prob: Share = 0.1
    layer_norm_eps: Share = 1e-12
    position_embedding_type: Word | None = None
    type_vocab_size: Rows = 2
    pad_token_id: Annotated[int, Meta(ge=0, le=2**24)] | None = 1  # Read only for RoBERTa.
    embedding_size: Width = 128  # Read only for ELECTRA.
    use_task_id: bool = False
    task_type_vocab_size: Rows = 0


class Rotary(Struct):
    rope_type: Word = "default"
    rope_theta: Base | None = None


class Rotaries(Struct):
    full_attention: Rotary | None = None
    sliding_attention: Rotary | None = None


class ModernConfig(Config, kw_only=True):
    hidden_activation: Word = "gelu"
    classifier_activation: Word = "gelu"
    embedding_dropout: Share = 0.0
    norm_eps: Share = 1e-5
    attention_bias: bool = False
    norm_bias: bool = False
    mlp_bias: bool = False
    classifier_bias: bool = False
    decoder_bias: bool = True
    local_attention: Length = 128
    rope_scaling: dict[str, Any] | None = None
    # As transformers 5 writes them.
    layer_types: list[Literal["full_attention", "sliding_attention"]] | None = None
    rope_parameters: Rotaries | None = None
    # As transformers 4 does.
    global_attn_every_n_layers: Few = 3
    global_rope_theta: Base = 160_000.0
    local_rope_theta: Base | None = 10_000.0


class ShardIndex(Struct):
    weight_map: dict[str, FileName] = {}
