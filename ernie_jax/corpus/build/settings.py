"""The settings for splitting and sharding a corpus, and for mining its phrases."""

from dataclasses import dataclass

from ernie_jax.errors import UserError


@dataclass(frozen=True)
class CorpusSettings:
    """Sizes are in bytes of clean text."""

    shard_bytes: int = 8 << 20
    sample_bytes: int = 16 << 20
    held_out_share: float = 0.05
    held_out_bytes: int = 2 << 20
    phrase_count: int = 5
    phrase_threshold: float = 0.5

    def __post_init__(self) -> None:
        if min(self.shard_bytes, self.sample_bytes, self.held_out_bytes, self.phrase_count) < 1:
            raise UserError("The sizes and counts in CorpusSettings must be at least 1.")
        if not 0 <= self.held_out_share <= 0.5:
            raise UserError("CorpusSettings.held_out_share must be from 0 to 0.5.")
