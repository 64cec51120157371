"""The interface of a downstream task: how to read, tokenize, train, decode and score it.

By default a task trains a new head. Another method is a subclass that overrides what differs.
"""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from ernie_jax.adapt import forward
from ernie_jax.adapt.batching import HEAD
from ernie_jax.adapt.config import MethodOptions, Methods
from ernie_jax.adapt.epochs import Budget, Epochs, Plan
from ernie_jax.adapt.inference import Engine, Inference
from ernie_jax.adapt.metrics import Scores
from ernie_jax.adapt.table import Layout, Row
from ernie_jax.adapt.windows import Window, WindowTokenizer
from ernie_jax.corpus.store.vocabulary import Vocabulary
from ernie_jax.data.schema import UNSCORED, Batch, Head, HeadLevel, Level
from ernie_jax.errors import UserError, did_you_mean
from ernie_jax.model.config import EncoderConfig
from ernie_jax.model.kernels.backend import Backend
from ernie_jax.model.model import Model
from ernie_jax.model.parameters import ModelDef, Parameters
from ernie_jax.train.step import LossFunction, Scalars

Prediction = dict[str, Any]


class Example(NamedTuple):
    where: str
    texts: tuple[str, ...]
    label: Any = None  # None when it is to be predicted.
    source: Any = None  # What decoding needs to map a prediction back to the original text.
    task: int = 0  # The task's index, in meta-learning.


class MethodContext(NamedTuple):
    plain: "Kind"  # The result of `fit`, before the method's settings are added.
    examples: Sequence[Example]
    tokenizer: WindowTokenizer
    methods: Methods
    options: MethodOptions


Predictor = Callable[[Parameters, Sequence[Example], Sequence[Window]], list[Prediction]]


@dataclass(frozen=True)
class Kind(ABC):
    """A kind of task. Its fields are fitted to the training file and stored with the model."""

    name: ClassVar[str]
    prediction_keys: ClassVar[tuple[str, ...]]  # The keys of a prediction.
    layout: ClassVar[Layout] = "texts"
    level: ClassVar[Level] = "sentence"
    labels_by_token: ClassVar[bool] = False
    method: ClassVar[str] = "head"
    builds_on: ClassVar[HeadLevel | None] = None  # The pre-trained head that the method reuses.
    option_names: ClassVar[tuple[str, ...]] = ()  # The `MethodOptions` that it uses.

    @classmethod
    @abstractmethod
    def read(cls, row: Row, labelled: bool) -> Example: ...

    @classmethod
    @abstractmethod
    def fit(cls, examples: Sequence[Example]) -> Self: ...

    @property
    @abstractmethod
    def outputs(self) -> Sequence[str]:
        """The names of the head's outputs."""

    @property
    @abstractmethod
    def metric(self) -> str:
        """The name of the metric that selects the best epoch."""

    @abstractmethod
    def windows(self, examples: Sequence[Example], tokenizer: WindowTokenizer) -> list[Window]: ...

    @abstractmethod
    def summed_loss(self, model: Model, batch: Batch, backend: Backend, key: Array | None) -> Array:
        """Returns the loss summed over the batch's targets. A `key` turns dropout on."""

    @abstractmethod
    def predictor(
        self, engine: Engine, tokenizer: WindowTokenizer, methods: Methods
    ) -> Predictor: ...

    @abstractmethod
    def score(self, examples: Sequence[Example], predictions: Sequence[Prediction]) -> Scores: ...

    @classmethod
    def from_context(cls, context: MethodContext) -> "Kind":
        """Returns the kind, completed with what its method needs from the model and settings."""
        return context.plain

    @classmethod
    def defaults(cls) -> dict[str, Any]:
        """Returns the default gin bindings for tuning, which the user's override."""
        return {}

    def bindings(self) -> dict[str, Any]:
        """Returns the default gin bindings for running the tuned model."""
        return self.defaults()

    def vocabulary(self, pretrained: Vocabulary) -> Vocabulary:
        """Returns the vocabulary that the tuned model uses, both here and after export."""
        return pretrained

    @property
    def head(self) -> Head:
        return Head(HEAD, self.builds_on or self.level, len(self.outputs))

    def model(self, config: EncoderConfig, heads: Sequence[Head]) -> Model:
        return Model(config, heads, rngs=None)

    def new_weights(self, table: np.ndarray, vocabulary: Vocabulary, seed: int) -> Parameters:
        """Returns the weights with a custom initialization, given the token embeddings."""
        return {}

    def trains(self, name: str) -> bool:
        return True

    def plan(self, windows: Sequence[Window], budget: Budget) -> Plan:
        return Epochs.of(windows, budget).plan(windows, budget, self.labels_by_token)

    def loss_fn(
        self, model_def: ModelDef[Model], heads: Sequence[Head], backend: Backend
    ) -> LossFunction:
        is_modern = "pooler.norm.scale" in model_def.shapes
        uses_pooler = self.head.level == "sentence" or (self.head.level == "token" and is_modern)

        def count(batch: Batch) -> Scalars:
            targets = batch.segments.max(1).sum()
            if self.labels_by_token:
                targets = (batch.targets[HEAD].labels != UNSCORED).sum()
            return {f"heads.{HEAD}": targets, "pooler": targets * uses_pooler}

        def loss(
            trained: Parameters, frozen: Parameters, batch: Batch, totals: Scalars, key: Array
        ) -> tuple[Array, Scalars]:
            summed = self.summed_loss(model_def.bind(frozen | trained), batch, backend, key)
            mean = summed / jnp.maximum(1, totals[f"heads.{HEAD}"])
            return mean, {"tokens": batch.real.sum()}

        return LossFunction(count, loss)

    def finish(self, parameters: Parameters) -> Parameters:
        """Converts the trained weights into those used for prediction and export."""
        return parameters


class OnePass(Kind):
    """A kind whose predictions come from the logits of one forward pass over each window."""

    @abstractmethod
    def loss(self, logits: Array, batch: Batch) -> Array:
        """Returns the loss summed over the batch's targets."""

    @abstractmethod
    def decode(
        self, examples: Sequence[Example], windows: Sequence[Window], logits: Sequence[np.ndarray]
    ) -> list[Prediction]:
        """Returns one prediction per example, from the head's outputs for each window."""

    def logits(
        self, model: Model, batch: Batch, backend: Backend, key: Array | None = None
    ) -> Array:
        return forward.logits(model, batch, backend, key)

    def summed_loss(self, model: Model, batch: Batch, backend: Backend, key: Array | None) -> Array:
        return self.loss(self.logits(model, batch, backend, key), batch)

    def predictor(self, engine: Engine, tokenizer: WindowTokenizer, methods: Methods) -> Predictor:
        logits = Inference(self.logits, self.level == "token", engine)
        return lambda weights, examples, windows: self.decode(
            examples, windows, logits(weights, windows)
        )


def class_of(label: str, classes: Mapping[str, int], where: str) -> int:
    if label not in classes:
        hint = did_you_mean(repr(label), map(repr, classes))
        raise UserError(f"{where}: the label {label!r} is not in the training file.{hint}")
    return classes[label]


def by_example(
    examples: Sequence[Example], windows: Sequence[Window], logits: Sequence[np.ndarray]
) -> Iterator[tuple[Example, Iterator[tuple[Window, np.ndarray]]]]:
    groups = itertools.groupby(zip(windows, logits, strict=True), lambda pair: pair[0].example)
    return ((examples[number], group) for number, group in groups)
