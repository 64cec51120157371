"""Registering our tasks as seqio tasks, and a schedule's stages as seqio mixtures."""

import itertools
import secrets
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ernie_jax.io.tensorflow_setup import tf

# isort: split
import seqio

from ernie_jax.corpus.store import TRAIN, Corpus
from ernie_jax.corpus.store.vocabulary import Vocabulary
from ernie_jax.data.objective import Task
from ernie_jax.data.schema import UNSCORED
from ernie_jax.data.stream import Stream
from ernie_jax.tasks import catalog

_ROWS_PER_BLOCK = 64
_DEFAULT_LENGTH = 512


def register(
    corpus: Corpus | str | Path,
    tasks: Sequence[Task | str] | None = None,
    prefix: str = "ernie",
    objectives: Iterable[str] = (),
) -> list[str]:
    """Adds tasks on `corpus` to `seqio.TaskRegistry` and returns their names.

    By default, each of the seven objectives that the corpus can train is a task. A task replaces
    an earlier one of the same name. `objectives` adds features, to mix with other tasks.
    """
    corpus = Corpus.of(corpus)
    if tasks is None:
        tasks = [
            cls.name for cls in catalog.PAPER_OBJECTIVES if not cls().missing(corpus.counts[TRAIN])
        ]
    resolved = [catalog.task_named(task) if isinstance(task, str) else task for task in tasks]
    # Tasks in a mixture need the same features, so each has every objective's.
    names = sorted(
        {objective.name for task in resolved for objective in task.objectives} | set(objectives)
    )
    tokens, labels = _Tokenizer(corpus.vocabulary), seqio.PassThroughVocabulary(1 << 30)
    features = {
        name: seqio.Feature(tokens if name == "inputs" else labels, add_eos=False)
        for name in ("inputs", "sentence_ids", *names)
    }
    for task in resolved:
        if not task.can_use(corpus):
            task.require(corpus)
        name = seqio_name(prefix, task.name)
        seqio.TaskRegistry.remove(name)
        seqio.TaskRegistry.add_provider(name, CorpusTask(name, task, corpus, features))
    return [seqio_name(prefix, task.name) for task in resolved]


def register_stages(
    stages: Sequence[Mapping[str, int]], members: Mapping[str, Mapping[str, float]]
) -> None:
    """Adds a mixture for each stage. `members` maps each task to its seqio tasks' weights.

    A user's plain task has different features from ours, so no mixture can hold both.
    """
    for number, steps in enumerate(stages, 1):
        rates = [
            (name, count * weight / sum(members[task].values()))
            for task, count in steps.items()
            for name, weight in members[task].items()
        ]
        seqio.MixtureRegistry.remove(name := f"ernie.stage_{number}")
        if rates:
            seqio.MixtureRegistry.add(name, rates)


def vocabulary(corpus: Corpus | str | Path) -> seqio.Vocabulary:
    """Returns a corpus's tokenizer as a seqio vocabulary, for the `inputs` of your own task."""
    return _Tokenizer(Corpus.of(corpus).vocabulary)


def seqio_name(prefix: str, task: str) -> str:
    return f"{prefix}.{task.replace('+', '.')}"  # seqio allows no "+".


def stream_of(name: str, row_length: int, seed: int, split: str) -> Stream:
    task: CorpusTask = seqio.TaskRegistry.get(name)
    return task.stream(row_length, seed, split)


class CorpusTask(seqio.Task):
    """A task that yields single examples to seqio, and the same ones packed to the trainer.

    Each objective is a feature with one label per token or per example; -1 means unscored.
    """

    def __init__(
        self, name: str, task: Task, corpus: Corpus, features: Mapping[str, seqio.Feature]
    ) -> None:
        self.task, self.corpus = task, corpus

        def examples(split: str, shuffle_files: bool, seed: int | None = None) -> tf.data.Dataset:
            return self.get_dataset(split=split, shuffle=shuffle_files, seed=seed)

        splits = [
            split
            for split, shards in corpus.shards.items()
            if any(task.source.tokens(info.counts) for info in shards)
        ]
        super().__init__(name, seqio.FunctionDataSource(examples, splits), features)

    def stream(self, row_length: int, seed: int, split: str = TRAIN) -> Stream:
        return Stream(self.task, self.corpus, row_length, seed, split)

    def get_dataset(
        self,
        sequence_length: Mapping[str, int] | None = None,
        split: str = TRAIN,
        use_cached: bool = False,
        shuffle: bool = True,
        shuffle_buffer_size: int | None = None,
        seed: int | None = None,
        shard_info: seqio.ShardInfo | None = None,
        num_epochs: int | None = 1,
        trim_output_features: bool = True,
        try_in_mem_cache: bool = True,
    ) -> tf.data.Dataset:
        """Examples are built to fit `sequence_length["inputs"]`, so seqio trims none."""
        if split not in self.splits:
            raise ValueError(f"{self.name} has the splits {list(self.splits)}, not {split!r}.")
        if seed is None:
            seed = secrets.randbits(32) if shuffle else 0
        length = (sequence_length or {}).get("inputs", _DEFAULT_LENGTH)
        shard = shard_info or seqio.ShardInfo(0, 1)

        def blocks() -> Iterator[dict[str, Any]]:
            return self._blocks(self.stream(length, seed, str(split)), shard, num_epochs)

        def unbatch(block: dict[str, Any]) -> tf.data.Dataset:
            ragged = {name: tf.RaggedTensor.from_row_lengths(*pair) for name, pair in block.items()}
            return tf.data.Dataset.from_tensor_slices(ragged)

        pair = tf.TensorSpec([None], tf.int32), tf.TensorSpec([None], tf.int64)
        signature = dict.fromkeys(self.output_features, pair)
        dataset = tf.data.Dataset.from_generator(blocks, output_signature=signature)
        # The identity turns each ragged slice's type into a plain tensor's.
        return dataset.flat_map(unbatch).map(lambda example: example)

    def _blocks(
        self, stream: Stream, shard: seqio.ShardInfo, epochs: int | None
    ) -> Iterator[dict[str, Any]]:
        """Yields features as (values, lengths) for many examples; one by one would be slow."""
        indices: Iterator[int] = itertools.count(shard.index, shard.num_shards)
        if epochs is not None:
            indices = iter(range(shard.index, epochs * stream.rows_per_pass, shard.num_shards))
        while rows := list(itertools.islice(indices, _ROWS_PER_BLOCK)):
            block, labels = stream.rows(np.array(rows))
            real, used = block.segments > 0, block.ends > block.starts
            lengths = (block.ends - block.starts)[used].astype(np.int64)
            ones = np.ones_like(lengths)
            features = dict.fromkeys(
                self.output_features, (np.full_like(ones, UNSCORED, "i4"), ones)
            )
            by_token = {"inputs": block.tokens, "sentence_ids": block.sentence_ids}
            for name, values in (by_token | labels).items():
                per_token = values.shape == real.shape
                features[name] = (values[real], lengths) if per_token else (values[used], ones)
            yield features


class _Tokenizer(seqio.Vocabulary):
    def __init__(self, vocabulary: Vocabulary) -> None:
        super().__init__()
        self._vocabulary = vocabulary

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Tokenizer) and other._vocabulary.encodes_as(self._vocabulary)

    @property
    def pad_id(self) -> int:
        return self._vocabulary.special["pad"]

    @property
    def unk_id(self) -> int:
        return self._vocabulary.special["unk"]

    @property
    def eos_id(self) -> None:
        return None  # [SEP] also separates parts, where decoding must not stop.

    @property
    def bos_id(self) -> None:
        return None

    @property
    def _base_vocab_size(self) -> int:
        return len(self._vocabulary.pieces)

    def _encode(self, s: str) -> Sequence[int]:
        return self._vocabulary.encode(s)

    def _decode(self, ids: Sequence[int]) -> str:
        return str(self._vocabulary.tokenizer.decode(list(ids), skip_special_tokens=False))

    def _encode_tf(self, s: tf.Tensor) -> tf.Tensor:
        ids = tf.numpy_function(lambda s: np.array(self._encode(s.decode()), "i4"), [s], tf.int32)
        return tf.ensure_shape(ids, [None])

    def _decode_tf(self, ids: tf.Tensor) -> tf.Tensor:
        return tf.ensure_shape(tf.numpy_function(self._decode, [ids], tf.string), [])
