"""Finding the documents that repeat an earlier one, in bounded memory.

The index is dealt by hash into temporary files, 16 bytes a document, and each is sorted alone.
"""

from contextlib import ExitStack
from dataclasses import replace
from tempfile import TemporaryFile

import numpy as np

from ernie_jax.corpus.build.spool import Spool

_DOCUMENTS_A_FILE = 1 << 24


def without_repeats(spool: Spool) -> Spool:
    """The first copy of each document."""
    count = spool.documents // _DOCUMENTS_A_FILE + 1
    bits, found = np.zeros(spool.documents // 8 + 1, np.uint8), 0
    with ExitStack() as stack:
        piles, done = [stack.enter_context(TemporaryFile()) for _ in range(count)], 0
        for _, entries in spool:
            numbers = np.arange(done, done := done + len(entries), dtype=np.uint64)
            rows, pile_of = np.stack([entries["hash"], numbers], 1), entries["hash"] % count
            for number, pile in enumerate(piles):
                pile.write(rows[pile_of == number].tobytes())
        for pile in piles:
            pile.seek(0)
            hashes, numbers = np.frombuffer(pile.read(), np.uint64).reshape(-1, 2).T
            later = np.delete(numbers, np.unique(hashes, return_index=True)[1])
            np.bitwise_or.at(bits, later >> 3, (1 << (later & 7)).astype(np.uint8))
            found += len(later)
    return replace(spool, documents=spool.documents - found, dropped=bits)
