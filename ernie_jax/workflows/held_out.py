"""The fixed examples on which a run's heads are scored, and the guesses to set beside them."""

import numpy as np

from ernie_jax.corpus.store import TRAIN, VALIDATION
from ernie_jax.data.batching import to_batch
from ernie_jax.train.evaluation import HeldOut
from ernie_jax.train.guessing import Guesser
from ernie_jax.workflows.curriculum import Curriculum

# A row has few sentence-level targets, so a run's last step scores so many times more of them.
MORE_AT_THE_END = 6
_SAMPLE_TOKENS = 2**19  # Of training text, for a guesser to count.


def held_out_sets(curriculum: Curriculum, microbatches: int, more: int = 1) -> list[HeldOut]:
    """Each head is judged on the task that introduced it."""
    run, heads, sets = curriculum.run, curriculum.heads, []
    size, rows = run.batch_size // microbatches, np.arange(max(1, _SAMPLE_TOKENS // run.seq_len))
    waiting = {head.name: head for head in heads}
    # These examples do not follow the seed, so that runs compare.
    train, held_out = (curriculum.open(split, run.seq_len, 0) for split in (TRAIN, VALIDATION))
    for id, (name, mixture) in enumerate(held_out.items()):
        own = [waiting.pop(part) for part in name.split("+") if part in waiting]
        counts = [run.eval_batches]
        if more > 1 and any(head.level == "sentence" for head in own):
            counts.append(more * run.eval_batches)
        usual, *last = (
            [to_batch(b, heads, id, np.arange(size)) for b in mixture.once(size, n, microbatches)]
            for n in (counts if own else [0])
        )
        if usual:
            parts = train[name].batch(0, len(rows), rows)
            sample = [to_batch(part, own, id, places) for part, places in parts]
            guessers = {head: Guesser(head, sample) for head in own}
            sets.append(HeldOut(usual, last[0] if last else usual, guessers))
    return sets
