"""Training on a user's own `seqio.Task` as one of a run's tasks."""

import itertools
import math
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from ernie_jax.io.tensorflow_setup import tf

# isort: split
import seqio

from ernie_jax.corpus.hashing import Indices, key_of
from ernie_jax.corpus.store import TRAIN, Corpus
from ernie_jax.corpus.store.vocabulary import Vocabulary
from ernie_jax.data import packing
from ernie_jax.data.block import Block
from ernie_jax.data.objective import Objective
from ernie_jax.data.schema import UNSCORED, Head, Level, example_slots
from ernie_jax.data.stream import Rows
from ernie_jax.errors import UserError
from ernie_jax.tasks import registry

_PROBE = "The same Tokenizer, 1999? 北京"
_SAMPLE_SIZE, _PACKING_BUFFER = 64, 1024
_MAX_MASKED_SHARE = 0.5
_HELD_OUT_BUFFER = 20_000
_MAX_SENTENCE_IDS = 4
Example = Mapping[str, np.ndarray]


@dataclass(frozen=True, kw_only=True)
class PlainObjective(Objective):
    """Predicting a seqio task's `targets` from its `inputs`."""

    task: str
    name: str  # type: ignore[misc]
    level: Level  # type: ignore[misc]
    count: int

    def unmet_requirement(self) -> str | None:
        return None if self.name.isidentifier() else "a task name of letters, digits, dots and _"

    def classes(self, corpus: Corpus) -> Sequence[str]:
        return (
            corpus.vocabulary.pieces
            if self.level == "vocabulary"
            else [*map(str, range(self.count))]
        )

    def head(self, corpus: Corpus) -> Head:
        return replace(
            super().head(corpus), share=_MAX_MASKED_SHARE if self.level == "vocabulary" else 1
        )


def objectives(
    names: Iterable[str], vocabulary: Vocabulary, length: int
) -> dict[str, PlainObjective]:
    """Returns an objective for each of `names` that is a user's seqio task, by head name."""
    wanted = set(map(_head_name, names))
    tasks = (seqio.TaskRegistry.get(name) for name in registered() if _head_name(name) in wanted)
    return {_head_name(task.name): _objective(task, vocabulary, length) for task in tasks}


def _head_name(name: str) -> str:
    """Replaces dots, which separate the parts of a parameter's name."""
    return name.replace(".", "_")


def registered() -> list[str]:
    names = seqio.TaskRegistry.names()
    return [n for n in names if not isinstance(seqio.TaskRegistry.get(n), registry.CorpusTask)]


def mixture_rates(name: str, corpora: Iterable[Corpus]) -> dict[str, float] | None:
    """Returns the task rates of a user's seqio mixture, or None if there is no such mixture."""
    if name not in seqio.MixtureRegistry.names():
        return None
    mixture, rates = seqio.MixtureRegistry.get(name), Counter[str]()
    for task in mixture.tasks:
        is_ours = isinstance(task, registry.CorpusTask)
        if is_ours and task.corpus.fingerprint not in {corpus.fingerprint for corpus in corpora}:
            raise UserError(
                f"The mixture {name} reads {task.corpus.folder}; give pretrain that too."
            )
        with _as_user_error(task):
            rates[task.task.name if is_ours else task.name] += mixture.get_rate(task)
    if not +rates:
        raise UserError(f"The mixture {name} has no task with a rate above 0.")
    return dict(+rates)


def _objective(task: seqio.Task, vocabulary: Vocabulary, length: int) -> PlainObjective:
    features, where = task.output_features, f"The seqio task {task.name}"
    if not {"inputs", "targets"} <= features.keys() or TRAIN not in task.splits:
        raise UserError(f"{where} needs the features inputs and targets, and a train split.")
    input_vocab, target_vocab = features["inputs"].vocabulary, features["targets"].vocabulary
    is_ids = isinstance(input_vocab, seqio.PassThroughVocabulary)
    if not is_ids and list(input_vocab.encode(_PROBE)) != vocabulary.encode(_PROBE):
        raise UserError(f"{where} has another tokenizer than the corpus. Use registry.vocabulary.")
    with _as_user_error(task):
        sample = list(_examples(task, length, TRAIN, 0, 1).take(_SAMPLE_SIZE).as_numpy_iterator())
    if not sample:
        raise UserError(f"{where} has no examples.")
    level: Level = "sentence" if all(e["targets"].size == 1 for e in sample) else "token"
    if level == "token" and target_vocab.vocab_size == len(vocabulary.pieces):
        level = "vocabulary"
    return PlainObjective(
        task=task.name, name=_head_name(task.name), level=level, count=target_vocab.vocab_size
    )


@contextmanager
def _as_user_error(task: seqio.Task) -> Iterator[None]:
    try:
        yield
    except (tf.errors.OpError, ValueError, TypeError) as error:
        reason = " ".join(str(error).split())[-300:]
        raise UserError(f"The seqio task {task.name} failed: {reason}") from None


def _examples(task: seqio.Task, length: int, split: str, seed: int, epochs: int | None) -> Any:
    # seqio's own trimming could cut the last [SEP] off.
    lengths, shuffle = dict.fromkeys(task.output_features, length), epochs is None
    return task.get_dataset(
        lengths, split, shuffle=shuffle, seed=seed, num_epochs=epochs, trim_output_features=False
    )


class FeatureConverter(seqio.FeatureConverter):
    """Wraps an example in `[CLS]` and `[SEP]`, and truncates it to the length of a row."""

    TASK_FEATURES = dict.fromkeys(
        ("inputs", "targets"), seqio.FeatureConverter.FeatureSpec(tf.int32)
    )
    MODEL_FEATURES = TASK_FEATURES | {"sentence_ids": TASK_FEATURES["inputs"]}

    def __init__(self, vocabulary: Vocabulary, level: Level) -> None:
        super().__init__(pack=False, apply_length_check=False)
        self._special, self._level = vocabulary.special, level

    def get_model_feature_lengths(self, task_feature_lengths: Mapping[str, int]) -> dict[str, int]:
        return dict.fromkeys(self.MODEL_FEATURES, task_feature_lengths["inputs"])

    def _convert_features(self, ds: Any, task_feature_lengths: Mapping[str, int]) -> Any:
        cls, sep = self._special["cls"], self._special["sep"]

        def convert(example: dict[str, Any]) -> dict[str, Any]:
            inputs, targets = example["inputs"], example["targets"]
            start = tf.reduce_sum(tf.cast(inputs[:1] == cls, tf.int32))
            end = tf.size(inputs) - tf.reduce_sum(tf.cast(inputs[-1:] == sep, tf.int32))
            end = tf.minimum(end, start + task_feature_lengths["inputs"] - 2)
            tokens = tf.concat([[cls], inputs[start:end], [sep]], 0)
            parts = tf.cumsum(tf.cast(tokens == sep, tf.int32), exclusive=True)
            if self._level != "sentence":
                tf.debugging.assert_equal(tf.size(inputs), tf.size(targets), "a target a token")
                if self._level == "vocabulary":
                    # If no target is UNSCORED, score the positions where input and target differ.
                    kept = (inputs == targets) & tf.reduce_all(targets != UNSCORED)
                    targets = tf.where(kept, UNSCORED, targets)
                targets = tf.concat([[UNSCORED], targets[start:end], [UNSCORED]], 0)
            sentence_ids = tf.minimum(parts, _MAX_SENTENCE_IDS - 1)
            return {"inputs": tokens, "sentence_ids": sentence_ids, "targets": targets}

        return ds.map(convert)


class PlainStream:
    """A plain seqio task's rows. seqio cannot seek, so a resumed run rereads up to its position."""

    rows_per_pass = 0

    def __init__(
        self, objective: PlainObjective, corpus: Corpus, length: int, seed: int, split: str
    ) -> None:
        self._task, self._head = seqio.TaskRegistry.get(objective.task), objective.head(corpus)
        self._vocabulary = corpus.vocabulary
        self._length = length
        self._seed = seed
        self._split = split
        self._packed: Iterator[list[Example]] = iter(())
        self._next = sys.maxsize

    def batch(self, first: int, size: int, rows: Indices) -> Rows:
        if first < self._next:
            self._packed, self._next = self._pack(key_of(self._seed) % 2**31, None), 0
        packed = list(itertools.islice(self._packed, first - self._next, first - self._next + size))
        self._next = first + size
        return self._rows([packed[row] for row in rows], len(rows))

    def one_pass(self, batch_size: int) -> Iterator[Rows]:
        packed = self._pack(0, 1) if self._split in self._task.splits else iter(())
        while rows := list(itertools.islice(packed, batch_size)):
            yield self._rows(rows, batch_size)

    def _pack(self, seed: int, epochs: int | None) -> Iterator[list[Example]]:
        length, head = self._length, self._head
        with _as_user_error(self._task):
            dataset = _examples(self._task, length, self._split, seed, epochs)
            if epochs:
                # Only the start of a held-out pass is scored, and a file may be sorted by label.
                dataset = dataset.shuffle(_HELD_OUT_BUFFER, seed)
            convert = FeatureConverter(self._vocabulary, cast(Level, head.level))
            examples = convert(dataset, {"inputs": length, "targets": length}).as_numpy_iterator()
            while buffer := list(itertools.islice(examples, _PACKING_BUFFER)):
                rows = packing.best_fit(list(map(self._size, buffer)), range(len(buffer)), length)
                yield from ([buffer[number] for number in row] for row in rows)

    def _size(self, example: Example) -> int:
        """Validates an example, and returns its size for packing: by tokens, slots or labels."""
        ids = example["inputs"]
        if ids.min() < 0 or ids.max() >= len(self._vocabulary.pieces):
            raise ValueError("its inputs have ids that the corpus's vocabulary lacks.")
        if self._head.level == "sentence" and example["targets"].size != 1:
            raise ValueError("some examples have one target, and others do not.")
        labels, room = int((example["targets"] != UNSCORED).sum()), self._head.slots(self._length)
        if labels > room:
            raise ValueError("it hides more than half of a row.")
        share = max(labels / room, 1 / example_slots(self._length))
        return max(len(ids), math.ceil(share * self._length))

    def _rows(self, rows: Sequence[Sequence[Example]], count: int) -> Rows:
        shape = packing.Shape(count, self._length, example_slots(self._length))
        layout = packing.RowLayout([[len(e["inputs"]) for e in row] for row in rows], shape)
        tokens, sentence_ids, targets = (
            np.concatenate([example[name] for row in rows for example in row])
            for name in ("inputs", "sentence_ids", "targets")
        )
        block = replace(
            Block.empty(self._vocabulary, count, self._length),
            tokens=layout.by_token(tokens, self._vocabulary.special["pad"]),
            sentence_ids=layout.by_token(sentence_ids),
            positions=layout.positions,
            segments=layout.segments,
            starts=layout.by_example(layout.starts),
            ends=layout.by_example(layout.starts + layout.lengths),
        )
        scatter = layout.by_example if self._head.level == "sentence" else layout.by_token
        return Rows(block, {self._head.name: scatter(targets, UNSCORED)})
