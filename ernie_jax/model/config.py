"""The encoder's configuration."""

from dataclasses import dataclass, replace

from ernie_jax.errors import UserError, require_among

# Named as transformers names them.
ACTIVATIONS = ("gelu_pytorch_tanh", "gelu", "relu")
BLOCKS = ("ernie", "modern")


@dataclass(frozen=True)
class EncoderConfig:
    """The encoder's architecture. The defaults are those of the paper's base model."""

    block: str = "ernie"
    layers: int = 12
    width: int = 768
    heads: int = 12
    feed_forward_ratio: float = 4
    # cuBLAS fuses the tanh form of GELU into the matrix product.
    activation: str = "gelu_pytorch_tanh"
    dropout: float = 0.1
    norm_epsilon: float = 1e-5
    init_scale: float = 0.02
    primed: bool = False  # Whether training from scratch starts from the weights of `priming`.
    # An imported ELECTRA may have narrower embeddings, and pool with "gelu".
    embedding_width: int | None = None
    pooler: str = "tanh"
    # For the modern block. Layers 0, `global_every`, ... attend to the whole example, and the
    # others to `window` positions on either side.
    window: int = 64
    global_every: int = 3
    rotary_base: float = 160_000.0
    local_rotary_base: float = 10_000.0
    attention_bias: bool = False
    # A run raises the next three to what its rows and tasks need. Its corpus sets `vocab_size`.
    positions: int = 512
    sentence_types: int = 4
    task_types: int = 16
    vocab_size: int = 30522

    def __post_init__(self) -> None:
        if min(self.layers, self.width, self.heads) < 1 or self.width % self.heads:
            raise UserError(
                f"EncoderConfig needs at least one layer, and a width ({self.width}) "
                f"that is a multiple of its heads ({self.heads})."
            )
        require_among("EncoderConfig.block", self.block, BLOCKS)
        require_among("EncoderConfig.activation", self.activation, ACTIVATIONS)
        if self.pooler not in ("tanh", "gelu") or self.table_width < 1:
            raise UserError("EncoderConfig.pooler is tanh or gelu, and embedding_width above 0.")
        if self.primed and self.table_width != self.width:
            raise UserError("With an embedding_width, set EncoderConfig.primed = False.")
        if self.is_modern and self.head_size % 2:
            raise UserError(f"Rotary positions need heads of an even size, not {self.head_size}.")
        if min(self.window, self.global_every, self.rotary_base, self.local_rotary_base) < 1:
            raise UserError("EncoderConfig's window, global_every and rotary bases are at least 1.")
        if not 0 <= self.dropout < 1:
            raise UserError("EncoderConfig.dropout must be at least 0 and below 1.")

    @property
    def is_modern(self) -> bool:
        return self.block == "modern"

    def window_of(self, layer: int) -> int | None:
        """Returns the layer's attention window, or None if it attends to the whole example."""
        return self.window if self.is_modern and layer % self.global_every else None

    @property
    def feed_forward(self) -> int:
        return round(self.feed_forward_ratio * self.width)

    @property
    def head_size(self) -> int:
        return self.width // self.heads

    @property
    def table_width(self) -> int:
        return self.width if self.embedding_width is None else self.embedding_width

    @property
    def generator(self) -> "EncoderConfig":
        """ELECTRA's generator: the same depth and embeddings, and 1/3 or 1/4 of the heads."""
        heads = max(1, self.heads // (4 if self.heads % 3 else 3))
        width, tables = heads * self.head_size, self.table_width
        ratio = self.feed_forward_ratio if self.is_modern else 4
        shape = replace(self, primed=False, feed_forward_ratio=ratio)
        return replace(shape, width=width, heads=heads, embedding_width=tables)

    @property
    def padded_vocab_size(self) -> int:
        """The vocabulary size, rounded up to the multiple of 128 that matrix units prefer."""
        return -(-self.vocab_size // 128) * 128

    @property
    def layer_weights(self) -> int:
        """The number of weights in one layer's matrices."""
        return self.width * (4 * self.width + (2 + self.is_modern) * self.feed_forward)

    def training_flops(self, tokens: float, attended: float, read: float) -> float:
        """Returns the layers' forward and backward FLOPs, counting only necessary work.

        `attended` counts token pairs that share an example; `read` counts the states heads read.
        """
        windows = map(self.window_of, range(self.layers))
        pairs = sum(min(attended, (2 * w + 1) * tokens) if w else attended for w in windows)
        # After its attention, the last layer computes only the positions that the heads read.
        skipped = (self.layer_weights - 3 * self.width**2) * (tokens - read)
        layers = self.layers * self.layer_weights * tokens - skipped + 2 * self.width * pairs
        return 6 * layers

    def output_flops(self, predicted: float) -> float:
        """Returns the training FLOPs of a masked-LM head that predicts `predicted` tokens."""
        return 6 * self.table_width * (self.width + self.vocab_size) * predicted
