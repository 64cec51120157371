"""A model that stays on its devices, compiled, from call to call."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, cached_property, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from tokenizers import Tokenizer

from ernie_jax.adapt.batching import HEAD
from ernie_jax.adapt.forward import POOLINGS
from ernie_jax.adapt.inference import Inference
from ernie_jax.adapt.kinds import cells
from ernie_jax.adapt.kinds.kind import Kind, Prediction, Predictor
from ernie_jax.adapt.setup import Setup
from ernie_jax.adapt.sources import Source, as_list, rows_of
from ernie_jax.adapt.table import Fields, Row
from ernie_jax.adapt.windows import Window, count_truncated
from ernie_jax.data.schema import Batch
from ernie_jax.errors import require, require_among
from ernie_jax.model.encoder import Encoder
from ernie_jax.model.kernels.backend import Backend
from ernie_jax.model.model import Model

_MASK = "[MASK]"


class LoadedModel:
    """What `ernie_jax.load` returns. Each method gives one result for each text, in order.

    `texts` is a list of strings, or a table; one string is a list of one. The first call with a
    new shape of batch compiles, and later ones do not.
    """

    def __init__(self, setup: Setup, kind: Kind | None, note: Callable[[str], None]) -> None:
        self._setup, self._kind, self._note, model = setup, kind, note, setup.model
        masking = [head for head in model.heads if head.name == model.masking_head]
        self._engine, self._weights = (
            setup.load([kind.head], kind.model) if kind else setup.load(masking)
        )
        self._inference = cache(lambda compute: Inference(compute, False, self._engine))
        self._top_tokens = cache(lambda count: partial(_top_tokens, masking[0].name, count))

    @property
    def encoder(self) -> Encoder:
        """The encoder as a Flax NNX module. Changing it does not change this model."""
        return self._engine.model_def.bind(jax.tree.map(jnp.copy, self._weights)).encoder

    @cached_property
    def tokenizer(self) -> Tokenizer:
        """The model's `tokenizers.Tokenizer`, which encodes as transformers' does."""
        return Tokenizer.from_str(self._setup.model.vocabulary.definition)

    def predict(
        self,
        texts: Source,
        *,
        text_field: str | Sequence[str] = (),
        keep: str | Sequence[str] = (),
        all_scores: bool = False,
    ) -> list[Prediction]:
        """Returns a tuned model's answer for each text, or pair of texts, as a dictionary."""
        chunks = self.predict_chunks(_listed(texts), text_field, as_list(keep), "utf-8", all_scores)
        return [prediction for chunk in chunks for prediction in chunk]

    def embed(
        self, texts: Source, *, pooling: str = "mean", text_field: str | Sequence[str] = ()
    ) -> np.ndarray:
        """Returns the last layer's states, pooled by "mean" or "cls", as float32 rows."""
        chunks = rows_of(_listed(texts), Fields("texts", ["text"]), text_field, "utf-8")
        return np.concatenate(list(self.embed_chunks(chunks, pooling)))

    def fill_mask(self, texts: Source, *, top_k: int = 5) -> list[list[Prediction]]:
        """Returns the likeliest tokens for the one `[MASK]` in each text.

        Each has its id as `token`, its text as `token_str`, and its probability as `score`.
        """
        model = self._setup.model
        require(bool(model.masking_head and not self._kind), f"{model.name} has no masked-LM head.")
        most = model.encoder.vocab_size
        require(
            isinstance(top_k, int) and 1 <= top_k <= most,
            f"top_k is from 1 to {most:,}; got {top_k}.",
        )
        chunks = rows_of(_listed(texts), Fields("texts", ["text"]), (), "utf-8")
        windows = [self._masked(row) for rows in chunks for row in rows]
        found = self._inference(self._top_tokens(top_k))(self._weights, windows)
        return [
            [
                {"token": id, "token_str": self._tokenizer.decode([id], False), "score": score}
                for id, score in zip(row[top_k:].astype(int).tolist(), row.tolist(), strict=False)
            ]
            for row in found
        ]

    def predict_chunks(
        self,
        source: Source,
        text_field: str | Sequence[str],
        keep: Sequence[str],
        encoding: str,
        all_scores: bool,
    ) -> Iterator[list[Prediction]]:
        """As `predict`, some thousands of rows at a time. Here a string names a file."""
        model, kind, tokenizer = (
            self._setup.model.require_tuned(),
            self._kind,
            self._setup.tokenizer,
        )
        assert kind
        parts = rows_of(
            source, Fields(kind.layout, model.tuning["texts"]), text_field, encoding, keep
        )
        names = [name for name in kind.prediction_keys if all_scores or name != "scores"]
        done = empty = truncated = 0
        for rows in parts:
            examples = [kind.read(row, labelled=False) for row in rows]
            filled = {at: example for at, example in enumerate(examples) if any(example.texts)}
            answers: dict[int, Prediction] = {}
            if some := list(filled.values()):
                windows = kind.windows(some, tokenizer)
                truncated += count_truncated(windows)
                answers = dict(
                    zip(filled, self._predictor(self._weights, some, windows), strict=True)
                )
            yield [
                _result(done + at + 1, row, {name: answers.get(at, {}).get(name) for name in names})
                for at, row in enumerate(rows)
            ]
            done, empty = done + len(rows), empty + len(rows) - len(filled)
        if empty:
            self._note(f"{empty:,} row(s) have no text, and their results are null.")
        if truncated:
            length = self._setup.run.seq_len
            self._note(f"{truncated:,} row(s) were truncated to fit SEQ_LEN = {length}.")

    def embed_chunks(self, chunks: Iterable[list[Row]], pooling: str) -> Iterator[np.ndarray]:
        """As `embed`, for rows that come a chunk at a time."""
        require_among("--pooling", pooling, POOLINGS)
        run, empty, truncated = self._setup.run, 0, 0
        for rows in chunks:
            texts = [cells.text(row.texts[0], row.where) for row in rows]
            vectors = np.zeros((len(rows), run.encoder.width), np.float32)
            if filled := [at for at, text in enumerate(texts) if text]:
                windows = self._setup.tokenizer.truncate([[texts[at]] for at in filled])
                vectors[filled] = self._inference(POOLINGS[pooling])(self._weights, windows)
                truncated += count_truncated(windows)
            empty += len(rows) - len(filled)
            yield vectors
        if empty:
            self._note(f"{empty:,} row(s) have no text, and their vectors are zero.")
        if truncated:
            self._note(f"{truncated:,} text(s) were truncated to {run.seq_len} tokens.")

    @cached_property
    def _tokenizer(self) -> Tokenizer:
        """A private copy, since a user may turn on padding in the public one."""
        return Tokenizer.from_str(self._setup.model.vocabulary.definition)

    @cached_property
    def _predictor(self) -> Predictor:
        assert self._kind
        return self._kind.predictor(self._engine, self._setup.tokenizer, self._setup.methods)

    def _masked(self, row: Row) -> Window:
        vocabulary, where = self._setup.model.vocabulary, row.where
        mask, length = vocabulary.special["mask"], self._setup.run.seq_len
        ids = self._tokenizer.encode(
            cells.text(row.texts[0], where).replace(_MASK, vocabulary.pieces[mask])
        ).ids
        require(ids.count(mask) == 1, f"{where} needs one {_MASK}, and has {ids.count(mask)}.")
        require(
            len(ids) <= length, f"{where} has {len(ids):,} tokens, and the limit is {length:,}."
        )
        return Window(0, ids, len(ids), head_position=ids.index(mask))


def _listed(texts: Any) -> Any:
    return [texts] if isinstance(texts, str) else texts


def _top_tokens(head: str, count: int, model: Model, batch: Batch, backend: Backend) -> Array:
    """Returns the highest probabilities, then their ids, which float32 holds exactly."""
    states = model.encode(batch, backend, only=batch.targets[HEAD].positions)
    logits = model.heads[head](states.astype(jnp.float32), model.encoder.tokens[...])
    return jnp.concatenate(jax.lax.top_k(jax.nn.softmax(logits), count), -1)


def _result(number: int, row: Row, answer: Prediction) -> Prediction:
    """A kept column gives way to a part of the answer with the same name."""
    result: Prediction = {"row": number}
    for name, cell in {**({} if row.id is None else {"id": row.id}), **row.kept}.items():
        while name in result or name in answer:
            name = f"input_{name}"
        result[name] = cell if cell == cell else None  # JSON has no NaN.
    return result | answer
