"""A trained model in host memory: its weights, and everything needed to use them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from ernie_jax.corpus.store.vocabulary import Vocabulary
from ernie_jax.data.schema import DETECTOR, Head, HeadLevel
from ernie_jax.errors import require
from ernie_jax.model.config import EncoderConfig


@dataclass(frozen=True)
class Pretrained:
    name: str  # As the user gave it.
    encoder: EncoderConfig
    heads: Sequence[Head]
    parameters: Mapping[str, np.ndarray]
    vocabulary: Vocabulary
    tasks: Sequence[str]  # Indexed by task id.
    default_task: int  # The task id to use when a caller names none.
    format: str = "ernie"  # The format of the model that it was initialized from.
    objectives: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)  # Their settings.
    # For a fine-tuned model: its task's `kind`, its `outputs`' names, and its input `length`.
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
        """The masked-LM head's name. Of several, it is the one trained with the default task."""
        names = [head.name for head in self.heads if head.level == "vocabulary"]
        objectives = self.tasks[self.default_task].split("+")
        return max(names, key=objectives.__contains__, default=None)

    @property
    def detecting_head(self) -> str | None:
        return next((head.name for head in self.heads if head.has_generator), None)

    @property
    def scorable_heads(self) -> list[Head]:
        """The heads that can be scored. A public ELECTRA discriminator lacks its generator."""
        return [h for h in self.heads if not h.predicts_tokens or h.output_bias in self.parameters]

    def detecting(self) -> "Pretrained":
        """Returns a copy whose default task is the one that trained the replaced-token head."""
        ids = (id for id, task in enumerate(self.tasks) if self.detecting_head in task.split("+"))
        return replace(self, default_task=next(ids, self.default_task))

    def with_only_head(self, level: HeadLevel | None, name: str) -> "Pretrained":
        """Returns a copy with the encoder, the pooler and any head of `level`, renamed `name`."""
        model = self.detecting() if level == DETECTOR else self
        kept = {"vocabulary": self.masking_head, DETECTOR: self.detecting_head}.get(level or "")
        weights = {
            key.replace(f"heads.{kept}.", f"heads.{name}."): weight
            for key, weight in self.parameters.items()
            if key.startswith(("encoder.", "pooler.", f"heads.{kept}."))
        }
        heads = [replace(head, name=name) for head in self.heads if head.name == kept]
        return replace(model, parameters=weights, heads=heads, tuning={})

    def require_tuned(self) -> "Pretrained":
        advice = "give the folder that was its --out"
        require(bool(self.tuning), f"{self.name} was not made by finetune; {advice}.")
        return self

    def with_weights(self, weights: Mapping[str, np.ndarray]) -> "Pretrained":
        return replace(self, parameters={**self.parameters, **weights})

    @property
    def task_order(self) -> list[int]:
        """The task ids with the default task swapped into row 0, since pipelines pass no id."""
        order = list(range(self.encoder.task_types))
        order[0], order[self.default_task] = self.default_task, 0
        return order
