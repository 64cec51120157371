"""Finding the documents that repeat an earlier one, in bounded memory.

The index is partitioned by hash into temporary files (16 bytes per document), each sorted alone.
"""

from contextlib import ExitStack
from dataclasses import replace
from tempfile import TemporaryFile

import numpy as np

from ernie_jax.corpus.build.spool import Spool

_DOCUMENTS_A_FILE = 1 << 24


def without_repeats(spool: Spool) -> Spool:
    """Returns the spool with only the first copy of each document."""
    count = spool.documents // _DOCUMENTS_A_FILE + 1
    bits, repeats = np.zeros(spool.documents // 8 + 1, np.uint8), 0
    with ExitStack() as stack:
        partitions, done = [stack.enter_context(TemporaryFile()) for _ in range(count)], 0
        for _, entries in spool:
            numbers = np.arange(done, done := done + len(entries), dtype=np.uint64)
            rows, owners = np.stack([entries["hash"], numbers], 1), entries["hash"] % count
            for number, partition in enumerate(partitions):
                partition.write(rows[owners == number].tobytes())
        for partition in partitions:
            partition.seek(0)
            hashes, numbers = np.frombuffer(partition.read(), np.uint64).reshape(-1, 2).T
            later_copies = np.delete(numbers, np.unique(hashes, return_index=True)[1])
            np.bitwise_or.at(bits, later_copies >> 3, (1 << (later_copies & 7)).astype(np.uint8))
            repeats += len(later_copies)
    return replace(spool, documents=spool.documents - repeats, dropped=bits)
