"""Deterministic weighted round-robin."""

from collections.abc import Mapping
from typing import TypeVar

Key = TypeVar("Key")


def interleave(shares: Mapping[Key, int], taken: int) -> dict[Key, int]:
    """Returns how many of the first `taken` turns go to each key, with turns spread evenly.

    The first key's turns follow Bresenham's line algorithm; the other keys share what is left.
    """
    turns, total = {}, sum(shares.values())
    for key, share in shares.items():
        turns[key] = (taken * share + total // 2) // total
        taken, total = taken - turns[key], total - share
    return turns
