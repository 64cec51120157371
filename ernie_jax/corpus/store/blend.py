"""The corpora of a run, with their weights."""

import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ernie_jax.corpus.shard import Shard
from ernie_jax.corpus.store import MANIFEST, TRAIN, Corpus
from ernie_jax.errors import UserError
from ernie_jax.io import files

Named = str | Path | Corpus
# One corpus or several, each optionally written "CORPUS:WEIGHT", or a mapping to weights.
Corpora = Named | Sequence[Named] | Mapping[Any, float]
Blend = dict[Corpus, float]

_SAMPLED_SHARDS = 4


def blend_of(corpora: Corpora) -> Blend:
    """Opens the corpora, and returns them with weights normalized to sum to 1."""
    if isinstance(corpora, Mapping):
        pairs = list(corpora.items())
    else:
        pairs = [_split(name) for name in ([corpora] if isinstance(corpora, Named) else corpora)]
    if not pairs:
        raise UserError("Give at least one corpus.")
    blend: Blend = {}
    for name, weight in pairs:
        corpus = Corpus.of(name)
        if not 0 < weight < math.inf:
            raise UserError(f"The weight of {corpus.folder} must be above 0; got {weight}.")
        for other in blend:
            if corpus.fingerprint == other.fingerprint:
                raise UserError(f"{other.folder} and {corpus.folder} are the same; give it once.")
            if not corpus.vocabulary.encodes_as(other.vocabulary):
                raise UserError(
                    f"{corpus.folder} was made with another tokenizer than {other.folder}. "
                    f"Prepare it again with --tokenizer {other.folder}."
                )
        blend[corpus] = weight
    return {corpus: weight / sum(blend.values()) for corpus, weight in blend.items()}


def _split(name: Named) -> tuple[Named, float]:
    match = isinstance(name, str) and re.fullmatch(r"(.+):(-?(?:\d+\.?\d*|\.\d+)(?:e-?\d+)?)", name)
    # A folder's real name may also end in a colon and a number.
    if match and not (files.path_of(match[0]) / MANIFEST).exists():
        return match[1], float(match[2])
    return name, 1.0


def tokens_per_pass(blend: Blend) -> float:
    """Returns the number of tokens in one pass, which ends when the first corpus runs out."""
    return min(corpus.counts[TRAIN]["tokens"] / share for corpus, share in blend.items())


def sample_text(blend: Blend, tokens: int) -> np.ndarray:
    """Returns at most `tokens` token ids of running text, from a few shards of each corpus."""
    samples = []
    for corpus, share in blend.items():
        shards = _sample_shards(corpus)
        for shard in shards:
            samples.append(shard.tokens[: shard.sentences[-1]][: int(share * tokens / len(shards))])
    return np.concatenate(samples)


def token_counts(blend: Blend) -> np.ndarray:
    """Estimates each token's frequency per million, from a few shards of each corpus."""
    total = np.zeros(len(next(iter(blend)).vocabulary.pieces))
    for corpus, share in blend.items():
        counts = np.sum(
            [np.bincount(s.tokens, minlength=len(total)) for s in _sample_shards(corpus)], 0
        )
        total += 1e6 * share * counts / counts.sum()
    return total


def _sample_shards(corpus: Corpus) -> list[Shard]:
    shards = corpus.shards[TRAIN]
    return [info.open() for info in shards[:: -(-len(shards) // _SAMPLED_SHARDS)]]
