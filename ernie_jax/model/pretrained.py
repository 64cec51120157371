"""A trained model on the host: its weights, with all that is needed to use them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from ernie_jax.corpus.store.vocabulary import Vocabulary
from ernie_jax.data.schema import DETECTOR, Head, HeadLevel
from ernie_jax.model.config import EncoderConfig


@dataclass(frozen=True)
class Pretrained:
    name: str  # As the user gave it.
    encoder: EncoderConfig
    heads: Sequence[Head]
    parameters: Mapping[str, np.ndarray]
    vocabulary: Vocabulary
    tasks: Sequence[str]  # By id.
    default_task: int  # The one to use when a caller names none.
    format: str = "ernie"  # That of the model that it started from.
    objectives: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)  # Their settings.
    # Of a fine-tuned model: its task's `kind`, its `outputs`' names, and the `length` it reads.
    tuning: Mapping[str, Any] = field(default_factory=dict)
    run: Path | None = None  # Its run's folder and its checkpoint's step, if it came from one.
    step: int = 0

    @cached_property
    def checksum(self) -> str:
        digest = xxhash.xxh3_64()
        for _, weight in sorted(self.parameters.items()):
            digest.update(weight.tobytes())
        return digest.hexdigest()

    @property
    def masking_head(self) -> str | None:
        """The one that was trained with the default task's embedding, if there are several."""
        names = [head.name for head in self.heads if head.level == "vocabulary"]
        own = self.tasks[self.default_task].split("+")
        return max(names, key=own.__contains__, default=None)

    @property
    def detecting_head(self) -> str | None:
        return next((head.name for head in self.heads if head.has_generator), None)

    @property
    def whole_heads(self) -> list[Head]:
        """A public discriminator comes without the generator that it would be scored against."""
        return [h for h in self.heads if not h.predicts_tokens or h.output_bias in self.parameters]

    def detecting(self) -> "Pretrained":
        """With the task that brought the detecting head as its default."""
        own = (id for id, task in enumerate(self.tasks) if self.detecting_head in task.split("+"))
        return replace(self, default_task=next(own, self.default_task))

    def with_only_head(self, level: HeadLevel | None, name: str) -> "Pretrained":
        """Keeps the encoder, the pooler and any head of that level, which is given this name."""
        model = self.detecting() if level == DETECTOR else self
        own = {"vocabulary": self.masking_head, DETECTOR: self.detecting_head}.get(level or "")
        weights = {
            key.replace(f"heads.{own}.", f"heads.{name}."): weight
            for key, weight in self.parameters.items()
            if key.startswith(("encoder.", "pooler.", f"heads.{own}."))
        }
        heads = [replace(head, name=name) for head in self.heads if head.name == own]
        return replace(model, parameters=weights, heads=heads, tuning={})

    def with_weights(self, weights: Mapping[str, np.ndarray]) -> "Pretrained":
        return replace(self, parameters={**self.parameters, **weights})

    @property
    def task_order(self) -> list[int]:
        """Pipelines pass no task id, so the default task changes places with task 0."""
        order = list(range(self.encoder.task_types))
        order[0], order[self.default_task] = self.default_task, 0
        return order
